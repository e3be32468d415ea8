"""A row's grid: the evenly spaced values that its codes stand for. Kernels must match every bit.

All arithmetic is float32, with nothing fused. Arrays are [dim, rows], so that a grid broadcasts.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.rows import RowFormat

Floats = NDArray[np.float32]

ONE = np.float32(1)
SMALLEST_STEPS = {"float16": np.float32(2.0**-24), "float32": np.float32(2.0**-126)}
# From this range on, PyTorch's 1e-8 moves no code by half a step.
NARROW_RANGE = np.float32(2.0**-17)


class Grid(NamedTuple):
    """Each row's scale and bias as they are stored, and the factor from `x - bias` to a code."""

    scale: Floats
    bias: Floats
    inverse: Floats

    def codes(self, columns: Floats, form: RowFormat) -> Floats:
        codes = columns - self.bias
        codes *= self.inverse
        return np.clip(np.rint(codes, out=codes), 0, top_code(form), out=codes)

    def is_finite(self) -> NDArray[np.bool_]:
        return np.isfinite(self.scale) & np.isfinite(self.bias) & np.isfinite(self.inverse)

    def unless(self, replaced: NDArray[np.bool_], other: Grid) -> Grid:
        return Grid(*(np.where(replaced, *pair) for pair in zip(other, self, strict=True)))


def top_code(form: RowFormat) -> np.float32:
    return np.float32(2**form.bits - 1)


def rounded(values: Floats, form: RowFormat) -> Floats:
    """To the type of a scale or a bias."""
    return values.astype(form.params).astype(np.float32)


def range_of(columns: Floats) -> tuple[Floats, Floats]:
    if not len(columns):
        columns = np.zeros((1, columns.shape[1]), np.float32)
    # Adding 0 turns -0 into +0, whose choice would otherwise depend on the order of comparisons.
    return columns.min(axis=0) + np.float32(0), columns.max(axis=0) + np.float32(0)


def minmax_grid(columns: Floats, low: Floats, high: Floats, form: RowFormat) -> Grid:
    """PyTorch's, unless that leaves a value more than a step off. A bad row's is not finite."""
    top, smallest = top_code(form), SMALLEST_STEPS[str(form.params)]
    bias = rounded(low, form)
    step = (high - bias) / top
    scale, step = rounded(step, form), np.maximum(np.abs(step), smallest)
    if form.params == "float32":
        grid = Grid(scale, bias, np.divide(top, high - low + np.float32(1e-8)))
        is_narrow = (high > low) & (high - low < NARROW_RANGE)
        tried = np.where(is_narrow, columns, low) if is_narrow.any() else columns[:0]
    else:
        scale[scale == 0] = 1
        grid, tried = Grid(scale, bias, ONE / scale), np.stack([low, high])
        bias = _half_below(low)
    is_off = (np.abs(tried - grid.bias - grid.codes(tried, form) * scale) > step).any(axis=0)
    scale = (high - bias) / top
    scale = np.maximum(scale if form.params == "float32" else -_half_below(-scale), smallest)
    covering = Grid(scale, bias, ONE / scale)
    return grid.unless(is_off & covering.is_finite(), covering)


def _half_below(values: Floats) -> Floats:
    """The nearest float16 that is not larger. Half a unit of its last place tips the rounding."""
    nearest: Any = values.astype(np.float16)
    lowered = values - np.maximum(np.abs(values) * np.float32(2.0**-11), np.float32(2.0**-25))
    return np.where(nearest > values, lowered.astype(np.float16), nearest).astype(np.float32)
