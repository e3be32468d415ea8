"""Ops on each element. Operands are cast first, since NumPy promotes types by other rules."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import sympy
import torch

from ..building import BOOL, INT64, cast, each, expand, reduce, where
from ..graph import Node
from .table import LOWERINGS, Result, lowers

SAME_NAME = (
    "bitwise_and", "bitwise_or", "bitwise_xor", "cos", "cosh", "erf", "exp", "expm1", "log",
    "log10", "log1p", "log2", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum",
    "minimum", "reciprocal", "relu", "sigmoid", "sign", "silu", "sin", "sinh", "sqrt", "tan",
    "tanh",
)  # fmt: skip
RENAMED = {
    "abs": "absolute",
    "bitwise_not": "invert",
    "mul": "multiply",
    "neg": "negative",
    "atan2": "arctan2",
    "__lshift__": "left_shift",
    "__rshift__": "right_shift",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "isnan": "isnan",
    "isinf": "isinf",
}
ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round.default": "rint"}
# Powers for which NumPy has a faster step.
POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal"}


def _plain(kind: str, out: Result, *operands: Any) -> Node:
    return each(kind, *operands, dtype=out.dtype)


def _compared(kind: str, out: Result, *operands: Any) -> Node:
    return each(kind, *operands, dtype=_common_type(operands[0], operands[-1]), gives=BOOL)


def _common_type(a: Any, b: Any) -> Any:
    return torch.empty(0, dtype=torch.result_type(_sample(a), _sample(b))).numpy().dtype


def _sample(x: Any) -> Any:
    if isinstance(x, sympy.Basic):
        return 1 if x.is_integer else 1.0
    return torch.from_numpy(np.zeros([1][: x.ndim], x.dtype)) if isinstance(x, Node) else x


def _rounded(kind: str, out: Result, x: Node) -> Node:
    return each(kind, x) if out.dtype.kind == "f" else x


def _sum(kind: str, out: Result, a: Any, b: Any, alpha: Any) -> Node:
    b = b if alpha == 1 else each("multiply", b, alpha, dtype=out.dtype)
    return each(kind, a, b, dtype=out.dtype)


def _divided(kind: str, out: Result, a: Any, b: Any) -> Node:
    """NumPy would divide an integer by 0 without a word."""
    b = cast(b, out.dtype)
    if out.dtype.kind != "f" and not (b.is_constant and b.value.all()):
        is_zero = reduce("any", each("equal", b, 0, gives=BOOL), range(b.ndim))
        out.graph.check(each("logical_not", is_zero), "the model divides an integer by 0")
    return each(kind, a, b, dtype=out.dtype)


for function, kinds in (
    (_plain, dict(zip(SAME_NAME, SAME_NAME, strict=True)) | RENAMED),
    (_compared, COMPARISONS),
    (_rounded, ROUNDINGS),
    (_sum, {"add": "add", "sub": "subtract"}),
    (_divided, {name: name for name in ("floor_divide", "fmod", "remainder")}),
):
    LOWERINGS.update({name: functools.partial(function, kind) for name, kind in kinds.items()})


@lowers("div")
def _div(out: Result, a: Any, b: Any, rounding: str | None = None) -> Node:
    if rounding == "floor":
        return _divided("floor_divide", out, a, b)
    if out.dtype.kind != "f":
        whole = each("subtract", a, _divided("fmod", out, a, b), dtype=out.dtype)
        return each("floor_divide", whole, b)
    quotient = each("divide", a, b, dtype=out.dtype)
    return each("trunc", quotient) if rounding else quotient


@lowers("pow")
def power(out: Result, base: Any, exponent: Any) -> Node:
    if isinstance(exponent, int | float) and exponent in POWERS:
        return each(POWERS[exponent], base, dtype=out.dtype)
    if isinstance(exponent, int | float) and exponent == 3:
        return each("multiply", each("square", base, dtype=out.dtype), base)
    return each("power", base, exponent, dtype=out.dtype)


@lowers("rsqrt")
def _rsqrt(out: Result, x: Node) -> Node:
    return each("reciprocal", each("sqrt", x, dtype=out.dtype))


@lowers("clamp", "hardtanh")
def _clamp(out: Result, x: Node, low: Any, high: Any) -> Node:
    for kind, limit in (("maximum", low), ("minimum", high)):
        x = x if limit is None else each(kind, x, limit, dtype=out.dtype)
    return x


@lowers("bucketize.Tensor")
def _bucketize(out: Result, x: Node, edges: Node, _: bool, is_right: bool) -> Node:
    args = (cast(values, _common_type(x, edges)) for values in (edges, x))
    side = "right" if is_right else "left"
    return cast(Node("bucketize", *args, side, shape=x.shape, dtype=INT64), out.dtype)


@lowers("where.self")
def _where(out: Result, condition: Node, yes: Node, no: Node) -> Node:
    return where(condition, yes, no, out.dtype)


@lowers("leaky_relu")
def _leaky_relu(out: Result, x: Node, slope: float) -> Node:
    return where(each("greater", x, 0, gives=BOOL), x, each("multiply", x, slope), out.dtype)


@lowers("elu")
def _elu(out: Result, x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    below = each("multiply", each("expm1", each("multiply", x, input_scale)), alpha)
    return each("multiply", where(each("greater", x, 0, gives=BOOL), x, below, out.dtype), scale)


@lowers("gelu")
def _gelu(out: Result, x: Node, approximation: str) -> Node:
    if approximation == "none":
        return each("gelu", x)
    slope = math.sqrt(8 / math.pi)
    inner = each("add", each("multiply", each("square", x), 0.044715 * slope), slope)
    return each("multiply", x, each("sigmoid", each("multiply", x, inner)))


@lowers("_to_copy")
def _to_copy(out: Result, x: Node, *_: Any) -> Node:
    """A cast to 16 bits rounds, although the steps after it work in 32."""
    return cast(cast(x, out.stored), out.dtype)


@lowers("copy", "fill", "full", "full_like")
def _filled(out: Result, _: Any, value: Any, *rest: Any) -> Node:
    return expand(cast(cast(value, out.stored), out.dtype), out.shape)


@lowers("scalar_tensor")
def _scalar(out: Result, value: Any, *_: Any) -> Node:
    return _filled(out, None, value)


@lowers("empty", "empty_strided", "empty_permuted")
def _empty(out: Result, *_: Any) -> Node:
    return _filled(out, None, 0)


@lowers("_local_scalar_dense")
def _item(out: Result, x: Node) -> Node:
    return Node("item", x)


@lowers("_assert_scalar", "_assert_async")
def _assert(out: Result, holds: Any, message: str = "") -> None:
    out.graph.check(holds, f"an assertion of the model fails: {message}")


@lowers("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
def _ignored(*_: Any) -> None:
    """Inputs fix all types, and each range comes with an assertion of its own."""
