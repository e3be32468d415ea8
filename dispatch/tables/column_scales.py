"""Quantizing a matrix's columns to int8, so that no CPU's byte products can overflow.

A *run* is four codes of a column: those at K = 0, 1, 4 and 5 of every eight, or at 2, 3, 6 and 7.
Its positive codes add up to at most 128, and so do its negative ones. Times any bytes, a run then
sums within int16, and x86's vpmaddubsw is exact. It even needs widening only every second step.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .storage import row_chunks

MOST_IN_A_RUN = 128
# Rounding can add a half to each of a run's codes.
AIMED_AT = MOST_IN_A_RUN - 2
# With 255 * 128 from each run, a column's sum fits int32.
MAX_DEPTH = 1 << 18


def quantized_panels(values: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Codes, as floats, and one scale for each column, from finite panels."""
    # Quarters, since a run's sum could overflow.
    scales = _heaviest_runs(values * np.float32(0.25)) / np.float32(AIMED_AT / 4)
    np.maximum(scales, np.finfo(np.float32).tiny, out=scales)
    return np.rint(values / scales[:, None, :, None]), scales.ravel()


def column_sums(codes: NDArray[np.int8]) -> NDArray[np.int32]:
    """Of each column of the panels. A run that is too heavy is a ValueError."""
    sums = np.empty((len(codes), codes.shape[2]), np.int32)
    for chunk in row_chunks(len(codes), 4 * codes[:1].size):
        wide = codes[chunk].astype(np.int16)
        if _heaviest_runs(wide).max() > MOST_IN_A_RUN:
            raise ValueError("its codes are larger than `pack` makes them, and could overflow")
        sums[chunk] = wide.sum(axis=1, dtype=np.int32).sum(axis=-1)
    return sums.ravel()


def _heaviest_runs(panels: NDArray[Any]) -> NDArray[Any]:
    """[panels, 16]: the most that the positive or the negative values of a run add up to."""

    def heaviest(sizes: NDArray[Any]) -> Any:
        steps = sizes[:, 0::2] + sizes[:, 1::2]
        return (steps[..., 0::2] + steps[..., 1::2]).max(axis=1, initial=0).max(axis=-1)

    positive = np.maximum(panels, 0)
    found: NDArray[Any] = np.maximum(heaviest(positive), heaviest(positive - panels))
    return found
