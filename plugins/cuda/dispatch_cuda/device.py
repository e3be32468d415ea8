"""The GPU as the core sees it."""

from typing import Any

from numpy.typing import NDArray

from dispatch.plugin import Device

from .adoption import adopt
from .arrays import CudaArray
from .native import library


class CudaDevice(Device):
    def upload(self, array: NDArray[Any]) -> CudaArray:
        return CudaArray.of(array)

    def synchronize(self) -> None:
        library.synchronize()

    def mark(self) -> Any:
        return library.Event()

    def elapsed_us(self, start: Any, end: Any) -> float:
        return float(end.seconds_since(start)) * 1e6

    def adopt(self, foreign: object) -> CudaArray | None:
        return adopt(foreign)
