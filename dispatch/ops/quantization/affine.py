"""What the affine quantization ops share: their arguments, and their arithmetic in NumPy."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays.convert import (
    FLOAT32,
    FLOAT64,
    FLOAT_NAMES,
    as_choice,
    as_floats,
    as_int,
    contiguous,
    spelled_type,
    type_name,
)
from ...arrays.holders import Array
from ...arrays.reading import as_array
from ...arrays.transfers import download
from ...runtime.options import Option

RANGES = {"int8": (-128, 127), "uint8": (0, 255)}
CODES, REALS = Option("int8"), Option("float32")
_SINGLE = struct.Struct("f")


def as_real(value: Any, name: str) -> Array:
    """Contiguous floats in their own type. Integers become float64."""
    if type(value) is np.ndarray and value.dtype is FLOAT32 and value.flags.c_contiguous:
        return value
    array = as_array(value, name)
    is_float = type_name(array.dtype) in FLOAT_NAMES
    return as_floats(array, name, None, array.dtype.newbyteorder("=") if is_float else FLOAT64)


def as_codes(value: Any, zero_points: Any) -> Array:
    """Contiguous int8 or uint8. A list takes whichever holds it and its zero points."""
    array = as_array(value, "q")
    if isinstance(value, list | tuple | int) and (array.dtype.kind == "i" or not array.size):
        points = as_array(0 if zero_points is None else zero_points, "the zero point")
        numbers = np.append(array, download(points) if points.dtype.kind in "iu" else 0)
        for name, (low, high) in RANGES.items():
            if ((low <= numbers) & (numbers <= high)).all():
                return array.astype(name)
        raise TypeError(
            "q and its zero points must all fit int8 or uint8,"
            f" but they span {numbers.min():g} to {numbers.max():g}"
        )
    if type_name(array.dtype) not in RANGES:
        raise TypeError(f"q must be int8 or uint8, not {array.dtype}")
    return contiguous(array, array.dtype, "q")


def as_code_type(dtype: Any) -> str:
    if type(dtype) is str and dtype in RANGES:
        return dtype
    return as_choice(spelled_type(dtype).removeprefix("q"), "dtype", RANGES)


def as_range(code_type: str, qmin: Any, qmax: Any) -> tuple[int, int]:
    low, high = RANGES[code_type]
    first = low if qmin is None else as_int(qmin, "qmin")
    last = high if qmax is None else as_int(qmax, "qmax")
    if not low <= first <= last <= high:
        raise ValueError(
            f"qmin and qmax must be in order within [{low}, {high}], not {first} and {last}"
        )
    return first, last


def as_scale(scale: Any, is_double: bool = False) -> float:
    """A finite, positive float, rounded to float32 unless `is_double`."""
    if type(scale) is not float:
        array = download(as_floats(scale, "scale", None, FLOAT64))
        if array.size != 1:
            raise TypeError(f"scale must be one number, not an array of shape {array.shape}")
        scale = array.item()
    try:
        used: float = scale if is_double else _SINGLE.unpack(_SINGLE.pack(scale))[0]
    except OverflowError:
        used = math.inf
    if not 0 < used < math.inf:
        raise ValueError(
            f"scale must be finite and positive{'' if is_double else ' as a float32'}, not {scale}"
        )
    return used


def as_zero_point(zero_point: Any, low: int, high: int) -> int:
    point = zero_point
    if type(point) is not int:
        is_boxed = isinstance(point, np.ndarray) and point.size == 1
        point = as_int(point.item() if is_boxed else point, "zero_point")
    if not low <= point <= high:
        raise ValueError(f"zero_point is {point}, outside [{low}, {high}]")
    return point


def quantized(
    x: NDArray[Any], scale: Any, zero_point: Any, low: int, high: int, dtype: str
) -> NDArray[Any]:
    real = np.float64 if x.dtype == FLOAT64 else np.float32
    with np.errstate(all="ignore"):
        steps: NDArray[Any] = np.asarray(x.astype(real, copy=False) / np.asarray(scale, real))
        np.rint(steps, out=steps)
        steps[np.isnan(steps)] = 0
        steps += np.asarray(zero_point, real)
        return np.clip(steps, low, high, out=steps).astype(dtype)


def dequantized(q: NDArray[Any], scale: Any, zero_point: Any) -> NDArray[np.float32]:
    values = q.astype(np.float32)
    values -= np.asarray(zero_point, np.float32)
    with np.errstate(all="ignore"):
        values *= np.asarray(scale, np.float32)
    return values
