"""Cases and workloads of `top_k`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...runtime.spec import Arguments, Case, Workload
from ...tables.formats import row_format
from ...workloads.samples import STORAGES, W, failing, random_table, widths
from .scores import SIGNS

INF, NAN = np.inf, np.nan
# Around the counts of queries that kernels take in one pass, vector or tile.
COUNTS = (1, 2, 4, 5, 9, 1, 17, 3)


def cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    yield from _known()
    yield from _hard_for_float32(rng)
    metrics, counts = itertools.cycle(SIGNS), itertools.cycle(COUNTS)
    for number, (dtype, layout) in enumerate(STORAGES):
        for turn, dim in enumerate((0, *widths(full))[number % 3 :: 3]):
            rows, count, metric = int(rng.integers(1, 70)), next(counts), next(metrics)
            table = random_table(rng, rows, dim, dtype, layout)
            queries = rng.standard_normal((count, dim), np.float32)
            allowed = rng.random(rows) < 0.6 if turn % 2 else None
            arguments = Arguments(table, queries, 1 + 3 * turn % 11, metric=metric, allowed=allowed)
            yield Case(f"{dtype} {layout}, width {dim}, {count} queries, {metric}", arguments)
    for rows, dim, count, k in ((2500, 65, 21, 2), *_LARGE[: len(_LARGE) * full]):
        table = random_table(rng, rows, dim, "int8")
        queries = rng.standard_normal((count, dim), np.float32)
        arguments = Arguments(table, queries, k, metric=next(metrics))
        yield Case(f"{rows} rows, {count} queries, k of {k}", arguments)
    yield from _float64()
    yield from _with_bags(rng)
    yield from _long_enough_for_codes(rng, full)
    yield from _wide_enough_for_bytes(rng, full)
    yield from _errors()


_LARGE = ((20_000, 64, 1, 10), (9000, 40, 4, 700), (3000, 33, 150, 20), (50, 300, 1100, 3))


def _known() -> Iterator[Case]:
    table = np.array([[3, 4], [0, 0], [-4, 3], [6, 8], [3, 4]], np.float32)
    query = table[0]
    for metric, scores, rows in (
        ("dot", [50, 25, 25, 0, 0, -INF], [3, 0, 4, 1, 2, -1]),
        ("cosine", [1, 1, 1, 0, 0, -INF], [0, 3, 4, 1, 2, -1]),
        ("l2", [0, 0, 25, 25, 50, INF], [0, 4, 1, 3, 2, -1]),
    ):
        yield Case(f"known, {metric}", Arguments(table, query, 6, metric=metric), (scores, rows))
    some = Arguments(table, [[3, 4]], 3, allowed=[False, False, True, False, True])
    yield Case("allowed rows", some, ([[25, 0, -INF]], [[4, 2, -1]]))
    yield Case("a zero query", Arguments(table, [0, 0], 2, metric="cosine"), ([0, 0], [0, 1]))
    special = np.array([[NAN, 1], [-INF, 1], [1, INF], [1, 1], [INF, 1]], np.float32)
    found = [INF, 1, -INF, -INF], [4, 3, 1, -1]
    yield Case("NaN never ranks, and infinity does", Arguments(special, [1, 0], 4), found)
    found = [0, INF, INF, INF, INF], [3, 1, 2, 4, -1]
    yield Case("infinite distances", Arguments(special, [1, 1], 5, metric="l2"), found)
    for count in (1, 20):
        ties = Arguments(np.tile(table, (400, 1)), np.tile(query, (count, 1)), 3)
        yield Case(f"many ties, {count} queries", ties, ([[50] * 3] * count, [[3, 8, 13]] * count))
    yield Case("k of 0", Arguments(table, table, 0))
    yield Case("no queries", Arguments(table, table[:0], 2))
    yield Case("no rows", Arguments(table[:0], query, 2), ([-INF] * 2, [-1] * 2))


def _float64() -> Iterator[Case]:
    yield Case("float64", Arguments(W.astype(np.float64), W, 2), optional=True)
    for metric, table, query, scores in (
        ("l2", [[1e9], [1e9 + 1]], [1e9 + 1], [0.0, 1.0]),
        ("dot", [[1e9], [1e9 + 1]], [1.0], [1e9, 1e9]),
        ("cosine", [[1e-200, 0.0], [0.0, 1e200]], [0.0, 1e300], [1.0, 0.0]),
    ):
        arguments = Arguments(np.array(table), query, 2, metric=metric)
        yield Case(f"{metric} past float32's reach", arguments, (scores, [1, 0]), optional=True)


def _with_bags(rng: np.random.Generator) -> Iterator[Case]:
    two = [[1, 0], [-1, 0]]
    found = [[4, 1], [-1, -2]], [[2, 0], [0, 1]]
    yield Case("excluded rows", Arguments(W, two, 2, exclude=[[3, 1, 3], []]), found)
    few = [[4, 1, -INF], [-INF] * 3], [[2, 0, -1], [-1] * 3]
    yield Case("repeated candidates", Arguments(W, two, 3, candidates=[[2, 0, 2, 2], []]), few)
    some = {"allowed": W[:, 0] > 1, "exclude": [3], "candidates": np.array([3, 0, 1], np.int32)}
    yield Case("every filter, one query", Arguments(W, two[0], 2, **some), ([2, -INF], [1, -1]))
    yield Case("no bags for no queries", Arguments(W, W[:0], 2, exclude=[], candidates=[]))
    for dtype, count, metric in (("int4", 3, "l2"), ("float32", 19, "dot"), ("int8", 2, "cosine")):
        table = random_table(rng, 700, 35, dtype)
        queries = rng.standard_normal((count, 35), np.float32)
        exclude, candidates = rng.integers(0, 700, (2, count, 900))
        arguments = Arguments(table, queries, 6, metric=metric, exclude=exclude.astype(np.int32))
        yield Case(f"most rows of {dtype} excluded", arguments)
        arguments = Arguments(table, queries, 6, metric=metric, candidates=candidates)
        yield Case(f"many candidates of {dtype}", arguments)
    faults: tuple[tuple[str, type[Exception], str, int, Any], ...] = (
        ("a row too high", IndexError, r"4 at position 2 \(bag 1\).*\[0, 4\)", 1, [[0], [1, 4]]),
        ("a negative row", IndexError, "-1 at position 0", 0, [[-1], []]),
        ("too few bags", ValueError, "1 bags.*2 queries", 1, [[0]]),
        ("a flat list", ValueError, "a bag for each of the 2 queries", 1, [0, 1]),
        ("a mask", TypeError, "integers", 1, np.ones((2, 4), bool)),
    )
    for name in ("exclude", "candidates"):
        for fault, error, match, k, bags in faults:
            match = f"{name}.*{match}"
            yield failing(f"{fault} in {name}", error, match, W, two, k, **{name: bags})


def _long_enough_for_codes(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    """Kernels may multiply such a table's codes as they are, by queries that they round."""
    shapes = itertools.cycle(((1, 37), (14, 130), (7, 9), (2, 259), (17, 64), (4, 531), (3, 3)))
    metrics = itertools.cycle(("dot", "l2", "dot", "cosine", "dot"))
    for storage in [storage for storage in STORAGES if row_format(*storage).params] * (
        2 + 5 * full
    ):
        (count, dim), metric = next(shapes), next(metrics)
        table, queries = random_table(rng, 301, dim, *storage), rng.standard_normal((count, dim))
        name = f"301 rows of {' '.join(storage)}, width {dim}, {count} queries, {metric}"
        yield Case(name, Arguments(table, queries, 2, metric=metric))


def _wide_enough_for_bytes(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    """Kernels may read such rows in place for one query, or round them to bytes for many."""
    searches = [("int4", 301, 259, 1, "dot"), ("int2", 301, 259, 1, "dot")]
    searches += [("float32", 4500, 67, 19, "dot")]
    if full:
        searches += [("int4", 301, 1030, 1, "dot"), ("int2", 301, 2601, 1, "dot")]
        searches += [("float16", 4500, 70, 17, "cosine"), ("int8", 4500, 49, 33, "l2")]
    for dtype, rows, dim, count, metric in searches:
        table, queries = random_table(rng, rows, dim, dtype), rng.standard_normal((count, dim))
        name = f"{rows} rows of {dtype}, width {dim}, {count} queries, {metric}"
        yield Case(name, Arguments(table, queries, 2, metric=metric))


def _hard_for_float32(rng: np.random.Generator) -> Iterator[Case]:
    table, queries = (rng.standard_normal((rows, 19), np.float32) for rows in (90, 10))
    for count in (2, 10):
        near = Arguments(table / 100 + 1000, queries[:count] / 100 + 1000, 3, metric="l2")
        yield Case(f"close together and far from the origin, {count} queries", near)
        scales = np.float32(10) ** rng.choice([-30, -21, 0, 25], (len(table), 1)).astype(np.float32)
        scaled = Arguments(table * scales, queries[:count] * scales[:count], 5, metric="cosine")
        yield Case(f"cosines where squares overflow or vanish, {count} queries", scaled)


def _errors() -> Iterator[Case]:
    for name, error, match, queries, k, options in (
        ("a wrong width", ValueError, r"shape \(3,\).*width 2", [1, 2, 3], 1, {}),
        ("three axes", ValueError, r"shape \(1, 4, 2\)", W[None], 1, {}),
        ("a negative k", ValueError, "k must not be negative.*-1", W, -1, {}),
        ("a fractional k", TypeError, "k must be an integer", W, 1.5, {}),
        ("NaN", ValueError, r"queries\[1, 0\] is nan", np.array([[1, 2], [NAN, 3]]), 1, {}),
        ("past float32", ValueError, r"queries\[1\] is -inf as a float32", [1, -1e39], 0, {}),
        ("an unknown metric", ValueError, "'l2', not 'l1'", W, 1, {"metric": "l1"}),
        ("a short mask", ValueError, r"\(3,\).*4 rows", W, 1, {"allowed": np.ones(3, bool)}),
        ("rows for a mask", TypeError, "boolean for each row", W, 1, {"allowed": [0, 1, 2, 3]}),
    ):
        yield failing(name, error, match, W, queries, k, **options)


def _workload(dtype: str, rows: int, dim: int, count: int) -> Workload:
    def make(rng: np.random.Generator) -> list[Arguments]:
        queries = rng.standard_normal((count, dim), np.float32)
        return [Arguments(random_table(rng, rows, dim, dtype), queries, 10)]

    return Workload(f"{count} queries of {dtype}[{rows}, {dim}]", make)


WORKLOADS = (
    _workload("float32", 2000, 64, 1),
    _workload("int8", 50_000, 256, 1),
    _workload("int4", 50_000, 256, 8),
    _workload("float16", 20_000, 128, 64),
)
