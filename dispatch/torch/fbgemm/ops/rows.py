"""Selecting and quantizing rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ...calls import call
from .defining import composite, opaque, step, unknown_size
from .offsets import check_ascending, ramps, require


@composite("group_index_select_dim0(Tensor[] input_group, Tensor[] indices_group) -> Tensor[]")
def group_index_select(inputs: Sequence[Tensor], indices: Sequence[Tensor]) -> list[Tensor]:
    if len(inputs) != len(indices):
        raise ValueError(f"there are {len(inputs)} inputs, but {len(indices)} tensors of indices")
    return [rows.index_select(0, ids) for rows, ids in zip(inputs, indices, strict=True)]


@composite(
    "batch_index_select_dim0(Tensor inputs, Tensor indices, SymInt[] input_num_indices,"
    " SymInt[] input_rows, SymInt[] input_columns, bool permute_output_dim_0_1=False) -> Tensor"
)
def batch_index_select(
    inputs: Tensor,
    indices: Tensor,
    counts: Sequence[int],
    heights: Sequence[int],
    widths: Sequence[int],
    side_by_side: bool,
) -> Tensor:
    """Rows of the matrices that lie end to end in `inputs`, flat."""
    if not len(counts) == len(heights) == len(widths):
        raise ValueError("input_num_indices, input_rows and input_columns differ in length")
    if side_by_side and any(count != counts[0] for count in counts):
        raise ValueError(f"permute_output_dim_0_1 needs equal input_num_indices, not {counts}")
    sizes = [height * width for height, width in zip(heights, widths, strict=True)]
    if counts and side_by_side and all(width == widths[0] for width in widths):
        ids = _stacked_ids(indices.view(len(counts), counts[0]), list(heights))
        return inputs.view(sum(heights), widths[0]).index_select(0, ids).view(-1)
    matrices = map(Tensor.view, inputs.split(sizes), zip(heights, widths, strict=True))
    selected = group_index_select(list(matrices), indices.split(list(counts)))
    if not selected:
        return inputs.clone()
    return torch.cat(selected if side_by_side else [x.view(-1) for x in selected], -1).view(-1)


@step(lambda ids, heights: ids.new_empty(ids.numel(), dtype=torch.int64))
def _stacked_ids(ids: Tensor, heights: list[int]) -> Tensor:
    """From [matrices, count] to [count * matrices], as rows of all the matrices together."""
    starts = list(itertools.accumulate(heights, initial=0))[:-1]
    firsts, limits = torch.tensor([starts, heights]).to(ids.device, non_blocking=True)
    if ids.numel():
        is_inside = (ids.min() >= 0) & (ids.amax(1) < limits).all()
        require(is_inside, "indices has an entry that is outside its matrix's input_rows")
    return (ids.t() + firsts).flatten()


def _jagged_rows_shape(values: Tensor, *others: Tensor | int | None) -> Tensor:
    count = unknown_size() if others[-1] is None else others[-1]
    return values.new_empty((count, *values.shape[1:]))


@opaque(
    "jagged_index_select_2d_forward_v2(Tensor values, Tensor indices, Tensor input_offsets,"
    " Tensor output_offsets, int? num_dense_output_rows=None) -> Tensor",
    _jagged_rows_shape,
)
def jagged_index_select(
    values: Tensor, indices: Tensor, ends: Tensor, new_ends: Tensor, count: int | None
) -> Tensor:
    """Jagged rows by their ends. It reads only those chosen, since `values` may be a whole pool."""
    if new_ends.shape != indices.shape:
        raise ValueError(f"there are {len(new_ends)} output_offsets for {len(indices)} indices")
    edges = torch.constant_pad_nd(new_ends, (1, 0))
    size = int(edges[-1]) if count is None else count
    check_ascending(edges, "output_offsets", size)
    lasts = ends.index_select(0, indices)
    firsts = ends.index_select(0, (indices - 1).clamp(min=0)) * (indices > 0)
    require(
        (edges[-1] == size) & (edges.diff() <= lasts - firsts).all(),
        "output_offsets and num_dense_output_rows do not fit the selected rows",
    )
    return values.index_select(0, ramps(firsts, edges[:-1], size))


def _quantized_shape(rows: Tensor, bits: int) -> Tensor:
    if bits not in (8, 4, 2):
        raise ValueError(f"bit_rate must be 8, 4 or 2, not {bits}")
    if rows.ndim != 2 or rows.shape[1] * bits % 8:
        raise ValueError(
            f"input must be a matrix whose rows fill whole bytes at {bits} bits,"
            f" but its shape is {tuple(rows.shape)}"
        )
    return rows.new_empty((rows.shape[0], rows.shape[1] * bits // 8 + 4), dtype=torch.uint8)


@opaque(
    "FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(Tensor input, int bit_rate) -> Tensor",
    _quantized_shape,
)
def quantize_rows(rows: Tensor, bits: int) -> Tensor:
    """Each row's codes, and then its float16 scale and bias."""
    packed = _quantized_shape(rows, bits)
    scale_first = call("quantize_rowwise", rows, (rows, bits), {"layout": "tbe"})
    return torch.cat([scale_first[:, 4:], scale_first[:, :4]], 1, out=packed)
