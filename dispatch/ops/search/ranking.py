"""Searching in NumPy, a chunk of rows at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ...arrays.holders import Array
from ...runtime.patches import reading
from ...tables.decoding import Rows
from ...tables.storage import row_chunks
from ...tables.table import Table
from .filters import Filters
from .scores import SIGNS, Reals, precision_of, scores_of

Found = tuple[NDArray[np.float32], NDArray[np.int64]]
# Rising rows, and for each query their scores signed so that lower is better, or NaN if left out.
Losses = tuple[Array, Array]
QUERIES_AT_ONCE = 128


def best_rows(metric: str, table: Table, queries: Reals, k: int, filters: Filters) -> Found:
    scores = np.full((len(queries), k), SIGNS[metric] * -np.inf, np.float32)
    rows = np.full(scores.shape, -1, np.int64)
    kept = min(k, table.rows)
    step, source = (QUERIES_AT_ONCE, _all_rows) if filters.candidates is None else (1, _candidates)
    for first in range(0, len(queries) if kept else 0, step):
        block = slice(first, first + step)
        empty = np.full((len(queries[block]), kept), np.nan, precision_of(table))
        chunks = source(metric, table, queries[block], first, filters)
        losses, rows[block, :kept] = _lowest(empty, chunks)
        np.copyto(scores[block, :kept], -SIGNS[metric] * losses, where=rows[block, :kept] >= 0)
    return scores, rows


def _all_rows(
    metric: str, table: Table, queries: Reals, first: int, filters: Filters
) -> Iterator[Losses]:
    excluded = whose = np.empty(0, np.int64)
    if filters.exclude is not None:
        bags = filters.exclude.part(first, first + len(queries))
        order = np.argsort(bags.values)
        excluded = bags.values[order].astype(np.int64)
        whose = np.repeat(np.arange(len(queries)), np.diff(bags.offsets))[order]
    for chunk in row_chunks(table.rows, 8 * (table.dim + len(queries))):
        losses = _losses(metric, table, queries, chunk)
        if filters.allowed is not None:
            losses[:, ~filters.allowed[chunk]] = np.nan
        inside = slice(*np.searchsorted(excluded, (chunk.start, chunk.stop)))
        losses[whose[inside], excluded[inside] - chunk.start] = np.nan
        yield np.arange(chunk.start, chunk.stop), losses


def _candidates(
    metric: str, table: Table, query: Reals, number: int, filters: Filters
) -> Iterator[Losses]:
    assert filters.candidates is not None
    rows = np.unique(filters.candidates.part(number, number + 1).values)
    rows = rows[filters._replace(candidates=None).admits(number, rows)]
    for chunk in row_chunks(len(rows), 8 * (table.dim + 1)):
        yield rows[chunk], _losses(metric, table, query, rows[chunk])


def _losses(metric: str, table: Table, queries: Reals, rows: Rows) -> Array:
    with reading(table.arrays()):
        return -SIGNS[metric] * scores_of(metric, queries, table, rows)


def _lowest(empty: Array, chunks: Iterable[Losses]) -> tuple[Array, Array]:
    """The losses and rows that fill the places of `empty`. Those left over have NaN and -1."""
    k, waiting = empty.shape[1], 0
    losses, rows = [empty], [np.full(empty.shape, -1, np.int64)]

    def best() -> list[list[Array]]:
        # A stable sort keeps ties in the order of their rows, and the empty places' NaN first.
        together = np.hstack(losses)
        order = np.argsort(together, axis=1, kind="stable")[:, :k]
        return [[np.take_along_axis(x, order, 1)] for x in (together, np.hstack(rows))]

    for numbers, found in chunks:
        contenders = np.flatnonzero((~(found >= losses[0][:, -1:]) & ~np.isnan(found)).any(axis=0))
        losses.append(found[:, contenders])
        rows.append(np.broadcast_to(numbers[contenders], losses[-1].shape))
        waiting += len(contenders)
        if waiting >= k:
            (losses, rows), waiting = best(), 0
    if waiting:
        losses, rows = best()
    return losses[0], rows[0]
