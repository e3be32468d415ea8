"""How a function becomes an op. It gets every argument, by position, with the schema's defaults.

An op with a gradient is `composite`: PyTorch differentiates and traces the steps inside it. Those
that read values or call a kernel are each a `step`. An op without a gradient is `opaque`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from ....arrays.tensors import untraced
from ...calls import is_traced, registered
from ...private import argument_defaults, quick_apply

Function = TypeVar("Function", bound=Callable[..., Any])

_library = torch.library.Library("fbgemm", "FRAGMENT")


def composite(schema: str) -> Callable[[Function], Function]:
    return lambda function: _define(schema, function, None)


def opaque(schema: str, shapes: Callable[..., Any]) -> Callable[[Function], Function]:
    return lambda function: _define(schema, function, shapes)


def _define(schema: str, function: Function, shapes: Callable[..., Any] | None) -> Function:
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    op = getattr(torch.ops.fbgemm, name).default
    defaults = tuple(argument_defaults(op).values())

    def completed(inner: Callable[..., Any]) -> Callable[..., Any]:
        # The dispatcher leaves out the last arguments if they have their defaults.
        return lambda *args: inner(*args, *defaults[len(args) :])

    key = "CompositeImplicitAutograd" if shapes is None else "CompositeExplicitAutograd"
    _library.impl(name, untraced(completed(function)), key)
    if shapes is not None:
        torch.library.register_fake(op, completed(shapes), lib=_library)
    return function


def step(shapes: Callable[..., Any]) -> Callable[[Function], Function]:
    """A plain call on real tensors, and an op of ours for tracers and on the meta device."""

    def decorate(function: Function) -> Function:
        op = registered(function, shapes, f"fbgemm_{function.__name__.lstrip('_')}", waits=True)

        def run(first: Any, *others: Any) -> Any:
            tensor = first[0] if type(first) is list else first
            return (op if is_traced(tensor) else function)(first, *others)

        return cast(Function, run)

    return decorate


def linear(forward: Callable[..., Tensor], transposed: Callable[..., Tensor]) -> Any:
    """`forward(x, *others)` with the gradient `transposed(gradient, x.shape, *others)`."""

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Tensor, *others: Any) -> Tensor:
            context.save_for_backward(*(each for each in others if isinstance(each, Tensor)))
            context.plain = [... if isinstance(each, Tensor) else each for each in others]
            context.shape = x.shape
            return forward(x, *others)

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
            if gradient.requires_grad and torch.is_grad_enabled():
                raise NotImplementedError("this FBGEMM op has no second derivative")
            saved = iter(context.saved_tensors)
            others = [next(saved) if each is ... else each for each in context.plain]
            return transposed(gradient, context.shape, *others), *[None] * len(others)

    apply = quick_apply(Linear)
    return lambda x, *others: (apply if x.requires_grad else forward)(x, *others)


def resizable(tensor: Tensor) -> Tensor:
    """A kernel's result in PyTorch's own memory, since TorchRec frees a batch by resizing it."""
    return tensor.clone() if tensor.is_cpu else tensor


def unknown_size() -> Any:
    """For a shape function, a size that depends on values."""
    return torch.library.get_ctx().new_dynamic_size()
