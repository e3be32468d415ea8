"""The rows that `table[rows]` and `set_rows` name."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import as_indices, entry
from ..arrays.holders import Array
from ..arrays.reading import as_array


def chosen_rows(key: Any, limit: int, device: str) -> Array:
    """The ids for `table[key]`. Those on a device are left for its kernel to check."""
    if isinstance(key, slice):
        return np.arange(*key.indices(limit))
    if isinstance(key, tuple) or key is None or key is Ellipsis:
        raise TypeError("a Table is indexed by its rows alone, as in table[rows][..., columns]")
    given = as_array(key, "rows", device)
    if not isinstance(given, np.ndarray):
        return as_indices(given, "rows", device)
    if given.dtype != np.bool_:
        return checked_rows(as_indices(given, "rows"), limit)
    if given.shape != (limit,):
        raise IndexError(f"a mask of rows must have shape {(limit,)}, not {given.shape}")
    return np.flatnonzero(given)


def checked_rows(rows: NDArray[Any], limit: int) -> NDArray[np.int64]:
    """A copy, which no other thread can change once it is checked."""
    copy = rows.astype(np.int64)
    for position in np.flatnonzero((copy < 0) | (copy >= limit)):
        raise IndexError(
            f"rows has {entry(rows, int(position))} at position {position},"
            f" outside the range [0, {limit})"
        )
    return copy
