"""`top_k` against faiss, PyTorch and NumPy. The limit is a loop that only reads the table.

A quantized table also faces faiss's scalar quantizer of as many bits. The other peers get float32.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import faiss
import numpy as np
import torch
from numpy.typing import NDArray

import dispatch
from dispatch.tuning.timing import time_calls

from ..harness import FEW_ROUNDS, ROUNDS, Contest, Row, close, on_threads
from ..touch import touch_bytes

ROWS, DIM, K = 400_000, 256, 10
COUNTS = (1, 4, 128)
TARGETS = {"float32": (1.1, 2, 2), "int8": (1.2, 3, 3), "int4": (2, 3, 3)}
# How far two sides' best scores may differ, since each quantizes in its own way.
TOLERANCES = {"float32": 1e-5, "int8": 0.02, "int4": 0.2}
QUANTIZERS = {"int8": faiss.ScalarQuantizer.QT_8bit, "int4": faiss.ScalarQuantizer.QT_4bit}

Floats = NDArray[np.float32]
Search = Callable[[Floats], Any]


def rows() -> Iterator[Row]:
    for dtype, targets in TARGETS.items():
        for count, target in zip(COUNTS, targets, strict=True):
            name = f"{dtype}[{ROWS}, {DIM}], {count} {'query' if count == 1 else 'queries'}"
            yield Row(name, target, functools.partial(contest, dtype, count))


def contest(dtype: str, count: int, threads: int) -> Contest:
    table, searches = _contestants(dtype)
    queries = np.random.default_rng(1).standard_normal((count, DIM), np.float32)
    peers = {name: [functools.partial(search, queries)] for name, search in searches.items()}
    # A peer's call can take a second, so those far behind in a heat stay out of the race.
    with on_threads(threads):
        heat = {name: min(time_calls(calls) for _ in range(2)) for name, calls in peers.items()}
    return Contest(
        ours=[functools.partial(dispatch.call, "top_k", table, queries, K)],
        peers={name: peers[name] for name in heat if heat[name] < 1.2 * min(heat.values())},
        agree=lambda ours, theirs: close(TOLERANCES[dtype])(ours[0], theirs[0]),
        limits=touch_bytes(table.data, 12 * K) if count == threads == 1 else (),
        rounds=FEW_ROUNDS if count == COUNTS[-1] else ROUNDS,
    )


@functools.lru_cache(maxsize=1)
def _contestants(dtype: str) -> tuple[dispatch.Table, dict[str, Search]]:
    values = np.random.default_rng(0).standard_normal((ROWS, DIM), np.float32)
    indexes: dict[str, Any] = {"faiss flat": faiss.IndexFlatIP(DIM)}
    if dtype in QUANTIZERS:
        metric = faiss.METRIC_INNER_PRODUCT
        indexes["faiss quantized"] = faiss.IndexScalarQuantizer(DIM, QUANTIZERS[dtype], metric)
    for index in indexes.values():
        index.train(values)
        index.add(values)
    tensor = torch.tensor(values)
    return dispatch.Table.from_array(values, dtype), {
        **{name: functools.partial(index.search, k=K) for name, index in indexes.items()},
        "torch": lambda queries: torch.topk(torch.from_numpy(queries) @ tensor.T, K),
        "numpy": functools.partial(_in_numpy, values),
    }


def _in_numpy(values: Floats, queries: Floats) -> tuple[Floats, NDArray[np.intp]]:
    scores = queries @ values.T
    rows = np.argpartition(scores, -K)[:, -K:]
    best = np.take_along_axis(scores, rows, 1)
    order = np.argsort(-best)
    return np.take_along_axis(best, order, 1), np.take_along_axis(rows, order, 1)
