"""Cases and workloads of `linear`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...runtime.spec import Arguments, Case, Workload
from ...tables.packed import PACKED_TYPES, pack
from ...tables.table import Table
from ...workloads.samples import STORAGES, failing, random_table
from .activations import ACTIVATIONS

# Rows, outputs and inputs: below, at and above the edges of vectors, tiles and panels.
SMALL_SHAPES = ((0, 3, 2), (3, 0, 2), (2, 3, 0), (1, 1, 1), (1, 67, 37), (3, 33, 8), (19, 17, 45))
FULL_SHAPES = (
    *itertools.product((1, 2, 4, 5, 11), (7, 16, 129), (7, 33, 100)),
    *((1, 1031, 521), (4, 523, 1031), (67, 3, 400), (131, 67, 2061), (307, 277, 131)),
)


def cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32)

    yield from _known_cases()
    finishes = itertools.cycle([None, "relu", *ACTIVATIONS])
    shapes = SMALL_SHAPES + (FULL_SHAPES if full else ())
    for turn, ((m, n, k), dtype) in enumerate(itertools.product(shapes, PACKED_TYPES)):
        weight, bias = pack(normal(k, n) / 4, dtype), normal(n) if turn % 3 else None
        arguments = Arguments(normal(m, k), weight, bias, activation=next(finishes))
        yield Case(f"{m}x{n}x{k}, packed {dtype}", arguments)
    for turn, ((m, n, k), storage) in enumerate(itertools.product(shapes, STORAGES)):
        if turn % 5 == 0 or (m, n, k) in SMALL_SHAPES[-3::2]:
            table, bias = random_table(rng, n, k, *storage), normal(n) if turn % 3 else None
            arguments = Arguments(normal(m, k), table, bias, activation=next(finishes))
            yield Case(f"{m}x{n}x{k}, {' '.join(storage)}", arguments)
    w = normal(19, 11)
    weights = {"an array": w, **{f"packed {dtype}": pack(w.T, dtype) for dtype in PACKED_TYPES}}
    spoiled = normal(13, 11)
    spoiled[(1, 4, 8), (10, 0, 5)] = np.nan, np.inf, -np.inf
    for name, weight in weights.items():
        yield Case(f"a vector, {name}", Arguments(normal(11), weight))
        yield Case(f"a batch, {name}", Arguments(normal(2, 3, 11), weight, normal(19)))
        arguments = Arguments(spoiled, weight, activation=next(finishes))
        yield Case(f"rows that are not finite, {name}", arguments)
    yield Case("float64", Arguments(normal(2, 11), w.astype(np.float64)), optional=True)
    yield from _extreme_cases(rng, full)
    yield from _bad_calls(normal(2, 11), w)


def _floats(values: Any) -> Any:
    return np.array(values, np.float32)


def _known_cases() -> Iterator[Case]:
    x, w = _floats([[1, 2], [3, -4]]), _floats([[5, 7], [6, 8], [0, 1]])
    yield Case("known", Arguments(x, w), result=[[19, 22, 2], [-13, -14, -4]])
    fused = Arguments(x, pack(w.T), [1, 15, -1], activation="relu")
    yield Case("known, bias before ReLU", fused, result=[[20, 37, 1], [0, 1, 0]])
    yield Case("a list", Arguments([1, 2], w), result=[19, 22, 2])
    # 257 and 259 are ties, which go to the even neighbour.
    halves = Arguments([[257, 0], [0, 259]], pack([[257], [1]], "bfloat16"))
    yield Case("known, bfloat16", halves, result=[[65536], [260]])
    # The weight's scales are 1 and 2, and the rows' steps 1 and 2.
    codes = Arguments([[255, 0.5, 1.5], [-10, 500, 3]], pack([[0, 252], [126, 0], [-1, 2]], "int8"))
    yield Case("known, int8", codes, result=[[-2, 64264], [62996, -2512]])


def _extreme_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    depth = 1 << 18 if full else 40
    # Every run is as heavy as it can be, in one code or in several, and every byte is 0 or 255.
    patterns = _floats([[1, 0, 1, 0, 0, 0, 0, 0], [1] * 8, [1, -1] * 4, [0] * 4 + [1] * 4])
    heavy = pack(np.tile(np.vstack([patterns, -patterns]), depth // 8).T, "int8")
    bytes_ = np.tile(_floats([[1, 1], [-1, -1], [1, 0], [0, -1], [0, 0]]), depth // 2)
    yield Case("the largest sums, int8", Arguments(bytes_, heavy))
    ranges = _floats([[3e38], [1e-36], [1e-42], [1]]) * rng.uniform(-1, 1, (4, 9))
    yield Case("huge and tiny rows, int8", Arguments(ranges, pack(np.eye(9) / 4, "int8")))
    sweep = np.r_[np.geomspace(1e-30, 1e30, 61), np.linspace(0, 12, 300), np.arange(13, 120)]
    sweep = np.r_[sweep, -sweep, np.inf, -np.inf, np.nan]
    nothing = pack(np.zeros((0, len(sweep))), "int8")
    for name in ACTIVATIONS:
        yield Case(f"all of {name}", Arguments(np.zeros(0), nothing, sweep, activation=name))


def _bad_calls(x: Any, w: Any) -> Iterator[Case]:
    yield failing("a transposed weight", ValueError, r"\(2, 11\).*19 inputs", x, w.T)
    yield failing("packed untransposed", ValueError, r"\(2, 11\).*19 inputs", x, pack(w, "int8"))
    yield failing("a scalar", ValueError, r"shape \(\)", x[0, 0, ...], w)
    yield failing("a short bias", ValueError, r"\(11,\).*19 outputs", x, w, x[0])
    yield failing("unknown activation", ValueError, "'relu'.*'elu'", x, w, activation="elu")
    yield failing("codes without scales", TypeError, "no scales", x, pack(w.T.astype(np.int8)))
    yield failing("complex x", TypeError, "x must hold real", x.astype(np.complex64), w)


def _workload(m: int, n: int, k: int, dtype: str, packed: bool) -> Workload:
    def make(rng: np.random.Generator) -> list[Arguments]:
        x, w, bias = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (n, k), n))
        weight = pack(w.T, dtype) if packed else Table.from_array(w, dtype)
        return [Arguments(x, weight, bias, activation="relu")]

    return Workload(f"float32[{m}, {k}] by {'packed ' * packed}{dtype}[{n}, {k}]", make)


WORKLOADS = (
    _workload(16, 128, 256, "float32", True),
    *(
        _workload(m, 400, 624, dtype, True)
        for dtype in ("float32", "bfloat16", "int8")
        for m in (1, 64, 512)
    ),
    *(_workload(m, 4096, 768, "int8", False) for m in (1, 64)),
)
