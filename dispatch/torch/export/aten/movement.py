"""Ops that only move values."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..building import (
    BOOL,
    INT64,
    arange,
    cast,
    concatenate,
    each,
    expand,
    like,
    look_up,
    narrow,
    reshape,
    resized,
    take,
    transpose,
    where,
)
from ..graph import Node
from ..sizes import NO_LIMIT, is_static, product
from .table import Result, Unsupported, lowers


@lowers("alias", "clone", "detach", "lift_fresh_copy")
def _same(out: Result, x: Node, *_: Any) -> Node:
    return x


@lowers("view.default", "_unsafe_view", "squeeze", "unsqueeze")
def _view(out: Result, x: Node, *_: Any) -> Node:
    return reshape(x, out.shape)


@lowers("expand")
def _expand(out: Result, x: Node, *_: Any) -> Node:
    return expand(x, out.shape)


@lowers("permute")
def _permute(out: Result, x: Node, dims: list[int]) -> Node:
    return transpose(x, [dim % x.ndim for dim in dims])


@lowers("diagonal")
def _diagonal(out: Result, x: Node, *offset_and_axes: int) -> Node:
    return Node("diagonal", x, *offset_and_axes, shape=out.shape, dtype=x.dtype)


@lowers("slice")
def _slice(out: Result, x: Node, dim: int, start: Any, stop: Any, step: int) -> Node:
    axis, start, stop = dim % x.ndim, start or 0, _end(stop)
    if step == 1 and is_static(start, x.shape[axis], out.shape[axis]):
        return narrow(x, axis, slice(start, None).indices(x.shape[axis])[0], out.shape[axis])
    if (start, stop, step) == (0, None, 1):
        return x
    return Node("slice", x, axis, start, stop, step, shape=out.shape, dtype=x.dtype)


@lowers("select")
def _select(out: Result, x: Node, dim: int, place: Any) -> Node:
    axis = dim % x.ndim
    if is_static(place, x.shape[axis]):
        place %= x.shape[axis]
    if x.shape[axis] == 1 and place == 0:
        return reshape(x, out.shape)
    return Node("select", x, axis, place, shape=out.shape, dtype=x.dtype)


@lowers("split_with_sizes")
def _split(out: Result, x: Node, sizes: list[Any], dim: int) -> list[Node]:
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, dim % x.ndim, *piece) for piece in zip(starts, sizes, strict=False)]


@lowers("flip")
def _flip(out: Result, x: Node, dims: list[int]) -> Node:
    for dim in dims:
        x = like(x, "slice", dim % x.ndim, None, None, -1)
    return x


@lowers("cat")
def _cat(out: Result, parts: list[Node], dim: int) -> Node:
    # An empty vector goes with any shape.
    fitting = [cast(part, out.dtype) for part in parts if part.ndim == len(out.shape)]
    return concatenate(fitting, dim % len(out.shape))


@lowers("repeat")
def _repeat(out: Result, x: Node, times: list[Any]) -> Node:
    shape = (*[1] * (len(times) - x.ndim), *x.shape)
    spaced = reshape(x, [n for size in shape for n in (1, size)])
    pairs = zip(times, shape, strict=True)
    return reshape(expand(spaced, tuple(itertools.chain(*pairs))), out.shape)


@lowers("constant_pad_nd")
def _pad(out: Result, x: Node, widths: list[Any], value: Any) -> Node:
    return padded(x, widths, value)


def padded(x: Node, widths: list[Any], value: Any) -> Node:
    """`widths` has a pair for each axis, from the last. A negative one cuts."""
    for axis, *pair in zip(range(x.ndim)[::-1], widths[::2], widths[1::2], strict=False):
        front, back = (-width if is_static(width) and width < 0 else 0 for width in pair)
        sides = (resized(x.shape, axis, max(w, 0) if is_static(w) else w) for w in pair)
        before, after = (expand(cast(value, x.dtype), shape) for shape in sides)
        x = concatenate([before, x, after], axis)
        x = narrow(x, axis, front, x.shape[axis] - front - back)
    return x


@lowers("arange.start_step")
def _arange(out: Result, start: Any, _: Any, step: Any, *rest: Any) -> Node:
    exact = np.dtype(np.float64) if out.dtype.kind == "f" else INT64
    steps = each("multiply", arange(out.shape[0]), step, dtype=exact)
    return cast(each("add", steps, start), out.dtype)


@lowers("index_select")
def _index_select(out: Result, x: Node, dim: int, ids: Node) -> Node:
    axis, ids = dim % x.ndim, reshape(ids, [product(ids.shape)])
    if axis == 0 and _is_table(x):
        return look_up(x, ids)
    return take(x, like(ids, "in_range", x.shape[axis]), axis)


@lowers("index.Tensor")
def _index(out: Result, x: Node, indices: list[Node | None]) -> Node:
    given = [(axis, ids) for axis, ids in enumerate(indices) if ids is not None]
    match given := [(axis, _as_index(ids)) for axis, ids in given]:
        case [(0, ids)] if ids.dtype != BOOL and _is_table(x):
            from_end = each("less", ids, 0, gives=BOOL)
            return look_up(
                x, where(from_end, each("add", ids, x.shape[0], dtype=INT64), ids, INT64)
            )
        case [(axis, ids)] if ids.dtype != BOOL:
            return take(x, ids, axis)
        case [(axis, rows), (after, columns)] if after == axis + 1 and all(
            ids.is_constant and ids.dtype != BOOL and is_static(x.shape[at]) for at, ids in given
        ):
            # As when a model takes the triangle of its pairwise products.
            height, width = x.shape[axis : axis + 2]
            places = cast(np.arange(height * width).reshape(height, width), INT64)
            ids = Node("index", places, rows, columns, shape=(), dtype=INT64).value
            flat = reshape(x, (*x.shape[:axis], height * width, *x.shape[axis + 2 :]))
            return take(flat, cast(ids, INT64), axis)
    return Node("index", x, *map(_as_index, indices), shape=out.shape, dtype=x.dtype)


@lowers("gather")
def _gather(out: Result, x: Node, dim: int, ids: Node, _: bool) -> Node:
    return Node("index", x, *_along(x, dim, ids), shape=out.shape, dtype=x.dtype)


@lowers("index_put")
def _index_put(out: Result, x: Node, indices: list[Node | None], values: Node, adds: bool) -> Node:
    return like(x, "put", cast(values, x.dtype), adds, *map(_as_index, indices))


@lowers("scatter.src", "scatter.value")
def _scatter(out: Result, x: Node, dim: int, ids: Node, values: Any, adds: bool = False) -> Node:
    values = cast(values, x.dtype)
    for axis in range(values.ndim):
        values = narrow(values, axis, 0, ids.shape[axis])
    return like(x, "put", values, adds, *_along(x, dim, ids))


@lowers("scatter_add")
def _scatter_add(out: Result, x: Node, dim: int, ids: Node, values: Node) -> Node:
    return _scatter(out, x, dim, ids, values, adds=True)


@lowers("slice_scatter")
def _slice_scatter(
    out: Result, x: Node, values: Node, dim: int, start: Any, stop: Any, step: int
) -> Node:
    if values.shape == x.shape:
        return cast(values, x.dtype)
    return like(x, "put_slice", cast(values, x.dtype), dim % x.ndim, start, _end(stop), step)


@lowers("select_scatter")
def _select_scatter(out: Result, x: Node, values: Node, dim: int, place: Any) -> Node:
    return _index_put(out, x, [*[None] * (dim % x.ndim), cast(place, INT64)], values, False)


@lowers("nonzero")
def _nonzero(out: Result, x: Node) -> Node:
    return Node("nonzero", x, shape=out.shape, dtype=INT64)


@lowers("native_dropout", "rand", "randn", "rand_like", "randn_like", "bernoulli", "multinomial")
def _random(*_: Any) -> Node:
    raise Unsupported("it is random even in eval() mode")


def _end(stop: Any) -> Any:
    return None if is_static(stop) and stop >= NO_LIMIT else stop


def _is_table(x: Node) -> bool:
    return x.table is not None or x.is_looked_up


def _as_index(ids: Any) -> Any:
    """PyTorch takes bytes for a mask."""
    return cast(ids, BOOL) if ids is not None and ids.dtype == np.uint8 else ids


def _along(x: Node, dim: int, ids: Node) -> list[Node]:
    """Indices for every axis, of which only `dim` has the given ones."""
    indices = [
        reshape(arange(size), resized((1,) * ids.ndim, axis, size))
        for axis, size in enumerate(ids.shape)
    ]
    indices[dim] = like(ids, "in_range", x.shape[dim])
    return indices
