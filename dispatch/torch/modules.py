"""`EmbeddingBag` and `Embedding`, and what all our modules share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling, is_exporting
from torch.nn import functional as F

from ..tables.table import Table
from .calls import HALVES, refuse_quantizer, refuse_script
from .checkpoints import load_stored, save_stored, stored_weights
from .functions import pooled_rows, single_rows
from .fused import FusedOptimizer
from .fused_steps import enroll, follow, rule_of
from .layouts import FLOATS, Rows, owning_group, parsed
from .stored_weight import StoredWeight, store, unwrapped, wrapped

MOST_COMPILED_DENSELY = 1 << 18  # Values of a table that has a rule.


class Holder(nn.Module):
    """Its `weight` is a table."""

    __jit_unused_properties__: ClassVar[list[str]] = ["table"]
    weight_format = None  # Distributed checkpoints look each key up.

    @property
    def table(self) -> Table:
        """The table as it is stored, over the module's memory."""
        return owning_group(*unwrapped([self.weight], FLOATS)).tables[0]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """PyTorch cannot move a tensor subclass that a live graph or a compiled one has seen."""
        weight = self._parameters.get("weight")
        if type(weight) is not StoredWeight:
            return super()._apply(fn, recurse)
        with torch.no_grad():
            moved = fn(weight)
        if moved is not weight:
            store(weight, moved)
        self._parameters["weight"] = None
        try:
            return super()._apply(fn, recurse)
        finally:
            self._parameters["weight"] = weight

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        save_stored(self, state, prefix)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        load_stored(self, state, prefix, *others)
        super()._load_from_state_dict(state, prefix, *others)

    def wrap_released(self, rows: Rows, dtype: torch.dtype | None) -> None:
        """In a pickle of release 0.1, a weight is its table's data, and results are of `dtype`."""
        weight = self.weight
        is_stored = rows.dtype or (weight.dtype in HALVES and dtype not in (None, weight.dtype))
        if is_stored and type(weight) is not StoredWeight:
            store(weight, wrapped(weight.detach(), Rows(*rows[:3]), dtype or torch.float32))

    def extra_repr(self) -> str:
        types = [weight.stored_type for _, weight in stored_weights(self)]
        return ", ".join(filter(None, [super().extra_repr(), *types]))


class TableModule(nn.Module):
    """It looks tables up. A rule from `dispatch.optim` is its child `optimizer`."""

    original: ClassVar[Any] = None  # The class that it stands for.
    optimizer: FusedOptimizer
    keeps_rows = False  # Whether its tables' dense gradients are held as rows.

    def holders(self) -> list[Any]:
        return [self]

    def weights(self) -> list[Tensor]:
        return [_weight_of(self)]

    def plain_tables(self) -> tuple[Any, str]:
        """Its tables as plain tensors, and their layout."""
        return unwrapped(self.weights(), FLOATS)

    def set_rule(self, fused: FusedOptimizer | None) -> None:
        if (earlier := rule_of(self)) is not None:
            for watch in earlier.watches:
                watch.stop()
            del self.optimizer
        self.keeps_rows = fused is not None
        if fused is not None:
            self.optimizer = fused
            enroll(self)

    def restore(self) -> None:
        """Drop what the original class lacks."""
        del self.keeps_rows

    def check_rule(self) -> bool:
        """Before a look-up by a module that has children, of which one may be a rule.

        It says whether to ask for sparse gradients. A compiled graph has no other way to hand
        rows out, and the rule's watch then holds them as an eager look-up would have.
        """
        if not torch.is_grad_enabled() or rule_of(self) is None:
            return False
        weights = self.weights()
        if not all(weight.is_leaf for weight in weights):
            raise RuntimeError(
                "a rule from dispatch.optim cannot step a table that is computed from other"
                " tensors, as under FSDP; convert the model with PyTorch's optimizer"
            )
        if not is_compiling():
            follow(self)
            return False
        is_large = any(weight.numel() > MOST_COMPILED_DENSELY for weight in weights)
        return is_large and weights[0].is_cpu and not is_exporting()

    def has_sparse_gradient(self, position: int) -> bool:
        """Whether the user gets a sparse gradient for this one of its tables."""
        return bool(self.sparse)

    def __prepare_scriptable__(self) -> Any:
        if rule_of(self) is not None or StoredWeight in map(type, self.weights()):
            refuse_script()
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "qconfig":
            refuse_quantizer(value, self.original, "dtype")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.upgrade_released()
        if (fused := rule_of(self)) is not None:
            self.set_rule(fused)

    def upgrade_released(self) -> None:
        """Bring a pickle of release 0.1 up to date."""
        layout, dtype = self.__dict__.pop("layout", FLOATS), self.__dict__.pop("result_type", None)
        if dtype is not None:
            self.wrap_released(parsed(layout).tables[0], dtype)


class EmbeddingBag(TableModule, Holder, nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag`."""

    __module__ = "dispatch.torch"
    original = nn.EmbeddingBag

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if torch.jit.is_scripting():
            return F.embedding_bag(
                input,
                self.weight,
                offsets,
                self.max_norm,
                self.norm_type,
                self.scale_grad_by_freq,
                self.mode,
                self.sparse,
                per_sample_weights,
                self.include_last_offset,
                self.padding_idx,
            )
        else:  # noqa: RET505  TorchScript compiles all that is not in this branch.
            needs_sparse = self.check_rule() if self._modules else False
            return pooled_rows(
                input,
                _weight_of(self),
                offsets,
                self.max_norm,
                self.norm_type,
                self.scale_grad_by_freq,
                self.mode,
                self.sparse or needs_sparse,
                per_sample_weights,
                self.include_last_offset,
                self.padding_idx,
                self.keeps_rows,
            )


class Embedding(TableModule, Holder, nn.Embedding):
    """`torch.nn.Embedding`."""

    __module__ = "dispatch.torch"
    original = nn.Embedding

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
            return F.embedding(input, self.weight, *options, self.sparse)
        else:  # noqa: RET505
            needs_sparse = self.check_rule() if self._modules else False
            return single_rows(
                input,
                _weight_of(self),
                self.padding_idx,
                self.max_norm,
                self.norm_type,
                self.scale_grad_by_freq,
                self.sparse or needs_sparse,
                self.keeps_rows,
            )


def _weight_of(module: nn.Module) -> Tensor:
    weight = module._parameters.get("weight")  # As an attribute, it is a sixth of a small call.
    return module.weight if weight is None else weight
