"""The look-ups as `torch.library` ops. Exported programs name their schemas, which must stay.

Each is a plain function too, which eager calls use, since the op costs several small calls.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, float32, float64, from_numpy

from ..runtime import calls
from .calls import HALVES, call, counting, is_traced, registered, summed_type
from .layouts import FLOATS, group_over, parsed, result_width, table_over


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    per_sample_weights: Tensor | None,
    layout: str,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
    dtype: torch.dtype,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Tensor:
    """Mode "none" is `embedding`: it has bags of one, whose padding lacks only a gradient."""
    options: dict[str, Any] = {"mode": "sum" if mode == "none" else mode}
    if include_last_offset:
        options["include_last_offset"] = True
    if padding_idx is not None and mode != "none":
        options["padding_idx"] = padding_idx
    if per_sample_weights is not None:
        options["per_sample_weights"] = per_sample_weights.to(summed_type(weight)).contiguous()
    return _pooled(weight, layout, indices.contiguous(), offsets.contiguous(), options, dtype)


def rows_at(weight: Tensor, layout: str, ids: Tensor, dtype: torch.dtype) -> Tensor:
    """The rows of contiguous ids of any shape. It is never traced."""
    shape = ids.shape
    if dtype is float32 and weight.is_cpu and weight.dtype is not float64:
        # Written out, since the general way would add a third to a small look-up.
        table = weight if layout is FLOATS else table_over(weight, layout)
        if len(shape) == 1:
            return from_numpy(calls.call("embedding_bag", table, ids, counting(shape[0], ids)))
        if len(shape) == 2 and shape[1] == 1:
            rows = calls.call("embedding_bag", table, ids)
            return from_numpy(rows.reshape(len(rows), 1, rows.shape[1]))
        rows = calls.call("embedding_bag", table, ids.flatten(), counting(ids.numel(), ids))
        return from_numpy(rows.reshape(*shape, rows.shape[1]))
    rows = _pooled(weight, layout, ids.flatten(), counting(ids.numel(), ids), {}, dtype)
    return rows if len(shape) == 1 else rows.view(*shape, rows.shape[1])


def _pooled(
    weight: Tensor, layout: str, ids: Tensor, offsets: Any, options: Any, dtype: torch.dtype
) -> Tensor:
    if dtype in HALVES and weight.dtype is not torch.float64:
        options["out_dtype"] = HALVES[dtype]
    table = weight if layout is FLOATS else table_over(weight, layout)
    pooled = call("embedding_bag", weight, (table, ids, offsets), options)
    return pooled if pooled.dtype is dtype else pooled.to(dtype)


def table_batched_embedding_bag(
    indices: Tensor,
    offsets: Tensor,
    per_sample_weights: Tensor | None,
    keys: int,
    order: list[int],
    layout: str,
    dtype: torch.dtype,
    tables: list[Tensor],
) -> Tensor:
    """Its bags are those of `keys` features, of which it takes those in `order`, or else all."""
    group = group_over(tables, layout)
    is_double = group.format.sum_type.itemsize == 8
    indices, offsets, weights = in_order(indices, offsets, per_sample_weights, keys, order)
    options: dict[str, Any] = {"mode": parsed(layout).mode}
    if weights is not None:
        options["per_sample_weights"] = weights.double() if is_double else weights.float()
    if dtype in HALVES and not is_double:
        options["out_dtype"] = HALVES[dtype]
    pooled = call("table_batched_embedding_bag", tables[0], (group, indices, offsets), options)
    return pooled if pooled.dtype is dtype else pooled.to(dtype)


def in_order(
    indices: Tensor, offsets: Tensor, weights: Tensor | None, keys: int, order: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The bags of the features in `order`, contiguous."""
    indices, weights = indices.contiguous(), None if weights is None else weights.contiguous()
    if not order:
        return indices, offsets.contiguous(), weights
    lengths = offsets.diff().view(keys, (len(offsets) - 1) // keys)
    permutation = torch.tensor(order).to(indices.device, non_blocking=True)
    lengths, indices, weights = call(
        "permute_sparse_features", indices, (permutation, lengths, indices, weights), {}
    )
    return indices, lengths_to_offsets(lengths), weights


def lengths_to_offsets(lengths: Tensor) -> Tensor:
    return call("lengths_to_offsets", lengths, (lengths.flatten().contiguous(),), {})


def offsets_of(lengths: Tensor) -> Tensor:
    return (_OFFSETS if is_traced(lengths) else lengths_to_offsets)(lengths)


def _bags_shape(weight: Tensor, indices: Tensor, offsets: Tensor, *others: Any) -> Tensor:
    _, layout, mode, include_last_offset, _, dtype, *_ = others
    width = result_width("embedding_bag", [weight], layout, mode="sum" if mode == "none" else mode)
    return weight.new_empty((offsets.shape[0] - include_last_offset, width), dtype=dtype)


def _features_shape(indices: Tensor, offsets: Tensor, _: Any, *others: Any) -> Tensor:
    keys, order, layout, dtype, tables = others
    mode = parsed(layout).mode
    width = result_width("table_batched_embedding_bag", tables, layout, mode=mode)
    height = (offsets.shape[0] - 1) // keys
    if mode == "none":
        height = torch.library.get_ctx().new_dynamic_size() if order else indices.shape[0]
    return tables[0].new_empty((height, width), dtype=dtype)


BAGS = registered(embedding_bag, _bags_shape)
FEATURES = registered(table_batched_embedding_bag, _features_shape)
# Putting features in order waits for a GPU. A tag is the whole op's, so such calls have their own.
REORDERED_FEATURES = registered(
    table_batched_embedding_bag, _features_shape, "reordered_table_batched", waits=True
)
_OFFSETS = registered(
    lengths_to_offsets, lambda lengths: lengths.new_empty(lengths.numel() + 1, dtype=torch.int64)
)
