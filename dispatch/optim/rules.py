"""The four optimizers. `g` is a row's gradient, summed over all its uses in a call."""

from __future__ import annotations

import os
from typing import Any, ClassVar

from ..tables.saved import opened
from ..tables.storage import own_copy
from .optimizer import Optimizer, Rates


class SGD(Optimizer):
    """`w -= lr*g`."""

    __module__ = "dispatch.optim"
    rule = "sgd"

    def __init__(self, lr: Rates, *, seed: int = 0) -> None:
        super().__init__(lr, seed)


class Adagrad(Optimizer):
    """`h += g*g; w -= lr*g / (sqrt(h) + eps)`. h starts at `initial_accumulator_value`."""

    __module__ = "dispatch.optim"
    rule = "adagrad"
    slots = ("h",)
    _newer: ClassVar[dict[str, Any]] = {"initial_accumulator_value": 0.0}
    eps: float
    initial_accumulator_value: float

    def __init__(
        self, lr: Rates, eps: float = 1e-8, *, initial_accumulator_value: float = 0, seed: int = 0
    ) -> None:
        super().__init__(lr, seed, eps=eps, initial_accumulator_value=initial_accumulator_value)


class RowwiseAdagrad(Optimizer):
    """`g += weight_decay*w; h += mean(g*g); w -= lr*g / (sqrt(h) + eps)`, with one h to a row."""

    __module__ = "dispatch.optim"
    rule = "rowwise_adagrad"
    slots = ("h",)
    is_rowwise = True
    _newer = Adagrad._newer
    eps: float
    weight_decay: float
    initial_accumulator_value: float

    def __init__(
        self,
        lr: Rates,
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        initial_accumulator_value: float = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(
            lr,
            seed,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
        )


class Adam(Optimizer):
    """`w -= lr * (m_hat / (sqrt(v_hat) + eps) + weight_decay*w)`.

    The moments are corrected by the optimizer's one step count. A `lazy` step changes only the
    rows that were used; otherwise the others step too, with a `g` of 0, as in PyTorch's `AdamW`.
    Without `decoupled_weight_decay`, `weight_decay*w` is added to `g`, as in PyTorch's `Adam`.
    """

    __module__ = "dispatch.optim"
    rule = "adam"
    slots = ("m", "v")
    _newer: ClassVar[dict[str, Any]] = {"lazy": True, "decoupled_weight_decay": True}
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    lazy: bool
    decoupled_weight_decay: bool

    def __init__(
        self,
        lr: Rates,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        lazy: bool = True,
        decoupled_weight_decay: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(
            lr,
            seed,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            lazy=lazy,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    @property
    def facts(self) -> tuple[str, bool, bool]:
        return self.rule, self.lazy, self.weight_decay > 0 and not self.decoupled_weight_decay


def load(path: str | os.PathLike[str]) -> Optimizer:
    """Read an optimizer that `save` wrote, with its settings, state and step count."""
    kinds = {kind.rule: kind for kind in (SGD, Adagrad, RowwiseAdagrad, Adam)}
    with opened(path, "optimizer") as saved:
        saved.check_kind("optimizer")
        if (rule := saved.text("rule")) not in kinds:
            raise ValueError(f"its metadata names the unknown optimizer {rule!r:.40}")
        optimizer = kinds[rule](**saved.json("settings", dict))
        tables, slots, ndim = saved.count("tables"), optimizer.slots, 2 - optimizer.is_rowwise
        keyed = [
            t for t in range(min(tables, len(saved.tensors))) if f"{t}.births" in saved.tensors
        ]
        if tables * len(slots) + len(keyed) != len(saved.tensors):
            raise ValueError(f"it has {len(saved.tensors)} tensors for {tables} tables")
        optimizer.step = saved.count("step")
        optimizer.state = tuple(
            tuple(own_copy(saved.array(f"{table}.{slot}", ndim, "F32")) for slot in slots)
            for table in range(tables if slots else 0)
        )
        optimizer.births = {t: own_copy(saved.array(f"{t}.births", 1, "I64")) for t in keyed}
        return optimizer
