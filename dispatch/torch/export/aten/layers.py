"""Look-ups, products, normalization and attention."""

from __future__ import annotations

import math
from typing import Any

from ..building import (
    BOOL,
    arange,
    bags,
    cast,
    each,
    expand,
    like,
    look_up,
    matmul,
    reduce,
    reshape,
    swap_last,
    transpose,
    where,
)
from ..graph import Node
from ..sizes import Shape, product
from .movement import padded
from .reductions import mean
from .table import Result, Unsupported, lowers

MODES = ("sum", "mean", "max")


@lowers("embedding")
def _embedding(out: Result, table: Node, ids: Node, *_: Any) -> Node:
    if table.dtype.kind != "f":  # A table of integers, such as a map from ids to ids.
        return Node(
            "take",
            table,
            like(ids, "in_range", table.shape[0]),
            0,
            shape=out.shape,
            dtype=out.dtype,
        )
    return look_up(table, ids)


@lowers("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(out: Result, table: Node, ids: Node, offsets: Node, *options: Any) -> list[Node]:
    _, mode, _, weights, is_closed, padding = options
    padding = None if padding < 0 else padding
    return [bags(table, ids, offsets, weights, MODES[mode], padding, is_closed)]


@lowers("matmul", "mm", "bmm")
def _matmul(out: Result, a: Node, b: Node) -> Node:
    return matmul(a, b)


@lowers("linear", "dispatch::linear")
def _linear(out: Result, x: Node, weight: Node, bias: Node | None, *_: Any) -> Node:
    return _affine(matmul(x, swap_last(weight) if weight.ndim == 2 else weight), None, bias)


@lowers("addmm")
def _addmm(out: Result, bias: Node, a: Node, b: Node, beta: float, alpha: float) -> Node:
    return _affine(matmul(a, b), alpha, each("multiply", bias, beta) if beta else None)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(out: Result, x: Node, weight: Any, bias: Any, *statistics: Any) -> list[Node]:
    mean, variance, _, epsilon = statistics
    scale = each("divide", weight or 1, each("sqrt", each("add", variance, epsilon)))
    shift = each("subtract", bias or 0, each("multiply", mean, scale))
    return [_affine(x, *(_for_channels(values, x) for values in (scale, shift)))]


@lowers("native_layer_norm")
def _layer_norm(
    out: Result, x: Node, shape: list[Any], weight: Any, bias: Any, epsilon: float
) -> list[Node]:
    return [
        _affine(_standardized(x, x.shape[: -len(shape)], product(shape), epsilon), weight, bias)
    ]


@lowers("native_group_norm")
def _group_norm(out: Result, x: Node, weight: Any, bias: Any, *sizes: Any) -> list[Node]:
    batch, channels, positions, groups, epsilon = sizes
    x = _standardized(x, (batch, groups), channels // groups * positions, epsilon)
    return [_affine(x, *(values and _for_channels(values, x) for values in (weight, bias)))]


@lowers("convolution")
def _convolution(out: Result, x: Node, weight: Node, bias: Any, *options: Any) -> Node:
    """A product of the weights with each window."""
    *each_axis, is_transposed, _, groups = options
    if is_transposed:
        raise Unsupported("it is transposed")
    sizes, positions, axes = weight.shape[2:], out.shape[2:], range(2, x.ndim)
    x = _windows(x, positions, sizes, *each_axis, fill=0)
    x = transpose(x, [0, *axes, 1, *(axis + len(sizes) for axis in axes)])
    rows, depth = product((out.shape[0], *positions)), product(weight.shape[1:])
    x = transpose(reshape(x, (rows, groups, depth)), [1, 0, 2])
    y = matmul(x, swap_last(reshape(weight, (groups, out.shape[1] // groups, depth))))
    y = _affine(reshape(transpose(y, [1, 0, 2]), (rows, out.shape[1])), None, bias)
    y = reshape(y, (out.shape[0], *positions, out.shape[1]))
    return transpose(y, [0, y.ndim - 1, *range(1, y.ndim - 1)])


@lowers("max_pool2d_with_indices")
def _max_pool(out: Result, x: Node, sizes: Any, strides: Any, *options: Any) -> list[Node]:
    *each_axis, rounds_up = options
    if rounds_up:
        raise Unsupported("it has ceil_mode")
    seen = _windows(x, out.shape[-2:], sizes, strides or sizes, *each_axis, fill=-math.inf)
    return [reduce("max", seen, [x.ndim, x.ndim + 1])]


@lowers("avg_pool2d")
def _average_pool(out: Result, x: Node, sizes: Any, strides: Any, *options: Any) -> Node:
    margins, rounds_up, counts_padding, divisor = options
    if rounds_up or divisor or not counts_padding:
        raise Unsupported("its windows have divisors of their own")
    seen = _windows(x, out.shape[-2:], sizes, strides or sizes, margins, [1], fill=0)
    return reshape(mean(seen, [x.ndim, x.ndim + 1]), out.shape)


@lowers("scaled_dot_product_attention")
def _attention(out: Result, queries: Node, keys: Node, values: Node, *options: Any) -> Node:
    mask, dropout, is_causal, scale, shares_heads = options
    if dropout:
        raise Unsupported("its dropout is random even in eval() mode")
    if shares_heads:
        keys, values = (_for_heads(x, queries.shape[-3]) for x in (keys, values))
    if scale is None:
        scale = each("reciprocal", each("sqrt", queries.shape[-1], dtype=out.dtype))
    scores = matmul(each("multiply", queries, scale), swap_last(keys))
    if is_causal:
        rows, columns = scores.shape[-2:]
        mask = each("greater_equal", reshape(arange(rows), (rows, 1)), arange(columns), gives=BOOL)
    if mask is not None:
        addend = where(mask, 0, -math.inf, out.dtype) if mask.dtype == BOOL else mask
        scores = each("add", scores, addend)
    return matmul(like(scores, "softmax", scores.ndim - 1, True), values)


def _windows(x: Node, positions: Shape, *each_axis: Any, fill: float) -> Node:
    """Over the last axes. One number may stand for all of them."""
    count = len(positions)
    sizes, strides, margins, dilations = (tuple(given * count)[:count] for given in each_axis)
    x = padded(x, [width for margin in reversed(margins) for width in (margin, margin)], fill)
    shape = (*x.shape[:-count], *positions, *sizes)
    return Node("windows", x, sizes, strides, dilations, shape=shape, dtype=x.dtype)


def _affine(x: Node, scale: Any, shift: Any) -> Node:
    x = x if scale is None else each("multiply", x, scale)
    return x if shift is None else each("add", x, shift)


def _for_channels(values: Node, x: Node) -> Node:
    return reshape(cast(values, x.dtype), (*values.shape, *[1] * (x.ndim - 2)))


def _standardized(x: Node, rows: tuple[Any, ...], width: Any, epsilon: float) -> Node:
    return reshape(like(reshape(x, (*rows, width)), "standardize", float(epsilon)), x.shape)


def _for_heads(x: Node, heads: int) -> Node:
    *batch, own, length, width = x.shape
    spaced = reshape(x, (*batch, own, 1, length, width))
    repeated = expand(spaced, (*batch, own, heads // own, length, width))
    return reshape(repeated, (*batch, heads, length, width))
