"""Arrays in a GPU's memory, and lending them to other libraries."""

from __future__ import annotations

import math
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dispatch.plugin import DeviceArray, InvalidInput, tensor_maker

from .dtypes import DLPACK_TYPES, dtype_named, type_number
from .native import BACKEND, library

NARROW_FLOATS = ("float32", "float16", "bfloat16")
DLPACK_HOST, DLPACK_CUDA = 1, 2
# Streams as both protocols number them.
NO_WAITING, LEGACY_STREAM = -1, 1


class Borrowed:
    """Another library's memory, which lives as long as `owner` does.

    A tensor's is not shared: we work on PyTorch's current stream, where its own rules order it.
    """

    def __init__(self, owner: object, is_shared: bool = True) -> None:
        self.owner = owner
        self.is_shared = is_shared

    def lend(self) -> None:
        self.is_shared = True


class CudaArray(DeviceArray):
    """`memory` is a native Buffer or Borrowed. It is shared if other streams may be using it."""

    device = BACKEND
    row_stride: int | None = None

    def __init__(
        self,
        memory: Any,
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        is_read_only: bool = False,
    ) -> None:
        self.memory = memory
        self.address = address
        self.shape = shape
        self.dtype = dtype
        self.is_read_only = is_read_only
        self.native = (address, math.prod(shape), type_number(dtype))

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: DTypeLike) -> CudaArray:
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size > sys.maxsize:
            raise MemoryError(f"{dtype}{list(shape)} takes {size:,} bytes, more than any GPU has")
        memory = library.Buffer(size)
        return CudaArray(memory, memory.address, shape, dtype)

    @staticmethod
    def of(array: NDArray[Any]) -> CudaArray:
        """The copy of a C-contiguous host array."""
        copy = CudaArray.empty(array.shape, array.dtype)
        library.copy_to_gpu(copy.address, array.ctypes.data, array.nbytes)
        return copy

    def to_host(self) -> NDArray[Any]:
        copy = np.empty(self.shape, self.dtype)
        run_ordered([self], [], library.copy_to_host, copy.ctypes.data, self.address, copy.nbytes)
        return copy

    def reshape(self, shape: tuple[int, ...]) -> CudaArray:
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise ValueError(f"{self!r} cannot take the shape {shape}")
        return CudaArray(self.memory, self.address, tuple(shape), self.dtype, self.is_read_only)

    def view(self, dtype: DTypeLike) -> Self:
        other = super().view(dtype)
        other.tensor = None
        other.native = (self.address, self.size, type_number(other.dtype))
        return other

    def overlaps(self, other: DeviceArray) -> bool:
        if not isinstance(other, CudaArray):
            return False
        starts, ends = zip(self.span(), other.span(), strict=True)
        return bool(max(starts) < min(ends))

    def put_rows(self, rows: CudaArray, values: CudaArray) -> None:
        values = values._copied() if values.row_stride else values
        stride, width = row_stride(self), row_stride(values)
        # Nothing else orders our look-ups on other streams with a write to borrowed memory.
        is_borrowed = isinstance(self.memory, Borrowed)
        if is_borrowed:
            library.finish_all_calls()
        run_ordered(
            [rows, values], [self], library.put_rows, self.address, stride, rows, values, width
        )
        if is_borrowed:
            library.synchronize()

    def multiples(self, count: int, step: int) -> CudaArray:
        return multiples(count, step)

    def converted(self, dtype: str) -> CudaArray | None:
        if self.dtype.name not in NARROW_FLOATS or dtype not in NARROW_FLOATS:
            return None
        if dtype == self.dtype.name:
            return self._copied()
        source = self._copied() if self.row_stride else self
        copy = CudaArray.empty(self.shape, dtype_named(dtype))
        try:
            run_ordered([source], [copy], library.convert_floats, source, copy)
        except InvalidInput:
            return None
        return copy

    def columns(self, start: int, stop: int, dtype: DTypeLike) -> CudaArray:
        width = (stop - start) * self.itemsize // np.dtype(dtype).itemsize
        copy = CudaArray.empty((len(self), width), dtype)
        copy_rows(copy, self, start * self.itemsize)
        return copy

    def span(self) -> tuple[int, int]:
        return self.address, self.address + self.nbytes

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype.name not in DLPACK_TYPES or self.dtype.name == "bfloat16":
            raise AttributeError(f"__cuda_array_interface__ cannot describe {self.dtype}")
        # PyTorch ignores the interface's stream, so the only safe way is to leave nothing pending.
        self.memory.lend()
        library.synchronize()
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address if self.size else 0, self.is_read_only),
            "strides": None,
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, library.current_ordinal()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule whose values are ready for whatever the consumer then puts on `stream`."""
        if self.dtype.name not in DLPACK_TYPES:
            raise BufferError(f"DLPack cannot describe {self.dtype}")
        device = self.__dlpack_device__() if dl_device is None else tuple(map(int, dl_device))
        owner: Any
        if device == self.__dlpack_device__():
            owner = self._copied() if copy else self
            owner._lend_to(LEGACY_STREAM if stream is None else stream)
            address = owner.address
        elif device == (DLPACK_HOST, 0) and copy is not False:
            owner = self.to_host()
            address = owner.ctypes.data
        else:
            raise BufferError(f"{self!r} cannot be exported to the DLPack device {device} as asked")
        is_versioned = max_version is not None and max_version[0] >= 1
        export = library.to_versioned_capsule if is_versioned else library.to_unversioned_capsule
        kind, is_copy = DLPACK_TYPES[self.dtype.name], owner is not self
        is_read_only = self.is_read_only and not is_copy
        return export(owner, address, device, kind, self.shape, is_read_only, is_copy)

    def _copied(self) -> CudaArray:
        copy = CudaArray.empty(self.shape, self.dtype)
        run_ordered([self], [copy], library.copy_on_gpu, copy.address, self.address, self.nbytes)
        return copy

    def _lend_to(self, stream: int) -> None:
        if not isinstance(stream, int) or stream == 0 or stream < NO_WAITING:
            raise ValueError(f"stream must be None, -1, 1, 2 or a stream's handle, not {stream!r}")
        # Even a consumer that names our stream may move to another before it lets go.
        self.memory.lend()
        if stream != NO_WAITING:
            library.lead_stream(stream)


_CALLER = library.Caller("this call", False)


def run_ordered(
    read: list[CudaArray], written: list[CudaArray], function: Any, *args: object
) -> None:
    """Call a native function after the work that any stream has queued on these arrays."""
    memories = ([array.memory for array in arrays] for arrays in (read, written))
    _CALLER.run(*memories, function, args, {})


def _result(shape: tuple[int, ...], dtype: np.dtype[Any]) -> CudaArray:
    """From PyTorch's allocator, if the caller wants a tensor and the call runs on its stream."""
    make_tensor = tensor_maker.get()
    if make_tensor is None or not library.follows_pytorch():
        return CudaArray.empty(shape, dtype)
    tensor = make_tensor(shape, dtype)
    array = CudaArray(Borrowed(tensor, is_shared=False), tensor.data_ptr(), shape, dtype)
    array.tensor = tensor
    return array


def multiples(count: int, step: int) -> CudaArray:
    array = CudaArray.empty((count,), np.int64)
    run_ordered([], [array], library.write_multiples, array, step)
    return array


def row_stride(matrix: CudaArray) -> int:
    """In bytes."""
    return matrix.row_stride or matrix.shape[1] * matrix.itemsize


def copy_rows(target: CudaArray, source: CudaArray, start: int = 0) -> None:
    """Fills each row of `target` from its row of `source`, from byte `start` on."""
    places = (target.address, row_stride(target), source.address + start, row_stride(source))
    size = (len(target), target.shape[1] * target.itemsize)
    run_ordered([source], [target], library.copy_rows, *places, *size)


def output(out: CudaArray | None, shape: tuple[int, ...], dtype: DTypeLike) -> CudaArray:
    """Where a kernel's result goes. The core has checked the shape and type of `out`."""
    if out is None:
        return _result(shape, np.dtype(dtype))
    if out.is_read_only:
        raise ValueError("out is read-only")
    return out
