"""A rule's step, which the first optimizer to step that holds its tables takes."""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..arrays.tensors import untraced
from ..runtime.interrupts import uninterrupted
from .calls import HALVES
from .fused import FusedOptimizer
from .private import add_to_each
from .row_gradient import values_of
from .scaling import watch_scalers
from .step_hooks import before_update
from .steps import Update, is_ready, parts_of, step_tables
from .stored_weight import READABLE, stored_in
from .watches import Watch

_modules: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()  # In their order.
_stepping = threading.RLock()


class Held(NamedTuple):
    """One of a rule's tables."""

    fused: FusedOptimizer
    position: int
    weight: Tensor

    @property
    def watch(self) -> Watch:
        return self.fused.watches[self.position]


def rule_of(module: Any) -> FusedOptimizer | None:
    fused = module._modules.get("optimizer")
    return fused if isinstance(fused, FusedOptimizer) else None


def enroll(module: Any) -> None:
    """Let optimizers find the tables of a module that has a rule."""
    _hook_optimizers()
    _modules[module] = None
    follow(module)


def follow(module: Any) -> None:
    for watch, weight in zip(module.optimizer.watches, module.weights(), strict=True):
        watch.follow(module, weight)


def tables_in(modules: Iterable[Any]) -> list[Held]:
    """Those of the modules that have a rule, each once."""
    found: dict[FusedOptimizer, list[Tensor]] = {}
    for module in modules:
        if (fused := rule_of(module)) is not None:
            weights = module.weights()
            if found.setdefault(fused, weights)[0] is not weights[0]:
                raise RuntimeError("modules that share a fused optimizer no longer share a table")
    return [Held(fused, *each) for fused, weights in found.items() for each in enumerate(weights)]


@untraced
def take_steps(optimizer: Any, tables: list[Held]) -> None:
    """Step those that have a gradient, and set that to None. `optimizer` is the one that steps."""
    with _stepping:
        tables = [table for table in tables if table.weight.grad is not None]
        for table in tables:
            if type(table.weight) not in READABLE:
                raise RuntimeError(
                    f"a rule from dispatch.optim cannot step a {type(table.weight).__name__}, such"
                    " as FSDP puts in a table's place; convert the model with PyTorch's optimizer"
                )
        if tables:
            uninterrupted(_take)(tables, _unscale(optimizer, tables))


def _calls(tables: list[Held], grads: list[Tensor]) -> dict[Any, list[Update]]:
    calls, known = collections.defaultdict(list), {}
    for (fused, position, weight), grad in zip(tables, grads, strict=True):
        if fused not in known:
            known[fused] = *fused.settings_in(fused.param_groups), int(fused.step)
        (rates, settings, count), state = known[fused], fused.state_of(position)
        for slot, tensor in state.items():
            if not is_ready(tensor, weight):
                raise ValueError(
                    f"the optimizer's state {slot} must be contiguous float32 on {weight.device},"
                    f" but it is {tensor.dtype} on {tensor.device} with strides {tensor.stride()}"
                )
        # The noise that rounds a table depends on its place in a call, which other modules must
        # not change.
        alone = fused if stored_in(weight).dtype in HALVES or fused.table_count > 1 else None
        parts = parts_of(grad, every_row=False)
        update = Update(weight, parts, list(state.values()), rates[position])
        calls[fused.kind, settings, count, weight.device, alone].append(update)
    return calls


def _take(tables: list[Held], are_sound: bool) -> None:
    """The gradients go first, so that what another thread adds meanwhile awaits the next step."""
    grads = [table.weight.grad for table in tables]
    for table in tables:
        table.weight.grad = None
    if are_sound:
        try:
            for (kind, settings, count, *_), updates in _calls(tables, grads).items():
                step_tables(kind, dict(settings), count, updates)
        except Exception:
            for table, grad in zip(tables, grads, strict=True):
                table.weight.grad = grad
            raise
        add_to_each([fused.step for fused in dict.fromkeys(table.fused for table in tables)], 1)
    for table in tables:
        table.watch.taken()


def _unscale(optimizer: Any, tables: list[Held]) -> bool:
    """Do for the gradients what a scaler leaves to its optimizer. False if they overflowed."""
    if getattr(optimizer, "found_inf", False):
        return False
    scale = getattr(optimizer, "grad_scale", None)
    if scale is None and any(table.watch.scaling == "scaled" for table in tables):
        raise RuntimeError(
            "the tables' gradients are scaled by a GradScaler; call `scaler.step(fused)` in place"
            " of `fused.step()`"
        )
    # The optimizer for which they were unscaled may have been skipped.
    unscaled = (table.weight.grad for table in tables if table.watch.scaling == "unscaled")
    if not all(values_of(grad).isfinite().all() for grad in unscaled):
        return False
    for table in tables:
        if scale is not None and table.watch.scaling != "unscaled":
            table.weight.grad.div_(scale.to(table.weight.device))
            table.watch.scaling = "unscaled"
    return True


def _held_by(optimizer: Any) -> list[Held]:
    if not _modules:
        return []
    held = {id(each) for group in optimizer.param_groups for each in group["params"]}
    modules = [
        m for m in list(_modules) if rule_of(m) and not held.isdisjoint(map(id, m.weights()))
    ]
    for module in modules:
        follow(module)  # A compiled look-up does not.
    return [table for table in tables_in(modules) if id(table.weight) in held]


@untraced
def _before_step(optimizer: Any, args: Any, kwargs: Any) -> Any:
    Watch.optimizer_steps += 1
    if hasattr(optimizer, "steps_its_tables") or not (tables := _held_by(optimizer)):
        return None
    return before_update(args, kwargs, functools.partial(take_steps, optimizer, tables))


@contextlib.contextmanager
def _unscaling(optimizer: Any) -> Iterator[None]:
    """Two optimizers may hold a table, whose gradient must be unscaled only once."""
    tables = [table for table in _held_by(optimizer) if table.weight.grad is not None]
    hidden = [(t.weight, t.weight.grad) for t in tables if t.watch.scaling == "unscaled"]
    for weight, _ in hidden:
        weight.grad = None
    try:
        yield
    finally:
        for weight, grad in hidden:
            weight.grad = grad
    for table in tables:
        table.watch.scaling = "unscaled"


@functools.cache
def hook_scalers() -> None:
    watch_scalers(_unscaling)


@functools.cache
def _hook_optimizers() -> None:
    register_optimizer_step_pre_hook(_before_step)
    hook_scalers()
