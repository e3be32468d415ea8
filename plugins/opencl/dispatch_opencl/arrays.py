"""Arrays in OpenCL buffers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dispatch.plugin import DeviceArray

from .buffers import Memory
from .context import Context
from .functions import function

BACKEND = "opencl"


class OpenCLArray(DeviceArray):
    """It starts its memory. An empty one has no buffer, and a kernel sees a null pointer."""

    device = BACKEND

    def __init__(
        self, owner: Context, memory: Memory, shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        self.owner = owner
        self.memory = memory
        self.buffer = memory.buffer
        self.shape = shape
        self.dtype = np.dtype(dtype)

    def to_host(self) -> NDArray[Any]:
        return self.owner.download(self.buffer, np.empty(self.shape, self.dtype))

    def reshape(self, shape: tuple[int, ...]) -> OpenCLArray:
        shape = tuple(shape)
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise ValueError(f"{self!r} cannot be reshaped to {shape}")
        return OpenCLArray(self.owner, self.memory, shape, self.dtype)

    def overlaps(self, other: DeviceArray) -> bool:
        return isinstance(other, OpenCLArray) and other.memory is self.memory and self.size > 0

    def span(self) -> tuple[int, int]:
        return id(self.memory), id(self.memory) + 1

    def put_rows(self, rows: OpenCLArray, values: OpenCLArray) -> None:
        stride, width = (array.shape[1] * array.itemsize for array in (self, values))
        put = function(self.owner, "put_rows.cl", "put_rows")
        self.memory.derived.clear()
        put(values.nbytes, self, stride, rows, values, width, values.nbytes)
