"""Stepping a split module's tables in the backward pass that gives their gradient."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import optim
from ...runtime.interrupts import uninterrupted
from ..calls import call
from ..memory import remembered, unowned
from ..private import after_backward, backward_pass
from ..scaling import is_scaling
from ..steps import is_ready
from .enums import EmbOptimType, WeightDecayMode
from .flat_tables import Block, group_in, views_of
from .refusals import refuse

RULES: dict[EmbOptimType, type[optim.Optimizer]] = {
    EmbOptimType.EXACT_SGD: optim.SGD,
    EmbOptimType.EXACT_ADAGRAD: optim.Adagrad,
    EmbOptimType.EXACT_ROWWISE_ADAGRAD: optim.RowwiseAdagrad,
    EmbOptimType.ADAM: optim.Adam,
}


def settings_for(kind: type[optim.Optimizer], given: SimpleNamespace) -> dict[str, Any]:
    """A rule's arguments, from FBGEMM's. FBGEMM drops a decay that its optimizer has no use for."""
    settings = {"lr": given.learning_rate}
    if kind is not optim.SGD:
        settings["eps"] = given.eps
    mode = WeightDecayMode(given.weight_decay_mode)
    if kind is optim.Adam and mode in (WeightDecayMode.NONE, WeightDecayMode.DECOUPLE):
        settings |= {"betas": (given.beta1, given.beta2), "weight_decay": given.weight_decay}
    elif kind is optim.RowwiseAdagrad and mode is WeightDecayMode.L2:
        settings["weight_decay"] = given.weight_decay
    elif given.weight_decay or mode > WeightDecayMode.DECOUPLE:
        refuse(
            f"weight_decay for {kind.__name__} under WeightDecayMode.{mode.name}; row-wise Adagrad"
            " takes it under L2, and Adam under NONE or DECOUPLE"
        )
    return settings


class Step(NamedTuple):
    """All that a step needs but its batch. As in FBGEMM, its settings are those of the look-up."""

    kind: type[optim.Optimizer]
    settings: dict[str, Any]
    max_gradient: float | None
    description: str
    flats: Sequence[Tensor]  # The tables, and then each kind of state.
    state_blocks: Sequence[Block]
    taken: Tensor

    def group_and_rule(self) -> tuple[Any, Any]:
        found: tuple[Any, Any] = remembered(self.flats, (self.kind, self.description), self._made)
        return found

    def _made(self, flats: Sequence[Tensor], _: Any) -> tuple[Any, Any]:
        if not all(is_ready(state, flats[0]) for state in flats[1:]):
            raise TypeError("the optimizer's state must stay float32, on the tables' device")
        rule = self.kind(**self.settings)
        states = [map(unowned, views_of(state, self.state_blocks)) for state in flats[1:]]
        rule.state = tuple(zip(*states, strict=True))
        return group_in(flats[:1], self.description), rule

    def learn(self, bags: Sequence[Tensor], grad: Tensor, options: dict[str, Any]) -> None:
        if is_scaling():
            refuse(
                "a GradScaler for tables that step during backward, where FBGEMM would apply the"
                " scaled gradient; train in bfloat16 or float32, which need none"
            )
        take = functools.partial(self._take, bags, grad, options)
        if grad.is_cuda:
            take = functools.partial(_on_stream, torch.cuda.current_stream(grad.device), take)
        _after_this_pass(take)

    def _take(self, bags: Sequence[Tensor], grad: Tensor, options: dict[str, Any]) -> None:
        group, rule = self.group_and_rule()
        for name, value in self.settings.items():
            setattr(rule, name, value)
        rule.step = int(self.taken)
        call("table_batched_update", self.flats[0], (group, *bags, grad, rule), options)
        self.taken.add_(1)
        torch.autograd.graph.increment_version(self.flats)


class Pending:
    """The steps of one backward pass. They wait for its end, so that all are taken or none."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], None]] = []

    @uninterrupted
    def take(self) -> None:
        for step in self.steps:
            step()


# The pass itself holds each, and drops it if it fails.
_pending: weakref.WeakValueDictionary[int, Pending] = weakref.WeakValueDictionary()


def _after_this_pass(step: Callable[[], None]) -> None:
    fresh = Pending()
    if (pending := _pending.setdefault(backward_pass(), fresh)) is fresh:
        after_backward(pending.take)
    pending.steps.append(step)


def _on_stream(stream: Any, step: Callable[[], None]) -> None:
    """The look-up's stream made the gradient, and the caller's may read the tables next."""
    with torch.cuda.stream(stream):
        step()
    torch.cuda.current_stream(stream.device).wait_stream(stream)
