"""`method="fit"`: the grid with the least squared error. Kernels must match every bit.

From each of two starts, it alternates rounding to the grid and a least-squares line through the
codes. One start is the whole range, which suits a row with outliers. The other suits a normal row.
"""

from __future__ import annotations

import numpy as np

from ...tables.rows import RowFormat
from .grids import ONE, Floats, Grid, rounded, top_code

PARTS = 16
# For each number of bits, how many standard deviations the best grid for a normal row reaches.
REACHES = {2: 1.49, 4: 2.51, 8: 3.92}
# A line moves the grid only a little, the less the more codes there are. So each round goes so many
# times as far.
STRIDES = {2: (2, 2, 1), 4: (5, 4, 3, 2, 1), 8: (5, 4, 3, 2, 1)}
# A candidate must win by more than its error's rounding, which is relative until it underflows.
TIE, UNDERFLOW = np.float32(1 + 2.0**-10), np.float32(2.0**-120)


def fitted_grid(columns: Floats, low: Floats, minmax: Grid, form: RowFormat) -> Grid:
    count, reach = np.float32(len(columns)), np.float32(REACHES[form.bits])
    above = columns - low
    height = _total(above) / count
    radius = np.sqrt(_total(above * above) / count - height * height) * reach
    mean, scale = low + height, rounded((radius + radius) / top_code(form), form)
    best, least = minmax, _error(columns, minmax, form)
    for grid in (minmax, Grid(scale, rounded(mean - radius, form), ONE / scale)):
        # What follows a grid that is not finite differs between processors, so it never counts.
        counts = grid.is_finite()
        for stride in STRIDES[form.bits]:
            grid = _refined(columns, grid, mean, stride, form)
            counts &= grid.is_finite()
        error = _error(columns, grid, form)
        wins = counts & (error * TIE + UNDERFLOW < least)
        best, least = best.unless(wins, grid), np.where(wins, error, least)
    return best


def _refined(columns: Floats, grid: Grid, mean: Floats, stride: int, form: RowFormat) -> Grid:
    codes = grid.codes(columns, form)
    total = _total(codes)
    mean_code = total / np.float32(len(columns))
    covariance = _total(codes * (columns - grid.bias)) - total * (mean - grid.bias)
    slope = covariance / (_total(codes * codes) - total * mean_code)
    scale = rounded(grid.scale + stride * (slope - grid.scale), form)
    bias = rounded(grid.bias + stride * (mean - slope * mean_code - grid.bias), form)
    return Grid(scale, bias, ONE / scale)


def _error(columns: Floats, grid: Grid, form: RowFormat) -> Floats:
    misses = columns - (grid.codes(columns, form) * grid.scale + grid.bias)
    return _total(misses * misses)


def _total(terms: Floats) -> Floats:
    """Term i goes to part `i % PARTS`. Each part is summed in order, and then so are the parts."""
    parts = np.zeros((PARTS, terms.shape[1]), np.float32)
    for start in range(0, len(terms), PARTS):
        parts[: len(terms) - start] += terms[start : start + PARTS]
    total: Floats = np.add.accumulate(parts)[-1]
    return total
