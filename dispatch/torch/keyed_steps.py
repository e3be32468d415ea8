"""A keyed module's rows between a look-up and a step, and their state in optimizers."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..arrays.tensors import untraced
from ..keyed.directory import Directory, Placement
from ..keyed.index import NONE, Int64s
from ..runtime.interrupts import uninterrupted
from ..runtime.patches import writing
from .fused_steps import rule_of
from .step_hooks import before_update

# Past so many, the rows of backward passes are merged, which bounds their memory by the table's.
MOST_PASSES = 64
# Without momentum and decay, these change only the rows that have a gradient.
LAZY_OPTIMIZERS = (torch.optim.SGD, torch.optim.Adagrad, torch.optim.SparseAdam)
# The settings that a row's state starts from, where that is not 0.
STARTS = {"sum": "initial_accumulator_value", "step_size": "lr"}

_trainings: weakref.WeakSet[Training] = weakref.WeakSet()


class _LookUp:
    """It lives as long as its graph."""

    def __init__(self, rows: Int64s) -> None:
        self.rows = rows


class Training:
    """One module's. `stepped` is the version whose ids the last optimizer to step had seen."""

    def __init__(self, module: Any, stepped: int) -> None:
        self._module, self.stepped = weakref.proxy(module), stepped
        self._directory: Directory = module.directory
        self._rule_saw = self._directory.version
        self._saw: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._before_backward: weakref.WeakSet[_LookUp] = weakref.WeakSet()
        self._before_step: list[Int64s] = []
        self._directory.pending_rows = self._pending_rows
        _trainings.add(self)
        _hook_optimizers()

    @property
    def weight(self) -> Tensor | None:
        """None once the module has gone, or has loaded other ids."""
        try:
            return self._module.weight if self._module._training is self else None
        except ReferenceError:
            return None

    def await_gradient(self, pooled: Tensor, rows: Int64s) -> None:
        look_up = _LookUp(rows)

        def arrive(grad: Tensor) -> None:
            self._before_backward.discard(look_up)
            self._before_step.append(look_up.rows)
            if len(self._before_step) > MOST_PASSES:
                self._before_step = [np.unique(np.concatenate(self._before_step))]

        self._before_backward.add(look_up)
        pooled.register_hook(arrive)

    def commit(self, placement: Placement, *, writes_all: bool = False) -> None:
        self.refresh_rule()
        self._directory.commit(placement, writes_all=writes_all)
        self._restart_rule(placement.new_rows)

    def refresh_rule(self) -> None:
        """For the ids that came by the module's `table`."""
        if self._rule_saw != self._directory.version:
            self._restart_rule(self._born_after(self._rule_saw))

    def refresh(self, optimizer: Any, group: dict[str, Any]) -> None:
        """Give the rows that have changed owner since its last step fresh state."""
        weight = self._module.weight
        if not rule_of(self._module) and (state := optimizer.state.get(weight)):
            rows = self._born_after(self._saw.get(optimizer, self.stepped))
            _restart(state, group, len(weight), torch.from_numpy(rows))
        self._saw[optimizer] = self.stepped = self._directory.version

    def note_step(self, optimizer: Any, group: dict[str, Any]) -> None:
        """So that `changes` has the rows that it wrote."""
        if fused := rule_of(self._module):
            is_lazy = fused.param_groups[0].get("lazy", True)
        else:
            moves_all = group.get("momentum") or group.get("weight_decay")
            is_lazy = type(optimizer) in LAZY_OPTIMIZERS and not moves_all
        rows, self._before_step = np.concatenate([NONE, *self._before_step]), []
        # One whose gradient was cleared may have been removed since.
        rows = rows[self._directory.written[rows] > 0]
        with writing([self._directory.lock]):
            uninterrupted(self.commit)(Placement(rows), writes_all=not is_lazy)

    def _pending_rows(self) -> Int64s:
        if (weight := self.weight) is None or weight.grad is None:
            self._before_step = []
        waiting = (look_up.rows for look_up in self._before_backward)
        return np.concatenate([NONE, *self._before_step, *waiting])

    def _born_after(self, version: int) -> Int64s:
        return np.flatnonzero(self._directory.born[: self._directory.top] > version)

    def _restart_rule(self, rows: Int64s) -> None:
        if len(rows) and (fused := rule_of(self._module)):
            start = fused.param_groups[0].get("initial_accumulator_value", 0)
            for held in fused.state_of(0).values():
                held.index_fill_(0, torch.from_numpy(rows), start)
        self._rule_saw = self._directory.version


def _restart(state: dict[str, Any], group: dict[str, Any], height: int, rows: Tensor) -> None:
    for name, held in state.items():
        if not isinstance(held, Tensor) or held.shape[:1] != (height,):
            continue
        if held.is_sparse:
            state[name] = held = held.coalesce()
            held.values()[torch.isin(held.indices()[0], rows)] = 0
        else:
            held.index_fill_(0, rows, group.get(STARTS.get(name, ""), 0))


def _held_by(optimizer: Any) -> Iterator[tuple[Training, dict[str, Any]]]:
    by_weight = {id(training.weight): training for training in _trainings}
    for group in optimizer.param_groups if by_weight else ():
        for held in by_weight.keys() & map(id, group["params"]):
            yield by_weight[held], group


@untraced
def _before_step(optimizer: Any, args: Any, kwargs: Any) -> Any:
    def refresh() -> None:
        for training, group in held:
            training.refresh(optimizer, group)

    held = list(_held_by(optimizer))
    return before_update(args, kwargs, refresh) if held else None


@untraced
def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    for training, group in _held_by(optimizer):
        training.note_step(optimizer, group)


@functools.cache
def _hook_optimizers() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
