"""What lets calls on PyTorch's tensors pass the same guard as calls on arrays."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from .device_api import DeviceArray
from .holders import Array
from .imported import if_imported
from .reading import as_array, bfloat16
from .tensors import fits_storage, mark_written

SAMPLE_BYTES, WORDS_SEARCHED = 1237, 8

# While a caller wants tensors from a device: `(shape, dtype)` to one from PyTorch's allocator.
tensor_maker: ContextVar[Callable[[tuple[int, ...], np.dtype[Any]], Any] | None] = ContextVar(
    "dispatch_tensor_maker", default=None
)


class TensorAccess(NamedTuple):
    """For a native guard that views tensors itself, through DLPack's exchange table.

    Only the two exact types are known to hold their values in their memory. `for_writing` gives a
    tensor's array and tells autograd that it changes. The table does not say how large a storage
    is, so the guard reads that by `storage_words`, or if those are None asks `fits_storage`.
    """

    tensor: type
    parameter: type
    bfloat16: np.dtype[Any]
    for_writing: Callable[[Any], Array]
    fits_storage: Callable[[Any], bool]
    storage_words: tuple[int, ...] | None


def tensor_access() -> TensorAccess | None:
    """None until the program has imported PyTorch."""
    tensor, parameter = if_imported("torch", "Tensor"), if_imported("torch.nn", "Parameter")
    return _access(tensor, parameter) if parameter else None


@functools.cache
def _access(tensor: type, parameter: type) -> TensorAccess:
    return TensorAccess(tensor, parameter, bfloat16(), _for_writing, fits_storage, _storage_words())


def _storage_words() -> tuple[int, ...] | None:
    """Which word leads from a tensor to its C++ object, and from that to its storage's, and which
    hold the storage's address and size. Asking for the size would add a third to a small call.
    """
    torch = sys.modules["torch"]
    try:
        # No tracer or default device changes what this function makes.
        sample = torch.frombuffer(bytearray(SAMPLE_BYTES), dtype=torch.uint8)
        tensor, storage = sample._cdata, sample.untyped_storage()._cdata
        holders = id(sample), tensor, storage, storage
        return tuple(map(_word_with, holders, (tensor, storage, sample.data_ptr(), SAMPLE_BYTES)))
    except (AttributeError, LookupError):
        return None


def _word_with(holder: int, value: int) -> int:
    for at in range(WORDS_SEARCHED):
        if (ctypes.c_size_t * WORDS_SEARCHED).from_address(holder)[at] == value:
            return at
    raise LookupError


def _for_writing(tensor: Any) -> Array:
    mark_written(tensor)
    return as_array(tensor, "out", copy=False)


def empty_beside(tensor: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Not by the exchange table, whose tensors cannot be resized and ignore `record_stream`."""
    return tensor.new_empty(shape, dtype=_tensor_type(dtype))


@functools.cache
def _tensor_type(dtype: np.dtype[Any]) -> Any:
    return if_imported("torch", dtype.name)


def as_tensors(result: Any) -> Any:
    """An op's result, or its tuple of results, as tensors over the same memory."""
    torch = sys.modules["torch"]
    if isinstance(result, np.ndarray):
        if result.dtype.kind != "V":
            return torch.from_numpy(result)
        return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
    if type(result) is tuple:
        return tuple(map(as_tensors, result))
    if not isinstance(result, DeviceArray):
        return result
    return torch.from_dlpack(result) if result.tensor is None else result.tensor
