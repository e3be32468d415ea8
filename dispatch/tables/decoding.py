"""Reading rows of a host table with NumPy. Only the chosen rows are copied."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .table import Table

Rows = slice | NDArray[np.integer[Any]]


def read_rows(table: Table, rows: Rows, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """The values of some rows, as [*rows.shape, dim]. With a slice, it may be a view."""
    elements, params = _stored(table, rows)
    values = elements.astype(dtype, copy=params is not None)
    if params is not None:
        values *= params[..., :1].astype(dtype)
        values += params[..., 1:].astype(dtype)
    return values


def read_magnitudes(table: Table, rows: Rows) -> NDArray[Any]:
    """Like `read_rows`, but the float64 sum of the sizes of each value's terms, for bounds."""
    elements, params = _stored(table, rows)
    sizes: NDArray[Any] = np.abs(elements.astype(np.float64))
    return sizes if params is None else sizes * np.abs(params[..., :1]) + np.abs(params[..., 1:])


def _stored(table: Table, rows: Rows) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The rows' elements, and their scales and biases if they have any."""
    # Indexing, unlike np.take, never copies a strided or unaligned table whole.
    row, chosen = table.format.row, (array[rows] for array in table.arrays())
    stored, params = row.separated(table.dim, *chosen)
    return row.decode(stored)[..., : table.dim], params
