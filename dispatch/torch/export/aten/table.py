"""The table of lowerings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..graph import Graph
from ..sizes import Shape

F = TypeVar("F", bound=Callable[..., Any])
# By an op's name, with or without its overload. Each takes a Result, and then all of the op's
# arguments in the order of its schema.
LOWERINGS: dict[str, Callable[..., Any]] = {}
# PyTorch would take these apart, and they are faster whole.
KEPT_WHOLE = ("linear", "matmul", "scaled_dot_product_attention", "silu", "linalg_vector_norm")


class Result(NamedTuple):
    """An op's result, or its first. It is computed in `dtype`, and `stored` is its own type."""

    shape: Shape
    dtype: Any
    stored: Any
    graph: Graph


class Unsupported(Exception):
    """A use of an op that has no steps. The message says which."""


def lowers(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register
