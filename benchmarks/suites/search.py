"""`top_k` on real vectors of 4 and 2 bits, against faiss's fast scan and turbovec.

All three hold about as many bytes, and lose some true neighbours by it, so each row gives both
sides' recall. The peers first learn from the vectors. Our counterpart is to centre and rotate them,
and search by distance. Hard searches race a plain one of our own.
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
from dispatch.ops import gemm, top_k

from .. import real_vectors
from ..harness import FEW_ROUNDS, ROUNDS, Contest, Row, ceiling, close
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
# From the rows in the order of their scores.
ORDERS: dict[str, Callable[[NDArray[np.intp]], NDArray[np.intp]]] = {
    "best rows last": lambda rows: rows,
    "best rows first": np.flip,
    "all rows equal": np.zeros_like,
}

Search = Callable[[Floats], Any]
Call = Callable[..., Any]


def rows() -> Iterator[Row]:
    for bits, target in FAST_SCAN_TARGETS.items():
        for form, peer in RACES:
            for count in COUNTS:
                name = f"int{bits}[{ROWS}, {DIM}] {form}, {_queries(count)}, against {peer}"
                make = functools.partial(contest, bits, form, peer, count)
                yield Row(name, target if peer == FAST_SCAN else 1, make)
    for name, times, harder in (
        ("k of 1,000", 3, _with_large_k),
        ("without their best rows, up to 1,000", 1.2, _without_the_best),
        ("beside a writer every 20 ms", 1.2, _beside_a_writer),
    ):
        make = functools.partial(_against_plain, harder)
        yield ceiling(f"int4, {_queries(QUERIES)}, {name}", times, make)
    for order in ORDERS:
        for count in (1, 32):
            make = functools.partial(_against_shuffled, order, count)
            yield ceiling(f"int4, {_queries(count)}, {order}", 2, make)


def contest(bits: int, form: str, peer: str, count: int, threads: int) -> Contest:
    batches = sentences()[1].reshape(-1, count, DIM)[:16]
    ours, theirs = _search(bits, form, threads), _search(bits, peer, threads)
    return Contest(
        ours=[functools.partial(ours, batch) for batch in batches],
        peers={peer: [functools.partial(theirs, batch) for batch in batches]},
        agree=lambda one, other: close(TOLERANCES[bits])(one[0], other[0]),
        detail=f"recall {_recall(bits, form):.3f} and {_recall(bits, peer):.3f}",
        rounds=FEW_ROUNDS if count == QUERIES else ROUNDS,
    )


def _against_plain(harder: Callable[[Call], Call], threads: int) -> Contest:
    plain = functools.partial(top_k, _table(4), sentences()[1], k=K)
    return Contest([harder(plain)], {"a plain search": [plain]}, None, rounds=FEW_ROUNDS)


def _with_large_k(search: Call) -> Call:
    return functools.partial(search, k=1000)


def _without_the_best(search: Call) -> Call:
    """They are the hardest rows to leave out."""
    rng = np.random.default_rng(0)
    return functools.partial(search, exclude=[r[: rng.integers(1001)] for r in search(k=1000)[1]])


def _beside_a_writer(search: Call) -> Call:
    """The writer puts back the values that the rows were made from."""
    rng = np.random.default_rng(0)

    def write(stop: threading.Event) -> None:
        while not stop.wait(WRITER_SECONDS):
            written = rng.integers(0, ROWS, ROWS_TO_A_WRITE)
            _table(4).set_rows(written, sentences()[0][written])

    def run() -> None:
        with contextlib.ExitStack() as ending:
            (writer := threading.Thread(target=write, args=[stop := threading.Event()])).start()
            ending.callback(writer.join)
            ending.callback(stop.set)
            search()

    return run


def _against_shuffled(order: str, count: int, threads: int) -> Contest:
    table, (vectors, queries) = _table(4), sentences()
    ordered = copy.deepcopy(table)
    ordered.data[...] = table.data[ORDERS[order](np.argsort(vectors @ queries[0]))]
    alike = queries[0] + np.random.default_rng(0).standard_normal((count, DIM), np.float32) / 1000
    ours, plain = ([functools.partial(top_k, each, alike, K)] for each in (ordered, table))
    return Contest(ours, {"shuffled rows": plain}, None)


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
    packed = dispatch.pack(rotation)

    def search(queries: Floats) -> Any:
        # After a product of NumPy's, its threads would spin through the search.
        distances, found = top_k(table, gemm(queries - centre, packed), K, metric="l2")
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
def _recall(bits: int, side: str) -> float:
    found = _search(bits, side, 1)(sentences()[1])[1]
    return float((found[:, :, None] == _true_neighbours()[:, None]).any(axis=2).mean())
