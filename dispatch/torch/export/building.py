"""Making nodes. Each function knows its result's shape, and leaves out a step that does nothing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from .graph import Node, constant
from .sizes import Shape, as_size, is_static, product

BOOL, INT64, FLOAT32 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
BATCHED = "table_batched_embedding_bag"


def like(x: Node, kind: str, *args: Any) -> Node:
    """A step on `x` that keeps its shape and type."""
    return Node(kind, x, *args, shape=x.shape, dtype=x.dtype)


def cast(x: Any, dtype: np.dtype[Any]) -> Node:
    """`x` may also be a number or a size."""
    if isinstance(x, sympy.Basic):
        return Node("array", x, dtype, shape=(), dtype=dtype)
    if not isinstance(x, Node):
        with np.errstate(all="ignore"):
            return constant(np.asarray(x).astype(dtype))
    # None is for ids, which may come as either type.
    is_same = x.dtype is not None and x.dtype == dtype
    return x if is_same else Node("cast", x, dtype, shape=x.shape, dtype=dtype)


def broadcast(*shapes: Shape) -> Shape:
    axes = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in axes)[::-1]


def each(kind: str, *operands: Any, dtype: Any = None, gives: Any = None) -> Node:
    """A step on each element, computed in `dtype`, which by default is the first node's."""
    if dtype is None:
        dtype = next(x.dtype for x in operands if isinstance(x, Node))
    nodes = [cast(x, dtype) for x in operands]
    shape = broadcast(*(x.shape for x in nodes))
    return Node(kind, *nodes, shape=shape, dtype=dtype if gives is None else gives)


def where(condition: Node, yes: Any, no: Any, dtype: np.dtype[Any]) -> Node:
    nodes = cast(condition, BOOL), cast(yes, dtype), cast(no, dtype)
    return Node("where", *nodes, shape=broadcast(*(x.shape for x in nodes)), dtype=dtype)


def unshaped(x: Node) -> Node:
    """The same elements in the same order, before any reshaping."""
    while x.kind == "reshape":
        x = x.args[0]
    return x


def reshape(x: Node, shape: Sequence[Any]) -> Node:
    shape = tuple(map(as_size, shape))
    if shape == x.shape:
        return x
    if shape == (x := unshaped(x)).shape:
        return x
    free = [size for size in shape if not is_static(size)]
    can_infer = len(free) == 1 and 0 not in shape
    sizes = [-1 if can_infer and not is_static(size) else size for size in shape]
    return Node("reshape", x, *(sizes or [()]), shape=shape, dtype=x.dtype)


def expand(x: Node, shape: Shape) -> Node:
    if product(shape) == product(x.shape):
        return reshape(x, shape)
    return Node("expand", x, *shape, shape=tuple(shape), dtype=x.dtype)


def transpose(x: Node, axes: Sequence[int]) -> Node:
    if x.kind == "transpose":
        x, axes = x.args[0], [x.args[1][axis] for axis in axes]
    shape = tuple(x.shape[axis] for axis in axes)
    moved = [axis for axis in axes if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return Node("transpose", x, tuple(axes), shape=shape, dtype=x.dtype)


def swap_last(x: Node) -> Node:
    return transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def resized(shape: Shape, axis: int, *sizes: Any) -> Shape:
    """With `sizes` in place of one axis."""
    return (*shape[:axis], *map(as_size, sizes), *shape[axis + 1 :])


def narrow(x: Node, axis: int, start: Any, length: Any) -> Node:
    start, length = as_size(start), as_size(length)
    if start == 0 and length == x.shape[axis]:
        return x
    ends = start, as_size(start + length), None
    return Node("slice", x, axis, *ends, shape=resized(x.shape, axis, length), dtype=x.dtype)


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Node("concatenate", axis, *parts, shape=shape, dtype=parts[0].dtype)


def take(x: Node, ids: Node, axis: int) -> Node:
    return Node("take", x, ids, axis, shape=resized(x.shape, axis, *ids.shape), dtype=x.dtype)


def reduce(kind: str, x: Node, axes: Sequence[int], keeps_axes: bool = False) -> Node:
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if any(x.shape[axis] != 1 for axis in axes):
        x = Node(kind, x, tuple(sorted(axes)), shape=shape, dtype=x.dtype)
    return reshape(x, kept if keeps_axes else shape)


def arange(count: Any) -> Node:
    return Node("arange", count, shape=(count,), dtype=INT64)


def part(results: Node, position: int, shape: Shape, dtype: Any) -> Node:
    return Node("part", results, position, shape=shape, dtype=dtype)


def matmul(a: Node, b: Node) -> Node:
    """A float32 product with a constant matrix is a layer."""
    rows, columns = a.shape[:-1][-1:], b.shape[1:][-1:]
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *rows, *columns)
    if a.dtype != FLOAT32:
        return Node("matmul", a, b, shape=shape, dtype=a.dtype)
    if b.is_constant and product(b.shape[:-2]) == 1:
        weight = swap_last(reshape(b, (a.shape[-1], product(columns))))
        return reshape(linear(a, weight), shape)
    if a.is_constant and a.ndim == 2 and columns == (1,):
        return reshape(linear(reshape(b, b.shape[:-1]), a), shape)
    return Node("gemm", a, b, shape=shape, dtype=FLOAT32)


def linear(x: Node, weight: Node) -> Node:
    shape = (*x.shape[:-1], weight.shape[0])
    return Node("linear", x, weight, None, None, shape=shape, dtype=FLOAT32)


def bags(
    table: Node,
    ids: Node,
    offsets: Node | None = None,
    weights: Node | None = None,
    mode: str = "sum",
    padding: int | None = None,
    is_closed: bool = False,
) -> Node:
    """Without `offsets`, each row of `ids` is a bag."""
    table.is_looked_up = True
    count = ids.shape[0] if offsets is None else as_size(offsets.shape[0] - int(is_closed))
    args = _as_given(ids), offsets and _as_given(offsets), weights, mode, padding, is_closed
    return Node("embedding_bag", table, *args, shape=(count, table.shape[1]), dtype=table.dtype)


def pooled_together(
    tables: Sequence[Node], ids: Node, offsets: Any, weights: Any, mode: Any, shape: Shape
) -> Node:
    """`tables` has each feature's."""
    for table in tables:
        table.is_looked_up = True
    args = Node("group", *tables), _as_given(ids), offsets and _as_given(offsets), weights, mode, 0
    return Node(BATCHED, *args, shape=shape, dtype=FLOAT32)


def look_up(table: Node, ids: Node) -> Node:
    rows = bags(table, reshape(_as_given(ids), (product(ids.shape), 1)))
    return reshape(rows, (*ids.shape, table.shape[1]))


def _as_given(integers: Node) -> Node:
    """The ops take either width."""
    while integers.kind == "cast" and integers.dtype == INT64:
        source = integers.args[0]
        if source.dtype is not None and source.dtype != np.int32:
            break
        integers = source
    return integers
