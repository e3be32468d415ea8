"""Seeing other libraries' arrays as NumPy's, or as a backend's."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .columns import column_array
from .device_api import DeviceArray
from .holders import HOST, Array, ArrayHolder, device_of
from .tensors import host_view, is_tensor, plain_tensor, untraced

_ARRAY_PROTOCOLS = (
    "__array__",
    "__dlpack__",
    "__cuda_array_interface__",
    "__arrow_c_array__",
    "__arrow_c_stream__",
)
_DLPACK_HOST_MEMORY = (1, 3, 11)  # plain, and pinned by CUDA or ROCm
_PLAIN_TYPES = {np.ndarray, type(None), bool, int, float, str, list}
# A class, such as `np.float16` as an option, has the protocols of its instances.
_NOT_FOREIGN = (ArrayHolder, np.ndarray, np.generic, DeviceArray, type)

_adopt: Callable[[Any, str], DeviceArray]


def set_adopter(adopt: Callable[[Any, str], DeviceArray]) -> None:
    """The runtime gives the function that finds the backend of an array on an accelerator."""
    global _adopt
    _adopt = adopt


def bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # Slow to import, and only bfloat16 needs it.

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_foreign_array(value: object) -> bool:
    """Whether `value` is another library's array, whose memory NumPy may share."""
    if type(value) in _PLAIN_TYPES or isinstance(value, _NOT_FOREIGN):
        return False
    return any(hasattr(value, name) for name in _ARRAY_PROTOCOLS)


def as_array(
    value: Any, name: str, device: str | None = None, *, copy: bool | None = None
) -> Array:
    """`value` as a plain NumPy array or a DeviceArray, sharing its memory where it has any.

    A column of vectors is a matrix. With `device`, the array must be there or on the host. With
    `copy=False`, it must be a view.
    """
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    array = value if isinstance(value, DeviceArray) else _converted(value, name, copy)
    if device is not None and device_of(array) not in (HOST, device):
        raise ValueError(
            f"{name} is on {array.device}, but the call runs on {device};"
            " move data with dispatch.to_device or dispatch.to_host"
        )
    return array


@untraced
def _converted(value: Any, name: str, copy: bool | None) -> Array:
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise TypeError(f"{name} has masked entries; fill or drop them first")
    try:
        if is_tensor(value):
            value = plain_tensor(value, must_share=copy is False)
        elif copy is None and (array := column_array(value)) is not None:
            return array
        if not _is_on_accelerator(value):
            return _on_host(value, copy)
    except (TypeError, ValueError, BufferError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} cannot be read as an array: {error}") from None
    return _adopt(value, name)


def _on_host(value: Any, copy: bool | None) -> Array:
    if is_tensor(value):
        torch = sys.modules["torch"]
        if value.dtype == torch.bfloat16:
            return host_view(value.view(torch.int16)).view(bfloat16())
        return host_view(value)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array = np.asarray(value, copy=copy)
    if integers := rounded_integers(value, array):
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
                return np.array(integers, dtype).reshape(array.shape)
    return array


def rounded_integers(value: Any, array: Array) -> list[int]:
    """A list's integers, if NumPy made floats of them, as it does of int64 beside uint64."""
    if array.dtype != np.float64 or not isinstance(value, list | tuple):
        return []
    try:
        return list(map(operator.index, _leaves(value, array.ndim)))
    except TypeError:
        return []


def _leaves(nested: Any, depth: int) -> Any:
    for _ in range(depth - 1):
        nested = itertools.chain.from_iterable(nested)
    return nested


def _is_on_accelerator(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _DLPACK_HOST_MEMORY
    return hasattr(value, "__cuda_array_interface__")
