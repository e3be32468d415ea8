"""What these ops share. They move values of any fixed-size dtype."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays.convert import as_indices, check_ndim, check_not_rounded, contiguous, entry
from ...arrays.holders import Array
from ...arrays.reading import as_array
from ...arrays.transfers import download


def as_items(value: Any, name: str, min_ndim: int, device: str | None = None) -> Array:
    """A contiguous array in native byte order."""
    array = as_array(value, name, device)
    check_not_rounded(value, array, name)
    dtype = array.dtype
    if dtype.hasobject:
        raise TypeError(f"{name} must have a fixed-size dtype, not {dtype}")
    if array.ndim < min_ndim:
        raise ValueError(
            f"{name} must have at least {min_ndim} axes, but its shape is {array.shape}"
        )
    return contiguous(array, dtype if dtype.isnative else dtype.newbyteorder("="), name)


def item_bytes(array: Array, leading_axes: int) -> int:
    return int(math.prod(array.shape[leading_axes:]) * array.itemsize)


def as_closed_offsets(value: Any, device: str) -> Array:
    offsets = as_indices(value, "offsets", device)
    check_ndim(offsets, "offsets", 1)
    if not len(offsets):
        raise ValueError("offsets is empty, but n rows need n + 1 offsets")
    return offsets


def as_feature_lengths(value: Any, device: str) -> Array:
    lengths = as_indices(value, "lengths", device)
    if lengths.ndim != 2:
        raise ValueError(f"lengths must be [features, batch], but its shape is {lengths.shape}")
    return lengths


def as_companion(weights: Any, count: int, of: str, device: str) -> Array:
    """Weights that travel with `count` values, or None."""
    if weights is None:
        return None
    array = as_items(weights, "weights", 1, device)
    if len(array) != count:
        raise ValueError(f"weights has {len(array)} entries, but {of} has {count}")
    return array


def check_lengths(lengths: Array, total: int, of: str) -> None:
    lengths = download(lengths)
    for position in np.flatnonzero((lengths < 0) | (lengths > total)):
        feature, bag = divmod(int(position), lengths.shape[1])
        raise ValueError(
            f"lengths has {entry(lengths, int(position))} at [{feature}, {bag}],"
            f" but {of} has {total} entries"
        )
    if (summed := lengths.sum(dtype=np.int64)) != total:
        raise ValueError(f"lengths sum to {summed}, but {of} has {total} entries")


def slots_in_rows(lengths: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For rows of these lengths laid end to end: each item's row, and its place in that row."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
