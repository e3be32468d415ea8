"""`fused_optimizer`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .fused import FusedOptimizer
from .fused_steps import Held, follow, rule_of, take_steps
from .private import load_hooks


def fused_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    """A `torch.optim.Optimizer` over the tables that have a rule from `dispatch.optim`.

    Its `step` applies the rules, and sets the tables' `.grad` to None. It has one group of
    parameters to a module, or to a table where they have their own rates.
    """
    modules = {fused: module for module in model.modules() if (fused := rule_of(module))}
    if not modules:
        raise ValueError(
            "the model has no fused optimizer; give convert an `optimizer` from dispatch.optim"
        )
    return FusedOptimizers(modules)


class FusedOptimizers(torch.optim.Optimizer):
    """Its groups are the modules' own dicts, and its state their buffers."""

    steps_its_tables = True
    _step_supports_amp_scaling = True  # Or `GradScaler.step` would insist on finding a gradient.

    def __init__(self, modules: dict[FusedOptimizer, Any]) -> None:
        self._owners = modules
        for fused in modules:
            fused.has_handle = True
        self._tables()
        groups = self._own_groups()
        shared = [name for name in next(iter(modules)).names if all(name in g for g in groups)]
        super().__init__(groups, {name: groups[0][name] for name in shared})
        self._show_state()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if not any(param_group is group for group in self._own_groups()):
            raise TypeError("a fused optimizer steps only its tables; give others their own")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        take_steps(self, self._tables())
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for table in self._tables():
            if not table.fused.is_trusted:
                table.fused.is_trusted = True
        super().zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        self._show_state()
        return dict(super().state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """PyTorch's own would replace the groups, and round the state to each table's type."""
        (before, after), state_dict = load_hooks(self), dict(state_dict)
        for hook in before:
            state_dict = hook(self, state_dict) or state_dict
        saved, tables = state_dict["param_groups"], self._tables()
        if len(saved) < len(self.param_groups):
            tables = [table for table in tables if not table.fused.was_frozen]
        owners = dict.fromkeys(table.fused for table in tables)
        groups = [group for fused in owners for group in fused.param_groups]
        sizes = [[len(group["params"]) for group in each] for each in (saved, groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"the saved groups have {sizes[0]} tables, but these have {sizes[1]}")
        copies = list(_fitting_states(state_dict, tables))
        updated = (ours | theirs for ours, theirs in zip(groups, saved, strict=True))
        for fused in owners:
            fused.settings_in([next(updated) for _ in fused.param_groups])

        for ours, theirs in zip(groups, saved, strict=True):
            ours.update(theirs, params=ours["params"])
        for own, given in copies:
            own.copy_(given)
        for hook in after:
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_owners": self._owners}

    def _own_groups(self) -> list[dict[str, Any]]:
        return [group for fused in self._owners for group in fused.param_groups]

    def _tables(self) -> list[Held]:
        """As the modules have them now, which is what the groups then list."""
        tables: list[Held] = []
        for fused, owner in self._owners.items():
            if isinstance(owner, list):  # A pickle of release 0.1 has only the weights.
                weights = owner
            elif rule_of(owner) is fused:
                weights = owner.weights()
                follow(owner)
            else:
                raise RuntimeError(
                    "the model has been converted again or restored since this fused_optimizer was"
                    " made; make a new one"
                )
            groups = fused.param_groups
            for at, group in enumerate(groups):
                group["params"] = weights if len(groups) == 1 else [weights[at]]
            tables += (Held(fused, *each) for each in enumerate(weights))
        return tables

    def _show_state(self) -> None:
        """Again before each use, since `to()` gives a module new buffers."""
        self.state.clear()
        self.state.update({table.weight: _state_of(table) for table in self._tables()})


def _state_of(table: Held) -> dict[str, Tensor]:
    return {"step": table.fused.step, **table.fused.state_of(table.position)}


def _fitting_states(saved: dict[str, Any], tables: list[Held]) -> Iterator[tuple[Tensor, Tensor]]:
    numbers = [number for group in saved["param_groups"] for number in group["params"]]
    for number, table in zip(numbers, tables, strict=True):
        theirs, ours = saved["state"].get(number, {}), _state_of(table)
        if not theirs and not table.weight.requires_grad:  # Distributed checkpoints leave it out.
            continue
        shapes = [{slot: tuple(t.shape) for slot, t in each.items()} for each in (theirs, ours)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"the saved state of table {number} is {shapes[0]}, but it needs {shapes[1]}"
            )
        yield from ((tensor, theirs[slot]) for slot, tensor in ours.items())
