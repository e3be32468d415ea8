"""PyTorch's own optimizers, whose `step` gives its tables to our kernel and keeps their state."""

from __future__ import annotations

import collections
import functools
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import optim
from ..arrays.tensors import untraced
from ..optim.settings import FLOAT32_MAX, FLOAT32_TINY
from ..runtime.interrupts import uninterrupted
from ..tables.storage import allocate
from .private import run_first
from .row_gradient import RowGradient
from .step_hooks import after_closure
from .steps import Update, is_ready, parts_of, step_tables
from .stored_weight import READABLE, StoredWeight
from .stored_writes import next_noise

Group = dict[str, Any]


class Translation(NamedTuple):
    """How one of our rules takes an optimizer's step.

    settings: from a parameter group and the step's number, to the rule's, with `lr`.
    slots: the keys of its state. unless: the group's settings that no kernel has.
    """

    rule: type[optim.Optimizer]
    settings: Callable[[Group, int], dict[str, Any]]
    slots: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    takes_dense: bool = True
    takes_sparse: bool = True
    is_for_gpus: bool = True


def _sgd(group: Group, number: int) -> dict[str, Any]:
    return {"lr": float(group["lr"])}


def _adagrad(group: Group, number: int) -> dict[str, Any]:
    return {"lr": float(group["lr"]) / (1 + (number - 1) * group["lr_decay"]), "eps": group["eps"]}


def _sparse_adam(group: Group, number: int) -> dict[str, Any]:
    """It adds `eps` before it corrects the second moment."""
    betas = tuple(map(float, group["betas"]))
    eps = group["eps"] / math.sqrt(1 - betas[1] ** number)
    own = {"lr": float(group["lr"]), "betas": betas, "eps": eps}
    return own | {"weight_decay": 0.0, "lazy": True}


def _adam(group: Group, number: int) -> dict[str, Any]:
    own = {name: float(group[name]) for name in ("lr", "eps", "weight_decay")}
    flags = {"lazy": False, "decoupled_weight_decay": bool(group["decoupled_weight_decay"])}
    return own | flags | {"betas": tuple(map(float, group["betas"]))}


_MOMENTS = "exp_avg", "exp_avg_sq"
_ADAM = Translation(
    optim.Adam, _adam, _MOMENTS, ("amsgrad", "capturable"), takes_sparse=False, is_for_gpus=False
)
# By exact type: a subclass may step in any way.
TRANSLATIONS = {
    torch.optim.SGD: Translation(optim.SGD, _sgd, (), ("momentum", "weight_decay")),
    torch.optim.Adagrad: Translation(optim.Adagrad, _adagrad, ("sum",), ("weight_decay",)),
    torch.optim.SparseAdam: Translation(optim.Adam, _sparse_adam, _MOMENTS, takes_dense=False),
    torch.optim.Adam: _ADAM,
    torch.optim.AdamW: _ADAM,
}
_hooks: weakref.WeakKeyDictionary[Any, _TableSteps] = weakref.WeakKeyDictionary()


def step_tables_of(optimizer: torch.optim.Optimizer, modules: Iterable[Any]) -> None:
    """From now on, for as long as each module `keeps_rows`."""
    if optimizer not in _hooks:
        hooks = _hooks[optimizer] = _TableSteps()
        optimizer.register_step_pre_hook(hooks.before)
        run_first(optimizer, optimizer.register_step_post_hook(hooks.after))
    _hooks[optimizer].modules.update(modules)


class _TableSteps:
    """Steps the tables, and hides their gradients from the rest of the optimizer's step."""

    def __init__(self) -> None:
        self.modules: weakref.WeakSet[Any] = weakref.WeakSet()
        self.hidden: list[tuple[Tensor, Tensor]] = []

    @untraced
    def before(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        """These optimizers call their closure first, and after all other hooks."""
        self.hidden = []
        return after_closure(args, kwargs, functools.partial(self._step, optimizer))

    @untraced
    def after(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        hidden, self.hidden = self.hidden, []
        for weight, grad in hidden:
            weight.grad = grad

    @untraced
    def _step(self, optimizer: Any) -> None:
        way = TRANSLATIONS[type(optimizer)]
        calls: dict[Any, list[Update]] = collections.defaultdict(list)
        modules = [module for module in self.modules if vars(module).get("keeps_rows")]
        # To read a weight that is computed would run its code, which may have state.
        tables = {id(h._parameters.get("weight")) for module in modules for h in module.holders()}
        scale = getattr(optimizer, "grad_scale", None)
        has_overflowed = bool(getattr(optimizer, "found_inf", False))  # PyTorch then skips.
        for group in optimizer.param_groups:
            listed = [weight for weight in group["params"] if id(weight) in tables]
            is_known = not has_overflowed and _has_kernel(way, group)
            repeated = _repeated(listed)  # PyTorch takes a step for each mention.
            ready: dict[Any, list[Any]] = collections.defaultdict(list)
            for weight in listed:
                if (grad := weight.grad) is None:
                    continue
                is_once = id(weight) not in repeated
                is_ours = is_known and is_once and _can_step(way, group, weight, grad)
                if not is_ours or (state := _state(way, optimizer, group, weight)) is None:
                    if type(grad) is RowGradient:
                        weight.grad = grad.as_dense()
                    continue
                if scale is not None:
                    grad.div_(scale.to(grad.device))
                count = int(optimizer.state[weight]["step"]) if state else 0
                ready[count, weight.device].append((weight, parts_of(grad, every_row=True), state))
            for (count, device), alike in ready.items():
                settings = way.settings(group, count + 1)
                rate = settings.pop("lr")
                updates = [Update(weight, parts, state, rate) for weight, parts, state in alike]
                calls[tuple(settings.items()), count, device] += updates
        uninterrupted(self._apply)(way, optimizer, calls)

    def _apply(self, way: Translation, optimizer: Any, calls: dict[Any, list[Update]]) -> None:
        for (settings, count, _), updates in calls.items():
            weights = [update.weight for update in updates]
            if not way.slots:  # It counts no steps, but each needs new noise for rounding.
                halves = [weight.stored for weight in weights if type(weight) is StoredWeight]
                count = max(map(next_noise, halves), default=0)
            step_tables(way.rule, dict(settings), count, updates)
            for weight in weights:
                if way.slots:
                    optimizer.state[weight]["step"] += 1
                self.hidden.append((weight, weight.grad))
                weight.grad = None


def _repeated(weights: list[Tensor]) -> set[int]:
    ids = [*map(id, weights)]
    return set() if len(set(ids)) == len(ids) else {each for each in ids if ids.count(each) > 1}


def _has_kernel(way: Translation, group: Group) -> bool:
    """With an `eps` of 0, PyTorch makes unused rows NaN."""
    if any(map(group.get, (*way.unless, "maximize", "differentiable"))):
        return False
    is_usual = 0 <= group["lr"] < FLOAT32_MAX and group.get("weight_decay", 0) >= 0
    return bool(is_usual and FLOAT32_TINY <= group.get("eps", 1) < 1e30)


def _can_step(way: Translation, group: Group, weight: Tensor, grad: Tensor) -> bool:
    """A kind of gradient that the optimizer refuses is left to it, for its error."""
    if type(weight) not in READABLE or weight.dtype is not torch.float32:
        return False
    if not (weight.is_contiguous() and (way.is_for_gpus or weight.is_cpu)):
        return False
    if type(grad) is RowGradient:
        return way.takes_dense
    is_taken = way.takes_sparse and not group.get("fused") if grad.is_sparse else way.takes_dense
    return is_taken and not grad.requires_grad


def _state(way: Translation, optimizer: Any, group: Group, weight: Tensor) -> list[Tensor] | None:
    """As PyTorch would make it, if there is none yet. None if the kernel cannot update it."""
    if not way.slots:
        return []
    state = optimizer.state[weight]
    if not state:
        device = weight.device if group.get("fused") else "cpu"
        count = torch.zeros((), dtype=torch.float32, device=device)
        state["step"] = count if way.takes_dense else 0
        start = optimizer.defaults.get("initial_accumulator_value", 0)
        state.update({slot: _filled(weight, start) for slot in way.slots})
    tensors = [state[slot] for slot in way.slots]
    return tensors if all(is_ready(tensor, weight) for tensor in tensors) else None


def _filled(weight: Tensor, value: float) -> Tensor:
    """On huge pages, which take no memory until their rows are used."""
    if value or not weight.is_cpu:
        return torch.full_like(weight, value)
    return torch.from_numpy(allocate(tuple(weight.shape), np.float32))
