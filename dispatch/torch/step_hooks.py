"""Acting inside an optimizer's step, once its gradients are there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _closure_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Of the arguments that a step's hook gets, which start with the optimizer."""
    return args[1] if len(args) > 1 else kwargs.get("closure")


def after_closure(
    args: tuple[Any, ...], kwargs: dict[str, Any], action: Callable[[], None]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same arguments, with a closure that ends in `action`."""
    closure = _closure_in(args, kwargs)

    def extended() -> Any:
        loss = None if closure is None else closure()
        action()
        return loss

    if len(args) > 1:
        return (args[0], extended, *args[2:]), kwargs
    return args, kwargs | {"closure": extended}


def before_update(args: tuple[Any, ...], kwargs: dict[str, Any], action: Callable[[], None]) -> Any:
    """For a hook on any optimizer, which may take no closure: without one, it acts at once."""
    if callable(_closure_in(args, kwargs)):
        return after_closure(args, kwargs, action)
    return action()
