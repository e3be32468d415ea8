"""Small calls whose sizes keep changing, as a server's do, against calls of one size."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import dispatch

from ..harness import Contest, Row, ceiling

CALLS, LARGEST_BATCH, BAG, DIM = 512, 64, 4, 16
FORMS = ("offsets", "lengths", "2-D ids")


def rows() -> Iterator[Row]:
    for tables in (1, 52):
        for form in FORMS:
            name = f"{tables} table{'s' * (tables > 1)}, {form}, batches of 1 to 64"
            yield ceiling(name, 1.3, functools.partial(_against_fixed, tables, form))


def _against_fixed(count: int, form: str, threads: int) -> Contest:
    """Both pool the same number of bags in all. Only the varying calls' tables differ in height."""
    rng = np.random.default_rng(0)
    sizes = rng.permutation(np.resize(np.arange(1, LARGEST_BATCH + 1), CALLS))
    middle = np.resize([LARGEST_BATCH // 2, LARGEST_BATCH // 2 + 1], CALLS)

    def serving(batches: Any, heights: Any) -> Callable[[], None]:
        tables = [rng.random((rows, DIM), np.float32) for rows in heights]
        calls = [_call(rng, tables[n % count], int(size), form) for n, size in enumerate(batches)]

        def serve() -> None:
            for call in calls:
                call()

        return serve

    varying = serving(sizes, rng.integers(100, 300, count))
    return Contest([varying], {"a fixed batch": [serving(np.sort(middle), [200] * count)]}, None)


def _call(rng: np.random.Generator, table: Any, batch: int, form: str) -> Callable[[], Any]:
    ids = rng.integers(0, len(table), (batch, BAG))
    pool = functools.partial(dispatch.call, "embedding_bag", table)
    if form == "2-D ids":
        return functools.partial(pool, ids)
    if form == "lengths":
        return functools.partial(pool, ids.ravel(), lengths=np.full(batch, BAG))
    return functools.partial(pool, ids.ravel(), np.arange(batch) * BAG)
