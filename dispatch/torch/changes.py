"""What a handler makes of a module, before anything has changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from .layouts import FLOATS


class Stays(Exception):
    """Says why a module cannot be converted faithfully."""


class Change(NamedTuple):
    """How to convert one module.

    holders: the modules whose `weight` is one of its tables, which `layout` says how to read.
    apply: makes it one of ours, and cannot fail. Without it, the module keeps its code, for the
        reason `why`, and only its tables can change.
    """

    holders: list[Any]
    apply: Callable[[], None] | None
    layout: str = FLOATS
    tensors: list[Tensor] | None = None  # Those of `layout`, if they are not just the weights.
    why: str = ""

    @property
    def weights(self) -> list[Tensor]:
        return [holder.weight for holder in self.holders]


class Handler(NamedTuple):
    """`plan` takes a module that `matches`, and may raise `Stays`."""

    matches: Callable[[nn.Module], bool]
    plan: Callable[[Any], Change]
    has_plain_children: bool = True  # Whether those are worth converting if the module stays.


def own_code(module: nn.Module, *kinds: type) -> str:
    """Why a module may work differently from these classes, or nothing."""
    if type(module) not in kinds:
        return f"{type(module).__name__} is a subclass, which may work differently"
    return "its forward was replaced" if "forward" in vars(module) else ""
