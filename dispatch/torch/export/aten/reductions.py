"""Ops along axes."""

from __future__ import annotations

import functools
import math
from typing import Any

from ..building import BOOL, INT64, cast, each, like, part, reduce, reshape, resized
from ..graph import Node
from ..sizes import as_size, product
from .arithmetic import power
from .table import LOWERINGS, Result, lowers


def axes_of(x: Node, dims: Any) -> list[int]:
    """None and an empty list mean all of them."""
    dims = [dims] if isinstance(dims, int) else dims
    return [dim % x.ndim for dim in dims] if dims and x.ndim else list(range(x.ndim))


def _reduced(kind: str, out: Result, x: Node, dims: Any = None, *_: Any) -> Node:
    dims = dims if isinstance(dims, int | list) else None  # Some overloads have a type there.
    reduced = reduce(kind, cast(x, BOOL if kind == "any" else out.dtype), axes_of(x, dims))
    return reshape(cast(reduced, out.dtype), out.shape)


def _position(kind: str, out: Result, x: Node, dim: int | None, *_: Any) -> Node:
    x, axis = (x, dim % x.ndim) if dim is not None else (reshape(x, [product(x.shape)]), 0)
    return reshape(Node(kind, x, axis, shape=resized(x.shape, axis), dtype=INT64), out.shape)


def _extreme(kind: str, out: Result, x: Node, dim: int, *_: Any) -> tuple[Node, Node]:
    return _reduced(kind, out, x, dim), _position(f"arg{kind}", out, x, dim)


for function, kinds in (
    (_reduced, {"sum": "sum", "prod": "prod", "any": "any", "amax": "max", "amin": "min"}),
    (_reduced, {"max.default": "max", "min.default": "min"}),
    (_position, {"argmax": "argmax", "argmin": "argmin"}),
    (_extreme, {"max.dim": "max", "min.dim": "min"}),
):
    LOWERINGS.update({name: functools.partial(function, kind) for name, kind in kinds.items()})


def mean(x: Node, axes: list[int], correction: Any = 0) -> Node:
    """It keeps the axes."""
    count = as_size(product(x.shape[axis] for axis in axes) - correction)
    divisor = each("maximum", count, 0, dtype=x.dtype) if correction else count
    return each("divide", reduce("sum", x, axes, keeps_axes=True), divisor)


@lowers("mean")
def _mean(out: Result, x: Node, dims: Any = None, *_: Any) -> Node:
    axes = axes_of(x, dims if isinstance(dims, list) else None)
    return reshape(mean(cast(x, out.dtype), axes), out.shape)


@lowers("var.correction")
def _variance(out: Result, x: Node, dims: Any, correction: Any, *_: Any) -> Node:
    axes = axes_of(x, dims)
    squares = each("square", each("subtract", x, mean(x, axes)))
    return reshape(mean(squares, axes, 1 if correction is None else correction), out.shape)


@lowers("var_mean.correction")
def _variance_and_mean(out: Result, x: Node, dims: Any, *rest: Any) -> tuple[Node, Node]:
    return _variance(out, x, dims, *rest), _mean(out, x, dims)


@lowers("linalg_vector_norm")
def _norm(out: Result, x: Node, order: float, dims: Any, *_: Any) -> Node:
    x = cast(x, out.dtype)
    if order == 0:
        return _reduced("sum", out, each("not_equal", x, 0, gives=BOOL), dims)
    x = x if order == 2 else each("absolute", x)
    if order == 1 or math.isinf(order):
        return _reduced("sum" if order == 1 else "max" if order > 0 else "min", out, x, dims)
    return power(out, _reduced("sum", out, power(out, x, order), dims), 1 / order)


@lowers("cumsum")
def _cumsum(out: Result, x: Node, dim: int, *_: Any) -> Node:
    return like(cast(x, out.dtype), "cumsum", dim % x.ndim)


@lowers("_softmax")
def _softmax(out: Result, x: Node, dim: int, _: bool) -> Node:
    return like(x, "softmax", dim % x.ndim, False)


@lowers("_log_softmax")
def _log_softmax(out: Result, x: Node, dim: int, _: bool) -> Node:
    return like(x, "log_softmax", dim % x.ndim)


@lowers("sort.default")
def _sort(out: Result, x: Node, dim: int, descending: bool) -> tuple[Node, Node]:
    results = Node("sort", x, dim % x.ndim, descending, out.shape[dim])
    return part(results, 0, out.shape, out.dtype), part(results, 1, out.shape, INT64)


@lowers("sort.stable")
def _stable_sort(out: Result, x: Node, _: bool, dim: int, descending: bool) -> tuple[Node, Node]:
    return _sort(out, x, dim, descending)


@lowers("topk")
def _topk(out: Result, x: Node, k: Any, dim: int, largest: bool, _: bool) -> tuple[Node, Node]:
    return _sort(out, x, dim, largest)
