"""Autograd for the two trained modules: one kernel call serves all of a module's tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ... import optim
from ..calls import call
from ..gradients import Call, for_weights
from ..layouts import parsed
from ..memory import remembered
from ..private import quick_apply
from .flat_tables import described, group_in, views_of


class Learner(Protocol):
    """What becomes of the gradient of a look-up's tables."""

    @property
    def max_gradient(self) -> float | None: ...

    def learn(self, bags: Sequence[Tensor], grad: Tensor, options: dict[str, Any]) -> Tensor | None:
        """Given as for `table_batched_update`. The result is the anchor's gradient."""


class DenseGradient(NamedTuple):
    """An SGD step from zeros, at a rate of 1, leaves the gradient's negative."""

    tables: Tensor
    description: str
    max_gradient: None = None

    def learn(self, bags: Sequence[Tensor], grad: Tensor, options: dict[str, Any]) -> Tensor:
        # Making a group takes longer than a step, so each set of sums is used again.
        spares = remembered([self.tables], (DenseGradient, self.description), lambda *_: [])
        try:
            sums, group, rule = spares.pop()
        except IndexError:
            sums = torch.empty_like(self.tables, dtype=torch.float32)
            group, rule = group_in([sums], self.description), optim.SGD(1)
        call("table_batched_update", sums.zero_(), (group, *bags, grad, rule), options)
        gradient = sums.neg().to(self.tables.dtype)
        if sums.is_cpu:  # On a GPU, the next look-up may be on another stream.
            spares.append((sums, group, rule))
        return gradient


class LookUp(torch.autograd.Function):
    """Gives a finished result its place in the graph. The tables learn if `anchor` would."""

    @staticmethod
    def forward(ctx: Any, given: tuple[Any, ...], anchor: Tensor, weights: Any) -> Tensor:
        result, ctx.learner, ctx.tables, ctx.description, ids, offsets = given
        # The weights' gradient reads the tables, so autograd must notice if a dense one changes.
        ctx.save_for_backward(ids, offsets, weights, anchor if ctx.needs_input_grad[2] else None)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        description, (ids, offsets, weights, _) = described(ctx.description), ctx.saved_tensors
        layout, grad = parsed(description.layout), grad.float().contiguous()
        of_anchor, of_weights = None, None
        if (limit := ctx.learner.max_gradient) is not None:
            grad = grad.clamp(-limit, limit)
        if ctx.needs_input_grad[2]:
            look_up = Call(description.layout, len(layout.features))
            tables = views_of(ctx.tables, description.tables)
            of_weights = for_weights(look_up, grad, ids, offsets, tables)
        if ctx.needs_input_grad[1] and not grad.is_meta:
            # The look-up has given any warning.
            bounds = "raise" if description.bounds == "raise" else "skip"
            options: dict[str, Any] = {"mode": layout.mode, "bounds": bounds}
            if weights is not None:
                options["per_sample_weights"] = weights.detach().float().contiguous()
            of_anchor = ctx.learner.learn((ids.contiguous(), offsets.contiguous()), grad, options)
        return None, of_anchor, of_weights


with_backward = quick_apply(LookUp)
