"""What the affine quantization ops share: their arguments, and their arithmetic in NumPy."""

from __future__ import annotations

import math
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.arrays import Array, as_array
from ..runtime.convert import (
    FLOAT32,
    FLOAT64,
    FLOAT_NAMES,
    INT32,
    as_choice,
    as_floats,
    as_indices,
    as_int,
    contiguous,
    entry,
    type_name,
)
from ..runtime.transfers import download

RANGES = {"int8": (-128, 127), "uint8": (0, 255)}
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
        numbers = np.append(array, 0 if zero_points is None else download(zero_points))
        for name, (low, high) in RANGES.items():
            if ((low <= numbers) & (numbers <= high)).all():
                return array.astype(name)
    if type_name(array.dtype) not in RANGES:
        raise TypeError(f"q must be int8 or uint8, not {array.dtype}")
    return contiguous(array, array.dtype, "q")


def as_code_type(dtype: Any) -> str:
    if type(dtype) is str and dtype in RANGES:
        return dtype
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype)
    return as_choice(name.removeprefix("torch.").removeprefix("q"), "dtype", RANGES)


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


def split_at(shape: tuple[int, ...], axis: Any) -> tuple[int, tuple[int, int, int]]:
    """The axis counted from the start, and the shape as (outer, channels, inner)."""
    given = as_int(axis, "axis")
    if not -len(shape) <= given < len(shape):
        raise ValueError(f"axis is {given}, but the array has shape {shape}")
    at = given % len(shape)
    return at, (math.prod(shape[:at]), shape[at], math.prod(shape[at + 1 :]))


class Channels(NamedTuple):
    """An array seen as [outer, channels, inner], with its contiguous scales and int32 zero points.

    If `group` is 0, they have one entry to a channel. Otherwise they are
    [outer, ceil(channels / group), inner], and channel c uses entry `c // group`.
    """

    scales: Array
    zero_points: Array
    outer: int
    channels: int
    inner: int
    group: int

    @staticmethod
    def of(
        shape: tuple[int, ...],
        scales: Any,
        zero_points: Any,
        axis: Any,
        group_size: Any,
        device: str,
        scale_type: Any,
        limits: tuple[int, int],
    ) -> Channels:
        at, (outer, channels, inner) = split_at(shape, axis)
        group = 0 if group_size is None else as_int(group_size, "group_size")
        if group_size is not None and group < 1:
            raise ValueError(f"group_size must be at least 1, not {group}")
        wanted = (*shape[:at], -(-channels // group), *shape[at + 1 :]) if group else (channels,)
        scales = as_floats(scales, "scales", device, scale_type)
        points = as_indices(0 if zero_points is None else zero_points, "zero_points", device)
        if points.ndim == 0:
            points = np.full(wanted, download(points))
        for name, array in (("scales", scales), ("zero_points", points)):
            if array.shape != wanted and not _fits(array.shape, wanted, at, len(shape)):
                raise ValueError(
                    f"{name} has shape {array.shape}, but axis {at} of {shape} needs {wanted}"
                )
        if points.dtype != INT32 and isinstance(points, np.ndarray):
            _check_zero_points(points, *limits)
        return Channels(
            scales,
            contiguous(points, INT32, "zero_points"),
            outer,
            channels,
            inner,
            min(group, max(channels, 1)),
        )

    def check(self, low: int, high: int) -> None:
        scales = download(self.scales).reshape(-1)
        for position in np.flatnonzero(~(np.isfinite(scales) & (scales > 0))):
            raise ValueError(
                f"scales has {scales[position]} at position {position},"
                f" but must be finite and positive as {scales.dtype}"
            )
        _check_zero_points(download(self.zero_points), low, high)

    def spread(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The scales and zero points, shaped to broadcast against [outer, channels, inner]."""
        if not self.group:
            return self.scales.reshape(-1, 1), self.zero_points.reshape(-1, 1)
        shape = (self.outer, -(-self.channels // self.group), self.inner)
        picks = np.arange(self.channels) // self.group
        return self.scales.reshape(shape)[:, picks], self.zero_points.reshape(shape)[:, picks]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.outer, self.channels, self.inner

    @property
    def run(self) -> int:
        """How many adjacent elements share a scale, or step through adjacent scales."""
        return self.inner if self.inner != 1 else self.group or self.channels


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


def _fits(given: tuple[int, ...], wanted: tuple[int, ...], axis: int, ndim: int) -> bool:
    """Axes of length 1 are harmless, unless they show that the values run along another axis."""
    if len(given) == ndim:
        return len(wanted) == 1 and given == (1,) * axis + wanted + (1,) * (ndim - axis - 1)
    return [n for n in given if n != 1] == [n for n in wanted if n != 1]


def _check_zero_points(points: NDArray[Any], low: int, high: int) -> None:
    for position in np.flatnonzero((points < low) | (points > high)):
        value = entry(points, int(position))
        raise ValueError(f"zero_points has {value} at position {position}, outside [{low}, {high}]")
