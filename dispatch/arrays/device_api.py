"""What an accelerator plugin implements so that data can live on it."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray


class DeviceArray(ABC):
    """A C-contiguous array in the memory of the backend named by `device`."""

    device: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_read_only = False
    adopted_from: Any = None  # The other library's array whose memory this is.
    tensor: Any = None  # For a result that `tensor_maker` allocated, which is all of that tensor.

    @abstractmethod
    def to_host(self) -> NDArray[Any]:
        """Wait for pending work and return a copy in host memory."""

    @abstractmethod
    def reshape(self, shape: tuple[int, ...]) -> DeviceArray:
        """The same memory under another shape of the same size."""

    @abstractmethod
    def overlaps(self, other: DeviceArray) -> bool:
        """Whether this shares bytes with another array on the same device."""

    def span(self) -> tuple[int, int]:
        """A range that meets those of all arrays that this overlaps, to spare most comparisons."""
        return 0, 1

    def put_rows(self, rows: Any, values: Any) -> None:
        """`self[rows, : values.shape[1]] = values`, for `Table.set_rows`.

        Both are on this device, and `values` has this type. `rows` are distinct int64, but for
        -1, which is left out.
        """
        raise TypeError(f"{self.device} cannot write rows; change the table on the host")

    def multiples(self, count: int, step: int) -> Any:
        """The int64 offsets `0, step, ...` of equal bags. A device may make them itself."""
        return np.arange(count, dtype=np.int64) * step

    def converted(self, dtype: str) -> DeviceArray | None:
        """A copy, rounded to nearest even. None leaves it to the host, as must an overflow."""
        return None

    def columns(self, start: int, stop: int, dtype: DTypeLike) -> DeviceArray | None:
        """A copy of `self[:, start:stop].view(dtype)`. None leaves it to the host."""
        return None

    def view(self, dtype: DTypeLike) -> Self:
        """The same memory as another type of the same size. It shares every attribute."""
        if np.dtype(dtype).itemsize != self.itemsize:
            raise TypeError(f"{self!r} cannot be viewed as {np.dtype(dtype)}, whose size differs")
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other.dtype = np.dtype(dtype)
        return other

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-D array has no length")
        return self.shape[0]

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"an array on {self.device} cannot be pickled; use dispatch.to_host")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"this array is on {self.device}; copy it back with dispatch.to_host")

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.device}>"


class Fault(NamedTuple):
    """A bad value that a deferred call met. docs/extending.md lists the kinds."""

    op: str
    kind: str
    position: int
    value: int | float = 0
    limit: int = 0


class Device(ABC):
    """An accelerator's memory and its work. Calls that share an array run in order."""

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> DeviceArray:
        """Copy a C-contiguous host array, in native byte order, to the device.

        The array may change once this returns. Lack of room is a MemoryError.
        """

    def upload_together(self, arrays: Sequence[NDArray[Any]]) -> Sequence[DeviceArray]:
        """`upload` for all the arrays of one value, such as a group of tables."""
        return [self.upload(array) for array in arrays]

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all pending work."""

    def take_fault(self) -> Fault | None:
        """The first fault that deferred calls have met since the last was taken. It never waits."""
        return None

    def mark(self) -> Any:
        """Put a mark after all pending work, for `elapsed_us`. It is freed with its last reference.

        A device with timers of its own overrides both methods, and then does not wait here.
        """
        self.synchronize()
        return time.perf_counter()

    def elapsed_us(self, start: Any, end: Any) -> float:
        """Wait for the mark `end`, and return the device's time since the earlier mark `start`."""
        return float(end - start) * 1e6

    def adopt(self, foreign: object) -> DeviceArray | None:
        """Wrap another library's array without a copy, or return None if it is not ours."""
        return None
