"""`embedding_bag` against PyTorch, whose CPU bags are FBGEMM's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

import dispatch

from ..data import index_batches, swept_tables, tables
from ..harness import Contest, Row, close
from ..touch import touch_rows

SMALL, LARGE = 2000, 2_000_000
WIDTHS = (64, 16, 100, 128, 256, 384)
# By rows, type and width. Every other width has a target of 1.
TARGETS: dict[int, dict[str, dict[int, float]]] = {
    SMALL: {
        "float32": {},
        "float16": dict.fromkeys((64, 128, 256), 1.15),
        "int8": dict.fromkeys((64, 128, 256), 1.3),
        "int4": dict.fromkeys((64, 128, 256), 2),
    },
    LARGE: {"float32": {}, "float16": {}, "int8": {}, "int4": {64: 1.4}},
}
TORCH_MODES = {"sum": 0, "mean": 1, "max": 2}
TORCH_CODES = {"int8": "byte", "int4": "4bit", "int2": "2bit"}
# PyTorch returns these types for such a table.
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2}


class Shape(NamedTuple):
    rows: int
    dim: int
    dtype: str
    bags: int = 2048
    length: int = 40
    mode: str = "sum"
    padded: bool = False
    weighted: bool = False
    zipf: bool = False
    planned: bool = False

    @property
    def name(self) -> str:
        notes = [name for name in ("padded", "weighted", "zipf", "planned") if getattr(self, name)]
        notes = [*([self.mode] if self.mode != "sum" else []), *notes]
        sizes = f"{self.bags}x{self.length} {self.dtype}[{self.rows}, {self.dim}]"
        return " ".join([sizes, *notes])

    def row(self, target: float) -> Row:
        return Row(self.name, target, functools.partial(contest, self))


def rows() -> Iterator[Row]:
    for dim in WIDTHS:
        for dtype in ("float32", "int8"):
            one_bag = Shape(SMALL, dim, dtype, bags=1, length=20)
            yield from _with_variants(one_bag, {64: 2})
            if dim == 64:
                yield one_bag._replace(planned=True).row(4)
        for size, by_type in TARGETS.items():
            for dtype, targets in by_type.items():
                shape = Shape(size, dim, dtype)
                yield from _with_variants(shape, targets)
                if (size, dtype) == (LARGE, "float32"):
                    yield from _with_variants(shape._replace(mode="max"), {64: 8})
                    yield from _with_variants(shape._replace(padded=True), {64: 5})


def _with_variants(shape: Shape, targets: Mapping[int, float]) -> Iterator[Row]:
    yield shape.row(targets.get(shape.dim, 1.0))
    if shape.dim == 64:
        if shape.mode != "max":
            yield shape._replace(weighted=True).row(1.0)
        yield shape._replace(zipf=True).row(1.0)


def contest(shape: Shape, threads: int, swept: bool = False) -> Contest:
    """A `swept` one is among many, so it has no limits and lasts only until the next is made."""
    table, tensor = (swept_tables if swept else tables)(shape.rows, shape.dim, shape.dtype)
    count = shape.bags * shape.length
    batches = index_batches(shape.rows, count, 64 if shape.rows > SMALL else 4, shape.zipf)
    offsets = np.arange(0, count + 1, shape.length)
    weights = np.random.default_rng(2).random(count, np.float32) if shape.weighted else None
    if shape.padded:
        for indices in batches:
            indices[np.random.default_rng(3).random(count) < 0.1] = 0
    peers = {"torch": [_torch(shape, tensor, indices, offsets, weights) for indices in batches]}
    if shape.bags == 1:  # Which form of offsets is faster shows only in a call this small.
        peers["torch, open offsets"] = [
            _torch(shape, tensor, indices, offsets[:-1], weights) for indices in batches
        ]
    # Cached float32 rows need so little arithmetic that the cache's bandwidth bounds them too.
    is_streamed = shape.rows > SMALL or (shape.dtype == "float32" and shape.bags > 1)
    is_memory_bound = is_streamed and threads == 1 and not swept
    return Contest(
        ours=[_ours(shape, table, indices, offsets[:-1], weights) for indices in batches],
        peers=peers,
        agree=_first(close(TOLERANCES.get(shape.dtype, 3e-7 * shape.length + 1e-6))),
        limits=touch_rows([table.data], batches, shape.length, shape.dim)
        if is_memory_bound
        else (),
    )


def _ours(shape: Shape, table: Any, indices: Any, offsets: Any, weights: Any) -> Callable[[], Any]:
    options: dict[str, Any] = {} if shape.mode == "sum" else {"mode": shape.mode}
    if shape.padded:
        options["padding_idx"] = 0
    if shape.weighted:
        options["per_sample_weights"] = weights
    if shape.planned:
        run = dispatch.plan("embedding_bag", table, indices, offsets, **options)
        return functools.partial(run, table, indices, offsets)
    return functools.partial(dispatch.call, "embedding_bag", table, indices, offsets, **options)


def _torch(shape: Shape, table: Any, indices: Any, offsets: Any, weights: Any) -> Callable[[], Any]:
    inputs = (table, torch.tensor(indices), torch.tensor(offsets))
    closed = len(offsets) > shape.bags
    is_plain = not (closed or shape.weighted or shape.padded or shape.mode != "sum")
    weights = None if weights is None else torch.tensor(weights)
    if width := TORCH_CODES.get(shape.dtype):
        function = getattr(torch.ops.quantized, f"embedding_bag_{width}_rowwise_offsets").default
        options = [False, 0, False, weights, None, closed]
    else:
        function = torch.embedding_bag
        weights = None if weights is None else weights.to(table.dtype)
        options = [False, TORCH_MODES[shape.mode], False, weights, closed, *[0] * shape.padded]
    return functools.partial(function, *inputs, *([] if is_plain else options))


def _first(agree: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """`torch.embedding_bag` returns the pooled rows and what its backward pass needs."""
    return lambda ours, theirs: agree(ours, theirs[0].float() if type(theirs) is tuple else theirs)
