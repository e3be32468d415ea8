"""The metrics in float64, and how far a float32 score may be from them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...tables.decoding import Rows, read_magnitudes, read_rows
from ...tables.table import Table
from ..error_bounds import sum_bound

Reals = NDArray[np.float64]
# Each metric's score times this is higher for a better row.
SIGNS = {"dot": 1, "cosine": 1, "l2": -1}


def values_of(table: Table, rows: Rows) -> Reals:
    """Quantized values are rounded to float32, as `Table.to_array` gives them."""
    values = read_rows(table, rows, np.float64)
    held = values.astype(np.float32) if table.format.row.params else values
    return np.ascontiguousarray(held, np.float64)


def precision_of(table: Table) -> type[np.floating[Any]]:
    """The type of the queries, and of the scores by which rows are ranked."""
    return np.float64 if table.dtype == "float64" else np.float32


def scores_of(metric: str, queries: Reals, table: Table, rows: Rows) -> NDArray[Any]:
    """[queries, rows]. Each is a sum of its own, so that equal rows get equal scores."""
    values, precision = values_of(table, rows), precision_of(table)
    if metric == "l2":
        return np.array([_squares(values - query) for query in queries], precision)
    if metric == "cosine" and precision is np.float64:
        queries, values = _near_one(queries), _near_one(values)
    products: Reals = np.vecdot(queries[:, None], values)
    if metric == "cosine":
        lengths = np.sqrt(np.outer(_squares(queries), _squares(values)))
        np.divide(products, lengths, out=products, where=products != 0)
    return products.astype(precision)


def bounds_of(metric: str, query: Reals, table: Table, rows: Rows) -> Reals:
    """For one query's scores. Where a score is not finite there is no room."""
    values, sizes = values_of(table, rows), read_magnitudes(table, rows)
    if metric == "dot":
        magnitude = sizes @ np.abs(query)
    elif metric == "cosine":
        magnitude = 2 * np.sqrt(_squares(sizes) / _squares(values))
    else:
        # A quantized value is itself a rounded sum, which matters however near the query is.
        reach = np.abs(values - query) + (2.0**-22 * sizes if table.format.row.params else 0)
        magnitude = np.vecdot(reach, reach + 2 * sizes if table.format.row.params else reach)
    bounds: Reals = np.nan_to_num(sum_bound(table.dim + 2, magnitude), posinf=0)
    return bounds


def _near_one(vectors: Reals) -> Any:
    """Each scaled by a power of two, so that its squares neither overflow nor vanish."""
    return np.ldexp(vectors, -np.frexp(np.abs(vectors).max(axis=1, keepdims=True, initial=0))[1])


def _squares(vectors: Reals) -> Any:
    return np.vecdot(vectors, vectors)
