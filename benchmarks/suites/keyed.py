"""Finding and inserting ids beside pandas' hash table, and how a keyed table scales."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from dispatch import KeyedTable, ops, optim
from dispatch.keyed.index import Index
from dispatch.tuning.timing import race

from ..harness import Contest, Cost, Row, ceiling, identical, on_threads

MILLION, ASKED, BATCHES, DIM = 1_000_000, 80_000, 16, 16
Ids = NDArray[np.int64]
KINDS: dict[str, Callable[[int], Ids]] = {
    "random": lambda count: np.random.default_rng(0).integers(-(2**63), 2**63, count),
    "sequential": np.arange,
    "multiples of 2**32": lambda count: np.arange(count) << 32,
}


def rows() -> Iterator[Row]:
    for millions in (1, 10):
        make = functools.partial(_finding, millions * MILLION)
        yield Row(f"finding 80,000 of {millions}M ids", 3, make)
    yield Row("inserting 1M ids", 2, _inserting)
    for verb in ("finding", "inserting"):
        for kind in list(KINDS)[1:]:
            yield ceiling(f"{verb} {kind}", 1.3, functools.partial(_against_random, verb, kind))


def _indexed(ids: Ids, rows: Ids | None = None) -> Index:
    index = Index(len(ids))
    index.assign(ids, np.arange(1, len(ids) + 1) if rows is None else rows)
    return index


def _on_batches(find: Callable[[Ids], Any], ids: Ids) -> list[Callable[[], Any]]:
    batches = np.random.default_rng(1).choice(ids, (BATCHES, ASKED))
    return [functools.partial(find, batch) for batch in batches]


def _finding(count: int, threads: int) -> Contest:
    ids = KINDS["random"](count)
    peers = {"pandas": _on_batches(pandas.Index(ids).get_indexer, ids)}
    return Contest(_on_batches(_indexed(ids).find, ids), peers, lambda a, b: identical(a - 1, b))


def _inserting(threads: int) -> Contest:
    """Both allocate their slots. pandas fills them at its first look-up."""
    ids, rows = KINDS["random"](MILLION), np.arange(1, MILLION + 1)
    return Contest(
        [lambda: _indexed(ids, rows).find(ids[-9:]) - 1],
        {"pandas": [lambda: pandas.Index(ids, copy=False).get_indexer(ids[-9:])]},
        identical,
    )


def _against_random(verb: str, kind: str, threads: int) -> Contest:
    def calls(ids: Ids) -> list[Callable[[], Any]]:
        if verb == "inserting":
            return [functools.partial(_indexed, ids)]
        return _on_batches(_indexed(ids).find, ids)

    structured, random = (calls(KINDS[name](MILLION)) for name in (kind, "random"))
    return Contest(structured, {"random ids": random}, None)


def _churning(count: int) -> tuple[Callable[[], None], KeyedTable]:
    """A step on a full table, in which a tenth of the ids are new."""
    table, rule = KeyedTable(DIM, count, evict=True), optim.RowwiseAdagrad(0.1)
    for ids in np.arange(count).reshape(-1, MILLION // 10):
        table.set_rows(ids, np.zeros((len(ids), DIM), np.float32))
    offsets, grad = np.arange(0, ASKED + 1, 20), np.ones((ASKED // 20, DIM), np.float32)
    used = np.random.default_rng(2).integers(-count // 2, 0, ASKED) + count
    used[::10] = count + np.arange(new := ASKED // 10)

    def step() -> None:
        ops.table_batched_update(table, used, offsets, grad, rule)
        used[:] += new

    step()
    return step, table


def costs() -> Iterator[Cost]:
    with on_threads(1):
        (small, table), (large, larger) = _churning(MILLION), _churning(10 * MILLION)
        timings = race({"1M": [small], "10M": [large]}, rounds=15)
    ratio = timings["10M"].median / timings["1M"].median
    yield Cost("a step under churn, 10M ids over 1M", ratio, 2, "times")
    for name, own in (("1M", table), ("10M", larger)):
        yield Cost(f"beside each of {name} rows", own.nbytes / len(own) - 4 * DIM, 120, "bytes")
