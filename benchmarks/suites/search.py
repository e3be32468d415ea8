"""`top_k` on real vectors of 4 and 2 bits, against faiss's fast scan and turbovec.

All three hold about as many bytes, and lose some true neighbours by it, so each row gives both
sides' recall. The peers first learn from the vectors. Our counterpart is to centre and rotate them,
and search by distance. The costs are the times of hard searches, as multiples of a plain one's.
"""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dispatch
from dispatch.ops import top_k
from dispatch.tuning.timing import race

from .. import real_vectors
from ..harness import Contest, Cost, Row, close, on_threads
from ..real_vectors import DIM, QUERIES, ROWS, Floats, sentences

K = 10
COUNTS = (1, 8, QUERIES)
PLAIN, CENTRED = "as they are", "centred and rotated"
FAST_SCAN, TURBOVEC, ALL_PLANES = "faiss fast scan", "turbovec", "turbovec, all planes"
RACES = ((PLAIN, FAST_SCAN), (CENTRED, FAST_SCAN), (PLAIN, TURBOVEC), (PLAIN, ALL_PLANES))
FAST_SCAN_TARGETS = {4: 1.2, 2: 1}
# How far two sides' best scores may differ, since each quantizes in its own way.
TOLERANCES = {4: 0.15, 2: 0.8}
WRITER_SECONDS, ROWS_TO_A_WRITE = 0.02, 100

Search = Callable[[Floats], Any]


def rows() -> Iterator[Row]:
    for bits, target in FAST_SCAN_TARGETS.items():
        for form, peer in RACES:
            for count in COUNTS:
                name = f"int{bits}[{ROWS}, {DIM}] {form}, {_queries(count)}, against {peer}"
                make = functools.partial(contest, bits, form, peer, count)
                yield Row(name, target if peer == FAST_SCAN else 1, make)


def contest(bits: int, form: str, peer: str, count: int, threads: int) -> Contest:
    batches = sentences()[1].reshape(-1, count, DIM)[:16]
    ours, theirs = _search(bits, form, threads), _search(bits, peer, threads)
    return Contest(
        ours=[functools.partial(ours, batch) for batch in batches],
        peers={peer: [functools.partial(theirs, batch) for batch in batches]},
        agree=lambda one, other: close(TOLERANCES[bits])(one[0], other[0]),
        detail=f"recall {_recall(bits, form, threads):.3f} and {_recall(bits, peer, threads):.3f}",
    )


def costs() -> Iterator[Cost]:
    table, (vectors, queries) = _table(4), sentences()
    plain = functools.partial(top_k, table, queries, K)
    rng = np.random.default_rng(0)
    with on_threads(1):
        nearest = top_k(table, queries, 1000)[1]
        # The hardest rows to leave out are the best ones.
        seen = [best[: rng.integers(1001)] for best in nearest]
        for name, budget, hard in (
            ("k of 1,000 over k of 10", 3, functools.partial(top_k, table, queries, 1000)),
            ("without their best rows, up to 1,000", 1.2, functools.partial(plain, exclude=seen)),
            ("beside a writer every 20 ms", 1.2, functools.partial(_beside_a_writer, plain)),
        ):
            yield Cost(f"int4, {_queries(QUERIES)}, {name}", _times(hard, plain), budget, "times")
        by_score = np.argsort(vectors @ queries[0])
        for name, order in (
            ("best rows last", by_score),
            ("best rows first", by_score[::-1]),
            ("all rows equal", np.zeros(ROWS, int)),
        ):
            ordered = copy.deepcopy(table)
            ordered.data[...] = table.data[order]
            for count in (1, 32):
                alike = queries[0] + rng.standard_normal((count, DIM), np.float32) / 1000
                calls = (functools.partial(top_k, each, alike, K) for each in (ordered, table))
                yield Cost(f"int4, {_queries(count)}, {name}", _times(*calls), 2, "times")


def _queries(count: int) -> str:
    return "1 query" if count == 1 else f"{count} queries"


@functools.cache
def _table(bits: int) -> dispatch.Table:
    return dispatch.Table.from_array(sentences()[0], f"int{bits}")


@functools.cache
def _centred_search(bits: int) -> Search:
    vectors = sentences()[0]
    centre = vectors.mean(axis=0)
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((DIM, DIM), np.float32)).Q
    table = dispatch.Table.from_array((vectors - centre) @ rotation, f"int{bits}")

    def search(queries: Floats) -> Any:
        distances, found = top_k(table, (queries - centre) @ rotation, K, metric="l2")
        return 1 - distances / 2, found

    return search


def _search(bits: int, side: str, threads: int) -> Search:
    if side == PLAIN:
        return functools.partial(top_k, _table(bits), k=K)
    if side == CENTRED:
        return _centred_search(bits)
    if side == FAST_SCAN:
        return functools.partial(real_vectors.fast_scan(bits).search, k=K)
    return functools.partial(real_vectors.turbo(bits, side == TURBOVEC, threads).search, k=K)


@functools.cache
def _true_neighbours() -> NDArray[np.int64]:
    return top_k(*sentences(), K)[1]


@functools.cache
def _recall(bits: int, side: str, threads: int) -> float:
    found = _search(bits, side, threads)(sentences()[1])[1]
    return float((found[:, :, None] == _true_neighbours()[:, None]).any(axis=2).mean())


def _times(hard: Callable[[], object], plain: Callable[[], object]) -> float:
    slow, fast = race({"hard": [hard], "plain": [plain]}, rounds=9).values()
    return slow.median / fast.median


def _beside_a_writer(search: Callable[[], object]) -> None:
    """The writer puts back the values that the rows were made from."""
    stop, rng = threading.Event(), np.random.default_rng(0)

    def write() -> None:
        while not stop.wait(WRITER_SECONDS):
            written = rng.integers(0, ROWS, ROWS_TO_A_WRITE)
            _table(4).set_rows(written, sentences()[0][written])

    with contextlib.ExitStack() as ending:
        (writer := threading.Thread(target=write)).start()
        ending.callback(writer.join)
        ending.callback(stop.set)
        search()
