"""All that `convert` will do, worked out before anything changes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..arrays.convert import FLOAT_NAMES
from ..ops.training.table_batched_update import TRAINABLE_TYPES
from ..optim import Optimizer
from ..runtime.calls import plan
from ..runtime.errors import BackendError
from ..tables.formats import QUANTIZED_BITS, row_bytes
from ..tables.table import Table
from .calls import PLAIN_TENSORS, type_name
from .changes import Change, Stays
from .checkpoints import own_tensors
from .fused import FusedOptimizer
from .fused_steps import rule_of
from .handlers import handler_for
from .layouts import group_over, parsed
from .memory import sharing_pairs
from .modules import Holder
from .private import steps_in_backward
from .stored_weight import StoredWeight, stored_in, unwrapped, weight_over
from .torch_optimizers import TRANSLATIONS

TIED_TYPE = "int8"  # The least for an output layer: 4 bits ruin a language model.


class Plan:
    """`stored` has what each weight becomes, and `rules` each module's new rule or None.

    `stepped` are the modules whose tables PyTorch's optimizer gives to our kernel.
    """

    def __init__(
        self,
        model: nn.Module,
        dtype: str | None,
        method: str | None,
        optimizer: Any,
        select: Callable[..., Any] | None,
    ) -> None:
        self.dtype, self.method, self.select = dtype, method, select
        is_rule = isinstance(optimizer, Optimizer)
        self.rule = type(optimizer)(**optimizer.settings()) if is_rule else None
        groups = () if is_rule or optimizer is None else optimizer.param_groups
        self._held = {id(each) for group in groups for each in group["params"]}
        self._has_kernel = type(optimizer) in TRANSLATIONS
        self.names = {module: name for name, module in _named_modules("", model, set())}
        self._users = [
            (module, tensor) for module in self.names for _, tensor in own_tensors(module)
        ]
        # By its tensors, each module that is no embedding, and so may be a tied layer.
        self._layers = {
            id(tensor): self.names[module]
            for module, tensor in self._users
            if not (isinstance(module, Holder) or handler_for(module))
        }
        self.changes: dict[nn.Module, Change] = {}
        self.stored: dict[Tensor, Tensor] = {}
        self.rules: dict[Any, FusedOptimizer | None] = {}
        self.stepped: list[Any] = []
        self.reasons: dict[str, str] = {}
        self._raised: dict[str, str] = {}
        self._visit(model, set())
        if dtype or optimizer is not None:
            self._keep_overlaps()
            self._plan_tables()

    def notes(self) -> dict[str, dict[str, str]]:
        """What the user must be told, by a title and the modules' names."""
        raised = f"these tables get {TIED_TYPE}, since fewer bits would ruin a tied layer"
        notes = {"these modules stay as they are": self.reasons, raised: self._raised}
        return {title: each for title, each in notes.items() if each}

    def _visit(self, module: nn.Module, seen: set[nn.Module]) -> None:
        if module in seen:
            return
        seen.add(module)
        name, handler = self.names[module], handler_for(module)
        if isinstance(module, DistributedDataParallel) and self.dtype:
            raise ValueError("pass dtype before the model is wrapped in DistributedDataParallel")
        if handler is not None and (self.select is None or self.select(name, module)):
            try:
                self.changes[module] = self._checked(handler.plan(module))
                seen.update(self.changes[module].holders)
            except Stays as reason:
                self.reasons[name] = str(reason)
        if handler is None or handler.has_plain_children:
            for child in module._modules.values():
                if child is not None:
                    self._visit(child, seen)

    def _checked(self, change: Change) -> Change:
        if change.apply is None and not self.dtype:
            raise Stays(change.why)
        if self.dtype or self.rule:
            if any("weight" not in (h._parameters | h._buffers) for h in change.holders):
                raise Stays("its weight is computed from other tensors")
            if change.apply is None and self.rule:
                raise Stays(change.why)
        tensors, layout = _readable(change)
        for holder, rows, tensor in zip(
            change.holders, parsed(layout).tables, tensors, strict=False
        ):
            if rows.dtype and self.dtype and rows.dtype != self._type_for(holder.weight):
                raise Stays(f"it is already stored as {rows.dtype}")
            stored = rows.dtype or self.dtype or type_name(tensor.dtype)
            is_trained = any(weight.requires_grad for weight in change.weights)
            if self.rule and is_trained and (rows.dtype or stored not in TRAINABLE_TYPES):
                raise Stays(f"no fused optimizer trains {stored}")
            if self.dtype in FLOAT_NAMES and steps_in_backward(holder.weight):
                raise Stays("its optimizer steps in backward, and would miss the stored weight")
            if getattr(holder, "max_norm", None) is not None and self.dtype in QUANTIZED_BITS:
                raise Stays("max_norm cannot rescale quantized rows")
        return change

    def _type_for(self, weight: Tensor) -> str:
        is_too_few = QUANTIZED_BITS.get(str(self.dtype), 8) < 8 and id(weight) in self._layers
        return TIED_TYPE if is_too_few else str(self.dtype)

    def _keep_overlaps(self) -> None:
        """A table changes only if all who share its memory would see that."""
        users = self._users
        pairs = list(sharing_pairs([stored_in(tensor) for _, tensor in users]))
        while tied := self._tied([(users[one], users[other]) for one, other in pairs]):
            for module, other in tied.items():
                del self.changes[module]
                user = "another of its tables" if other is module else self.names[other]
                self.reasons[self.names[module]] = f"it shares a weight with {user or 'the model'}"

    def _tied(self, pairs: list[Any]) -> dict[nn.Module, nn.Module]:
        owners = {h: module for module, change in self.changes.items() for h in change.holders}
        tied = {}
        for pair in pairs:
            for (holder, weight), (user, tensor) in itertools.permutations(pair):
                if holder not in owners or weight is not holder.weight:
                    continue
                module, other = owners[holder], owners.get(user, user)
                is_unconverted = user not in owners and handler_for(user) is not None
                # One rule serves one collection, or modules of one table each.
                has_two_rules = self.rule and user in owners and (module, other) != (holder, user)
                if tensor is not weight or has_two_rules or (is_unconverted and self.dtype):
                    tied[module] = other
        return tied

    def _plan_tables(self) -> None:
        shared: dict[Tensor, FusedOptimizer] = {}
        for module, change in self.changes.items():
            try:
                for weight, rows in zip(change.weights, parsed(change.layout).tables, strict=True):
                    if self.dtype and not rows.dtype and weight not in self.stored:
                        self._plan_weight(self.names[module], weight)
                if change.apply is not None:
                    self._plan_steps(module, change, shared)
            except (TypeError, ValueError) as error:
                error.add_note(f"while converting {self.names[module] or 'the model'}")
                raise

    def _plan_weight(self, name: str, weight: Tensor) -> None:
        dtype, table = self._type_for(weight), stored_in(weight)
        if not table.is_floating_point() or dtype == type_name(table.dtype):
            return
        if (
            dtype in QUANTIZED_BITS
            and row_bytes(dtype, table.shape[1]) > table.shape[1] * table.itemsize
        ):
            return
        if dtype != self.dtype:
            self._raised[name] = f"it is tied to {self._layers[id(weight)] or 'the model'}"
        if dtype == type_name(weight.dtype):
            self.stored[weight] = weight.detach().clone()
        else:
            encoded = Table.from_array(table, dtype, method=self.method)
            self.stored[weight] = weight_over(encoded, weight.dtype)

    def _plan_steps(self, module: Any, change: Change, shared: dict[Tensor, Any]) -> None:
        weights = change.weights
        given = [self.stored.get(tensor, tensor) for tensor in change.tensors or weights]
        tensors, layout = unwrapped(given, change.layout)
        if self.dtype in QUANTIZED_BITS or any(rows.dtype for rows in parsed(layout).tables):
            if rule_of(module) is not None and self.dtype:
                self.rules[module] = None
        elif self.rule is not None:
            if weights[0] not in shared and type_name(tensors[0].dtype) in TRAINABLE_TYPES:
                fused = shared[weights[0]] = FusedOptimizer(self.rule, tensors, layout)
                fused.was_frozen = not any(weight.requires_grad for weight in weights)
            self.rules[module] = shared.get(weights[0])
        elif not self._held.isdisjoint(map(id, weights)):
            self.rules[module] = None
            if self._has_kernel:
                self.stepped.append(module)


def _readable(change: Change) -> tuple[Any, str]:
    """Its plain tensors and their layout. This raises `Stays` unless some kernel can read them."""
    tensors = change.tensors or change.weights
    for tensor in tensors:
        if type(tensor) not in (*PLAIN_TENSORS, StoredWeight) or tensor.layout is not torch.strided:
            raise Stays(f"its weight is a {type(tensor).__name__} of layout {tensor.layout}")
        if tensor.is_meta:
            raise Stays("its weight is on the meta device")
    plain, layout = unwrapped(tensors, change.layout)
    try:
        group = group_over(plain, layout)
        if not tensors[0].is_cpu:
            plan("table_batched_embedding_bag", group, [], [0])
    except (BackendError, TypeError, ValueError) as error:
        raise Stays(str(error)) from None
    return plain, layout


def _named_modules(name: str, module: nn.Module, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Wrappers such as TorchRec's hide some from `named_modules`."""
    if module not in seen:
        seen.add(module)
        yield name, module
        for own, child in module._modules.items():
            if child is not None:
                yield from _named_modules(f"{name}.{own}".lstrip("."), child, seen)
