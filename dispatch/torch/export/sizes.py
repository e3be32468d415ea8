"""Sizes, which are numbers or sympy expressions, and the steps that compute them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import sympy
import torch

Shape = tuple[Any, ...]
# PyTorch writes an open end as a number above this.
NO_LIMIT = 2**62
# By the name of sympy's or PyTorch's class.
ARITHMETIC = {
    "add": ("Add", "Or"),
    "mul": ("Mul", "And"),
    "floordiv": ("FloorDiv", "CleanDiv"),
    "truediv": ("IntTrueDiv", "FloatTrueDiv"),
    "mod": ("Mod", "PythonMod"),
    "eq": ("Equality",),
    "lt": ("StrictLessThan",),
    "max": ("Max",),
    "min": ("Min",),
    "pow": ("FloatPow",),
}
KIND_OF = {name: f"size_{kind}" for kind, names in ARITHMETIC.items() for name in names}


def as_size(value: Any) -> Any:
    """A Python number if it is known."""
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        value = value.node.expr
    if not isinstance(value, sympy.Basic) or value.free_symbols:
        return value
    if isinstance(value, sympy.logic.boolalg.Boolean):
        return bool(value)
    return int(value) if value.is_Integer else float(value)


def is_static(*sizes: Any) -> bool:
    return all(type(size) is int for size in sizes)


def product(sizes: Iterable[Any]) -> Any:
    return as_size(math.prod(sizes))


def as_steps(size: Any, known: Mapping[Any, Any], step: Callable[..., Any]) -> Any:
    """`step(kind, *args)` makes a step, and `known` has those for symbols."""
    size = as_size(size)
    if not isinstance(size, sympy.Basic):
        return size
    if size in known:
        return known[size]
    name, args = type(size).__name__, [as_steps(arg, known, step) for arg in size.args]

    def negated(truth: Any) -> Any:
        return step("size_eq", truth, False)

    match name, *args:
        case _ if name in KIND_OF:
            return functools.reduce(functools.partial(step, KIND_OF[name]), args)
        case "Pow" | "PowByNatural", base, int(power) if power > 0:
            return functools.reduce(functools.partial(step, "size_mul"), [base] * power)
        case "Pow", base, power:
            return step("size_pow", base, power)
        case "OpaqueUnaryFn_sqrt", x:
            return step("size_pow", x, 0.5)
        case "ToFloat", x:
            return step("size_mul", x, 1.0)
        case "FloorToInt" | "floor", x:
            return step("size_floor", x)
        case "CeilToInt" | "ceiling", x:
            return step("size_mul", step("size_floor", step("size_mul", x, -1)), -1)
        case "Not", x:
            return negated(x)
        case "Unequality", a, b:
            return negated(step("size_eq", a, b))
        case "StrictGreaterThan", a, b:
            return step("size_lt", b, a)
        case "LessThan", a, b:
            return negated(step("size_lt", b, a))
        case "GreaterThan", a, b:
            return negated(step("size_lt", a, b))
    raise NotImplementedError(f"a program cannot compute the size {size}")
