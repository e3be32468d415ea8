"""A rule from `dispatch.optim` as a module, whose buffers are its state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..ops.training.table_batched_update import TRAINABLE_TYPES
from ..optim import Optimizer
from .layouts import group_over, parsed
from .memory import tensor_over
from .watches import Watch

# Those of PyTorch's optimizers. A group's other keys are a scheduler's or the user's notes.
SETTINGS = ("weight_decay", "momentum", "betas", "eps", "lr_decay", "maximize", "amsgrad")


class FusedOptimizer(nn.Module):
    """The child `optimizer` of a module with tables, or of several that share one table.

    `param_groups` holds its settings, in one dict, or in one for each table if they have their own
    rates. Table t's state is in buffers such as `h_t`, and `step` counts the steps.
    """

    has_handle = False  # Whether a `fused_optimizer` was made for it,
    is_trusted = False  # and has had its `zero_grad` called.
    was_frozen = False  # Release 0.1 gave such a module no optimizer, so its checkpoints have none.

    def __init__(self, template: Optimizer, tensors: Sequence[Tensor], layout: str) -> None:
        super().__init__()
        if not isinstance(template, Optimizer):
            kind = type(template).__name__
            raise TypeError(f"optimizer must come from dispatch.optim, not {kind}")
        group = group_over(tensors, layout)
        for at, (rows, table) in enumerate(zip(parsed(layout).tables, group.tables, strict=True)):
            if rows.dtype or table.dtype not in TRAINABLE_TYPES:
                trained = ", ".join(TRAINABLE_TYPES)
                raise TypeError(f"table {at} is {table.dtype}, but only {trained} can be trained")
        group.check_updatable()
        self.kind, settings = type(template), template.settings()
        self.names, self.table_count = tuple(settings), len(group.tables)
        rates = template.lr if template.has_lr_per_table else [template.lr]
        self.param_groups = [settings | {"lr": rate} for rate in rates]
        self.register_buffer("step", torch.tensor(template.step, device="cpu"))
        for position, arrays in enumerate(template.begin(group).state):
            for slot, array in zip(template.slots, arrays, strict=True):
                state = tensor_over(array).to(tensors[0].device, copy=bool(template.state))
                self.register_buffer(f"{slot}_{position}", state)
        self.watches = [Watch(position) for position in range(self.table_count)]

    def state_of(self, table: int) -> dict[str, Tensor]:
        return {slot: self._buffers[f"{slot}_{table}"] for slot in self.kind.slots}

    def settings_in(self, groups: Sequence[dict[str, Any]]) -> tuple[list[float], Any]:
        """Each table's rate, and the items of the other settings, all checked."""
        rates, shared = [], set()
        for group in groups:
            for name in SETTINGS:
                if name not in self.names and group.get(name):
                    raise ValueError(f"{self.kind.__name__} has no setting {name!r}")
            rate, others = _checked(self.kind, *[(n, _plain(group[n])) for n in self.names])
            rates.append(rate)
            shared.add(others)
        if len(shared) > 1:
            listed = " and ".join(str(dict(each)) for each in shared)
            raise ValueError(f"the tables of one module may differ only in lr, not as {listed}")
        return rates * (self.table_count // len(rates)), shared.pop()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        def moved(tensor: Tensor) -> Tensor:
            """The state stays float32, and the count on the host, where each step reads it."""
            result = fn(tensor)
            if not tensor.is_floating_point():
                return result if result.is_cpu and result.dtype is tensor.dtype else tensor
            return result if result.dtype is tensor.dtype else tensor.to(result.device)

        return super()._apply(moved, recurse)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        if not self.was_frozen or any(key.startswith(prefix) for key in state):
            super()._load_from_state_dict(state, prefix, *others)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "watches"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "anchor"})
        self.watches = [Watch(position) for position in range(self.table_count)]

    def extra_repr(self) -> str:
        return f"{self.kind.__name__}, lr={', '.join(str(g['lr']) for g in self.param_groups)}"


@functools.lru_cache(maxsize=256)
def _checked(kind: type[Optimizer], *items: tuple[str, Any]) -> tuple[float, Any]:
    settings = kind(**dict(items)).settings()
    return settings.pop("lr"), tuple(settings.items())


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, Tensor) else value
