"""`TableBatchedEmbeddingBag`, and what it shares with a converted TorchRec collection."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..arrays.tensors import untraced
from ..ops.bags.table_batched_embedding_bag import SPEC, GroupOperands
from ..optim import Optimizer
from ..runtime.spec import Arguments
from ..tables.group import TableGroup, as_group
from ..tables.table import Table
from . import ops
from .calls import KERNEL, OP, way_for
from .derivatives import with_gradient
from .fused import FusedOptimizer
from .gradients import Call
from .layouts import Layout, Rows, data_of, group_over, owning_group, parsed, rows_of, with_sparse
from .memory import tensor_over
from .modules import Holder, TableModule
from .private import tree_leaves
from .stored_weight import unwrapped, weight_over


class GroupModule(TableModule):
    """Each table is the `weight` of a module of its own, in the container `holders_name`.

    `layout` says how to read those weights, but for a stored one, which says so itself.
    """

    holders_name: str
    feature_names: list[str] | None
    feature_count: int
    layout: str
    sparse_layout: str
    result_type: torch.dtype

    def holders(self) -> list[Any]:
        return list(self._modules[self.holders_name]._modules.values())

    def weights(self) -> list[Tensor]:
        # Reading each module's attribute would double the time of a small call.
        holders = self._modules[self.holders_name]._modules.values()
        weights = [(holder._parameters or holder._buffers).get("weight") for holder in holders]
        is_found = all(weight is not None for weight in weights)
        return weights if is_found else [holder.weight for holder in holders]

    def tensors(self) -> list[Tensor]:
        """In the order of `Layout`."""
        return self.weights()

    def plain_tables(self) -> tuple[Any, str]:
        return unwrapped(self.tensors(), self.layout)

    def has_sparse_gradient(self, position: int) -> bool:
        return parsed(self.layout).tables[position].has_sparse_gradient

    def set_rule(self, fused: FusedOptimizer | None) -> None:
        super().set_rule(fused)
        self.__dict__.pop("sparse_layout", None)
        if fused is not None:  # A compiled look-up cannot work it out.
            self.sparse_layout = with_sparse(self.layout, [True] * fused.table_count)

    def pooled(
        self, ids: Tensor, offsets: Tensor, weights: Any, keys: list[str] | None = None
    ) -> Tensor:
        """`keys` names the features of the bags, if they may be others than ours."""
        order = [] if keys is None or keys == self.feature_names else self._positions_in(keys)
        count = self.feature_count if keys is None else len(keys)
        tables, layout, bags = self.tensors(), self.layout, (ids, offsets, weights, count, order)
        if "optimizer" in self._modules and self.check_rule():
            layout = self.sparse_layout
        way = way_for(tables[0], ids)
        if way is OP:
            op = ops.REORDERED_FEATURES if order and ids.is_cuda else ops.FEATURES
            return op(*bags, layout, self.result_type, tables)
        if way is not KERNEL:
            raise NotImplementedError(
                f"a {type(self).__name__} does not work under TorchScript, torch.fx, torch.func,"
                " forward-mode derivatives or ONNX export, nor on other tensor subclasses"
            )
        plain, stored = unwrapped(tables, layout)
        pooled = ops.table_batched_embedding_bag(*bags, stored, self.result_type, list(plain))
        if torch.is_grad_enabled() and any(
            t is not None and t.requires_grad for t in (weights, *tables)
        ):
            keeps_rows = self.keeps_rows and all(table.is_leaf for table in tables)
            given = pooled, Call(layout, count, order), ids, offsets, keeps_rows
            return with_gradient(given, weights, *tables)
        return pooled

    def _positions_in(self, keys: list[str]) -> list[int]:
        if self.feature_names is None:
            raise ValueError("bags come by name only for a group with feature_names")
        positions = {key: position for position, key in enumerate(keys)}
        for name in self.feature_names:
            if name not in positions:
                raise ValueError(f"the bags lack the feature {name!r}")
        return [positions[name] for name in self.feature_names]

    def upgrade_released(self) -> None:
        layout = parsed(self.layout)
        for holder, rows in zip(self.holders(), layout.tables, strict=True):
            if type(holder) is nn.Module:
                holder.__class__ = Holder
            if rows.dtype and rows.layout != "split":
                holder.wrap_released(rows, None)
        self.layout = layout._replace(tables=tuple(map(_as_held, layout.tables))).text()


class TableBatchedEmbeddingBag(GroupModule):
    """`table_batched_embedding_bag` on a `TableGroup`, or on a list of tables.

    It shares the group's memory, but copies what is read-only. Float tables get sparse gradients,
    unless `optimizer` is a rule to step them with, of which it keeps a copy.
    """

    __module__ = "dispatch.torch"
    holders_name = "tables"

    def __init__(
        self,
        group: TableGroup | Any,
        *,
        mode: str | Sequence[str] | Mapping[Any, str] = "sum",
        optimizer: Optimizer | None = None,
    ) -> None:
        super().__init__()
        group = as_group(group)
        self.feature_names = list(group.feature_names) if group.feature_names else None
        self.feature_count = len(group.dims)
        signature, _ = SPEC.examine(Arguments(group, [], [0], mode=mode))
        checked = signature["mode"]
        modes = (checked,) * self.feature_count if isinstance(checked, str) else checked
        members = list(zip(group.tables, group.index_remapping, strict=True))
        self.tables = nn.ModuleList(_holder(*member) for member in members)
        rows = tuple(
            _as_held(rows_of(table))._replace(is_remapped=remapping is not None)
            for table, remapping in members
        )
        self.layout = Layout(rows, group.feature_table_map, modes, group.feature_names or ()).text()
        self.result_type = getattr(torch, group.format.sum_type.name)
        self.set_rule(
            None if optimizer is None else FusedOptimizer(optimizer, *self.plain_tables())
        )

    @property
    def group(self) -> TableGroup:
        """The tables as they are now, over the module's memory."""
        return owning_group(*self.plain_tables())

    def tensors(self) -> list[Tensor]:
        extras = [tensor for holder in self.holders() for tensor in holder._buffers.values()]
        # Scales are held as their bits, so that `half()` leaves them alone.
        return self.weights() + [t.view(torch.float32) if t.dim() == 2 else t for t in extras]

    def set_rule(self, fused: FusedOptimizer | None) -> None:
        super().set_rule(fused)
        self.layout = with_sparse(self.layout, [fused is None] * len(self.tables))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.result_type = fn(torch.empty(0, dtype=self.result_type, device="cpu")).dtype
        return super()._apply(fn, recurse)

    def forward(
        self,
        indices: Any,
        offsets: Any = None,
        *,
        lengths: Any = None,
        per_sample_weights: Any = None,
    ) -> Tensor:
        weights, edges = per_sample_weights, offsets if lengths is None else lengths
        is_flat = isinstance(indices, Tensor) and indices.dim() == 1 and isinstance(edges, Tensor)
        if is_flat and (weights is None or isinstance(weights, Tensor)):
            if lengths is None:
                return self.pooled(indices, offsets, weights)
            if offsets is None and lengths.shape[:-1] in ((), (self.feature_count,)):
                return self.pooled(indices, ops.offsets_of(lengths), weights)
        if hasattr(indices, "weights_or_none") and edges is None and weights is None:
            if indices.variable_stride_per_key():
                raise ValueError("the KeyedJaggedTensor's features differ in their batch size")
            bags = indices.values(), offsets_in(indices), indices.weights_or_none()
            return self.pooled(*bags, indices.keys())
        return self.pooled(*self._as_tensors(indices, offsets, lengths, weights))

    @untraced
    def _as_tensors(self, indices: Any, offsets: Any, lengths: Any, weights: Any) -> list[Any]:
        """Bags of any other form, as the op reads them."""
        (tables, layout), options = (
            self.plain_tables(),
            {"lengths": lengths, "per_sample_weights": weights},
        )
        arguments = Arguments(group_over(tables, layout), indices, offsets, **options)
        call, device = GroupOperands(*SPEC.examine(arguments)[1]), tables[0].device
        arrays = call.indices, call.offsets, call.weights
        bags = [None if array is None else tensor_over(array).to(device) for array in arrays]
        if any(getattr(leaf, "requires_grad", False) for leaf in tree_leaves(weights)):
            if not isinstance(weights, Tensor):
                raise TypeError("per_sample_weights that require a gradient must be one tensor")
            bags[2] = weights.contiguous().values() if weights.is_nested else weights.reshape(-1)
        return bags


def offsets_in(features: Any) -> Tensor:
    """A KeyedJaggedTensor's own way to work them out would tie an exported program to FBGEMM."""
    offsets = features.offsets_or_none()
    return ops.offsets_of(features.lengths()) if offsets is None else offsets


def _as_held(rows: Rows) -> Rows:
    """Only codes whose scales lie apart are held as they are, and not as a stored weight."""
    return rows if rows.layout == "split" else rows.stored_as(Rows())


def _holder(table: Table, remapping: Any) -> Holder:
    holder, is_float = Holder(), not rows_of(table).dtype
    is_wrapped = not is_float and table.scale_bias is None
    weight = weight_over(table, torch.float32) if is_wrapped else data_of(table)
    owner = next((each.tensor for each in table.watched.get("data", ())), None)
    is_shared = isinstance(owner, nn.Parameter) and owner.shape == weight.shape
    holder.weight = owner if is_shared and is_float else nn.Parameter(weight, is_float)
    if table.scale_bias is not None:
        holder.register_buffer("scale_bias", tensor_over(table.scale_bias).view(torch.int32))
    if remapping is not None:
        holder.register_buffer("index_remapping", tensor_over(remapping))
    return holder
