"""Checks and conversions for an op's arguments. Errors name the argument and the value."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .holders import HOST, Array
from .reading import as_array, rounded_integers
from .wording import quoted

INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
# Indices with these strides are ready for a kernel.
UNIT_STRIDES = {INT32: (4,), INT64: (8,)}
FLOAT_NAMES = ("float32", "float16", "bfloat16", "float64")


def type_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name` for numbers, without the microsecond that it takes."""
    return _TYPE_NAMES.get(dtype) or dtype.name


_TYPE_NAMES = {np.dtype(code): np.dtype(code).name for code in "efdbBhHiIlLqQ"}


def spelled_type(dtype: Any) -> str:
    """The name of a type that a user gave as NumPy's, as PyTorch's or as text."""
    if isinstance(dtype, type | np.dtype):
        return type_name(np.dtype(dtype))
    return str(dtype).removeprefix("torch.")


def contiguous(array: Array, dtype: DTypeLike, name: str) -> Array:
    """`array` as C-contiguous `dtype`, copied only if it must be. A device array never is."""
    if isinstance(array, np.ndarray):
        if array.dtype == dtype:
            return np.asarray(array, order="C")
        with np.errstate(all="ignore"):
            return array.astype(dtype, order="C")
    if array.dtype != dtype:
        wanted = np.dtype(dtype)
        raise TypeError(f"{name} on {array.device} must be {wanted}, not {array.dtype}")
    return array


def as_indices(
    value: Any, name: str, device: str | None = HOST, *, keep_uint64: bool = False
) -> Array:
    """Integers of any shape, as contiguous int32 or int64."""
    array = value if type(value) is np.ndarray else as_array(value, name, device)
    dtype = array.dtype
    if (dtype is INT64 or dtype is INT32) and (
        type(array) is not np.ndarray or array.flags.c_contiguous
    ):
        return array
    if dtype.kind not in "iu":
        if array.size:
            check_not_rounded(value, array, name)
            raise TypeError(f"{name} must hold integers of at most 64 bits, not {dtype}")
        if isinstance(array, np.ndarray):  # An empty list comes as float64.
            return np.empty(array.shape, INT64)
    if dtype.kind == "u" and dtype.itemsize == 8:
        if keep_uint64:
            return contiguous(array, np.uint64, name)
        if isinstance(array, np.ndarray):
            return array.astype(np.uint64, order="C").view(INT64)  # `entry` undoes the view.
    fits_int32 = dtype.kind in "iu" and dtype.itemsize + (dtype.kind == "u") <= 4
    return contiguous(array, INT32 if fits_int32 else INT64, name)


def check_not_rounded(value: Any, array: Array, name: str) -> None:
    if integers := rounded_integers(value, array):
        raise ValueError(
            f"{name} has both {min(integers)} and {max(integers)}, which no 64-bit type holds"
        )


def entry(indices: Array, position: int) -> int:
    """An element of a result of `as_indices` as the user wrote it, for an error message."""
    value = int(indices.flat[position])
    return value % 2**64 if was_unsigned(indices) else value


def was_unsigned(indices: Array) -> bool:
    """Whether the negative numbers in a result of `as_indices` stand for huge ones."""
    return isinstance(indices.base, np.ndarray) and indices.base.dtype == np.uint64


def as_floats(
    value: Any, name: str, device: str | None = HOST, dtype: DTypeLike = FLOAT32
) -> Array:
    """Real numbers of any shape, as a contiguous array of `dtype`."""
    array = as_array(value, name, device)
    if array.dtype.kind not in "fiub" and type_name(array.dtype) not in FLOAT_NAMES:
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return contiguous(array, dtype, name)


def check_ndim(array: Array, name: str, ndim: int) -> None:
    if array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-D, but its shape is {array.shape}")


def as_int(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    try:
        if not isinstance(value, bool | np.bool_):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer, not {quoted(value)}")


def as_flag(value: Any, name: str) -> bool:
    if value is False or value is True:
        return value
    if isinstance(value, int | np.bool_ | np.integer) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {quoted(value)}")


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    kind = ValueError if isinstance(value, str) else TypeError
    raise kind(f"{name} must be one of {', '.join(map(repr, choices))}, not {quoted(value)}")
