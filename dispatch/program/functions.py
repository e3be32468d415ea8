"""The NumPy steps that take more than a line. Each gives what its ATen op gives."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from ..arrays.holders import Array

# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
ERF_STEP = 0.3275911
ERF_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
EVERYTHING = slice(None)
# `x[BEFORE[axis] + (key,)]` indexes one axis.
BEFORE = [(EVERYTHING,) * axis for axis in range(64)]


class Record(tuple[Any, ...]):
    """Stands for a named tuple, whose class Python would make by running text."""

    _fields: tuple[str, ...]

    @classmethod
    def of(cls, fields: tuple[str, ...], *values: Any) -> Self:
        record = cls(values)
        vars(record).update(zip(fields, values, strict=True), _fields=fields)
        return record


class Refused(ValueError):
    """The input breaks a condition under which the model was exported."""


def check(holds: Any, message: str) -> None:
    if not holds:
        raise Refused(message)


def in_range(ids: Array, count: int) -> Array:
    """NumPy would count a negative index from the end."""
    if ids.size and not 0 <= ids.min() <= ids.max() < count:
        wrong = ids[(ids < 0) | (ids >= count)].flat[0]
        raise IndexError(f"index {wrong} is outside the range [0, {count})")
    return ids


def erf(x: Array) -> Array:
    if x.dtype == np.float64:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    t = 1 / (1 + ERF_STEP * np.abs(x))
    series = ERF_SERIES[0] * t
    for coefficient in ERF_SERIES[1:]:
        series += coefficient
        series *= t
    return np.copysign(1 - series * np.exp(-x * x), x)


def softmax(x: Array, axis: int, zeros_if_masked: bool) -> Array:
    """A row that is all -inf gives NaN, or zeros as in attention."""
    lowest = np.finfo(x.dtype).min if zeros_if_masked else -np.inf
    powers = np.exp(x - x.max(axis, keepdims=True, initial=lowest))
    # The largest power is 1, unless all are 0.
    powers /= np.maximum(powers.sum(axis, keepdims=True), 1)
    return powers


def log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def standardize(x: Array, epsilon: float) -> Array:
    """Gives each row a mean of 0 and a variance of 1."""
    width = x.shape[-1]
    centred = x - x.sum(-1, keepdims=True) / width
    centred /= np.sqrt(np.vecdot(centred, centred) / width + epsilon)[..., None]
    return centred


def sort(x: Array, axis: int, descending: bool, count: int) -> tuple[Array, Array]:
    """The first `count` values of a stable sort, and their positions. NaN is the largest."""
    if descending:
        positions = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, "stable"), axis)
    else:
        positions = x.argsort(axis, "stable")
    positions = positions[BEFORE[axis] + (slice(count),)]
    return np.take_along_axis(x, positions, axis), positions


def index(x: Array, *indices: Array) -> Array:
    return x[_key(indices)]


def put(x: Array, values: Array, adds: bool, *indices: Array) -> Array:
    result = x.copy()
    if adds:
        np.add.at(result, _key(indices), values)
    else:
        result[_key(indices)] = values
    return result


def put_slice(x: Array, values: Array, axis: int, start: int, stop: int, step: int) -> Array:
    result = x.copy()
    result[BEFORE[axis] + (slice(start, stop, step),)] = values
    return result


def windows(x: Array, sizes: Any, strides: Any, dilations: Any) -> Array:
    """[..., *positions, *sizes], as a convolution sees the last axes of `x`."""
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    view: Array = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(-len(spans), 0)))
    return view[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]


def _key(indices: tuple[Array, ...]) -> Any:
    return tuple(EVERYTHING if positions is None else positions for positions in indices)
