"""What the two modules for training share, and the dense one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...arrays.tensors import untraced
from ..calls import PLAIN_TENSORS, type_name
from ..layouts import Rows
from ..private import is_jit_tracing
from .backward import DenseGradient, Learner, with_backward
from .base import FLOAT_TYPES, TableBatchedModule, columns_of, starts_of
from .enums import PoolingMode, SparseType
from .flat_tables import Description, look_up, views_of
from .refusals import chosen, refuse, refuse_given
from .variable_batches import VariableBatch


class TrainedModule(TableBatchedModule):
    """Float tables, back to back in one tensor."""

    def __init__(self, bounds: str, rows: Sequence[int], dims: Sequence[int], *others: Any) -> None:
        super().__init__(rows, dims, *others)
        self._sizes = [int(height * dim) for height, dim in zip(rows, dims, strict=True)]
        starts, heights = starts_of(self._sizes), starts_of(rows)
        self._blocks = [tuple(map(int, each)) for each in zip(starts, rows, dims, strict=False)]
        layout, result_type = self._layout([Rows()] * len(rows)), type_name(self._result_type)
        self._description = Description(layout, self._blocks, bounds, result_type).text()
        self.weights_physical_offsets = starts[:-1]
        self._record(
            torch.int64,
            feature_dims=self._feature_dims,
            hash_size_cumsum=[*self._by_feature(heights), heights[-1]],
            weights_offsets=self._by_feature(starts),
        )

    def split_embedding_weights(self) -> list[Tensor]:
        """A view of each table."""
        return views_of(self._flat_weights(), self._blocks)

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for table in self.split_embedding_weights():
            table.uniform_(min_val, max_val)

    def _flat_weights(self) -> Tensor:
        raise NotImplementedError

    def _learner(self) -> tuple[Learner, Tensor]:
        """And the tensor that requires a gradient if the tables are to learn."""
        raise NotImplementedError

    def _pooled(self, ids: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
        if torch.is_grad_enabled():
            return self._pooled_for_backward(ids, offsets, weights)
        return look_up(self._flat_weights(), None, ids, offsets, weights, self._description)

    @untraced
    def _pooled_for_backward(self, ids: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
        if type(ids) not in PLAIN_TENSORS or is_jit_tracing():
            refuse("tracing a module's backward; trace under torch.no_grad() to serve it")
        (learner, anchor), tables = self._learner(), self._flat_weights()
        with torch.no_grad():
            pooled = self._pooled(ids, offsets, weights)
        given = pooled, learner, tables, self._description, ids, offsets
        return with_backward(given, anchor, weights)

    def _forward(
        self,
        ids: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        feature_requires_grad: Tensor | None,
        batch_sizes: Any,
        out: Tensor | None = None,
        out_offsets: Tensor | None = None,
    ) -> Tensor:
        batch = None if batch_sizes is None else VariableBatch(batch_sizes, self._feature_dims)
        if batch is not None:
            offsets = batch.filled(offsets)
        if feature_requires_grad is not None and weights is not None:
            counts = offsets.diff().view(len(self._feature_dims), -1).sum(1)
            is_wanted = feature_requires_grad.to(counts.device, torch.bool).repeat_interleave(
                counts
            )
            weights = torch.where(is_wanted, weights, weights.detach())
        if batch is not None and self._mode != "none":
            return batch.flattened(self._pooled(ids, offsets, weights), out, out_offsets)
        if out is not None or out_offsets is not None:
            raise ValueError("vbe_output is for pooled bags with batch_size_per_feature_per_rank")
        return self._pooled(ids, offsets, weights)


class DenseTableBatchedEmbeddingBagsCodegen(TrainedModule):
    """Its one parameter, `weights`, gets an ordinary dense gradient."""

    def __init__(
        self,
        embedding_specs: list[tuple[int, int]],
        feature_table_map: list[int] | None = None,
        weights_precision: SparseType = SparseType.FP32,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        use_cpu: bool = False,
        output_dtype: SparseType = SparseType.FP32,
        use_mtia: bool = False,
    ) -> None:
        refuse_given(use_mtia=use_mtia)
        dtype = chosen("weights_precision", weights_precision, FLOAT_TYPES)
        rows, dims = columns_of(embedding_specs, 2)
        device = torch.device("cpu" if use_cpu else "cuda")
        super().__init__("raise", rows, dims, feature_table_map, pooling_mode, output_dtype, device)
        self.embedding_specs, self.weights_precision = embedding_specs, weights_precision
        self.weights = nn.Parameter(self._zeros(sum(self._sizes), dtype).normal_())
        self.weights_physical_offsets.append(sum(self._sizes))

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
    ) -> Tensor:
        bags = indices, offsets, per_sample_weights
        return self._forward(*bags, feature_requires_grad, batch_size_per_feature_per_rank)

    def _flat_weights(self) -> Tensor:
        return self.weights

    def _learner(self) -> tuple[Learner, Tensor]:
        return DenseGradient(self.weights, self._description), self.weights
