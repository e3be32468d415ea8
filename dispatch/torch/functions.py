"""`embedding_bag` and `embedding`, with PyTorch's arguments and its kinds of error for them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, float32, is_grad_enabled
from torch.nn import functional as F

from . import ops
from .calls import KERNEL, PYTORCH, is_traced, refuse_script, way_for
from .derivatives import with_gradient, with_row_gradient
from .gradients import one_table
from .layouts import FLOATS
from .ops import rows_at
from .private import is_jit_tracing
from .stored_weight import StoredWeight

MODES = ("sum", "mean", "max")
# With fewer, a backward in Python costs more than our kernels save, so `embedding` leaves float
# rows that need PyTorch's kind of gradient to PyTorch. By whether that gradient is sparse.
FEWEST_TRAINED_IDS = {False: 1 << 12, True: 1 << 16}
FEWEST_TRAINED_IN_BAGS = 1 << 10  # Likewise, for sums and means of float32 rows.


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """`torch.nn.functional.embedding_bag`."""
    options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
    bags = per_sample_weights, include_last_offset, padding_idx
    return pooled_rows(input, weight, offsets, *options, *bags, False)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`torch.nn.functional.embedding`."""
    options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
    return single_rows(input, weight, *options, False)


def pooled_rows(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None,
    max_norm: float | None,
    norm_type: float,
    by_frequency: bool,
    mode: str,
    sparse: bool,
    weights: Tensor | None,
    is_closed: bool,
    padding_idx: int | None,
    keeps_rows: bool,
) -> Tensor:
    """`embedding_bag`. With `keeps_rows`, a dense gradient is held as rows."""
    way = way_for(weight, input)
    if way is PYTORCH:
        _check_traceable(weight)
        options = max_norm, norm_type, by_frequency, mode, sparse, weights, is_closed, padding_idx
        return F.embedding_bag(input, weight, offsets, *options)
    if weight.dim() != 2:
        raise ValueError(f"weight has to be a 2D Tensor, but its shape is {list(weight.shape)}")
    if weights is not None:
        check_weights(weights, input)
    is_matrix = offsets is None and not input.is_nested
    if offsets is None or input.dim() != 1:
        input, offsets, weights = flattened(input, offsets, weights)
        is_closed, way = True, way if way is KERNEL else way_for(weight, input)
    if mode != "sum":
        # A rule asks a compiled graph for sparse gradients in any mode.
        is_sparse = sparse and (way is KERNEL or not keeps_rows)
        _check_mode(mode, weights is not None, by_frequency, is_sparse)
    if max_norm is not None:
        _rescale(weight, input, max_norm, norm_type)
    rest = mode, is_closed, padding_idx, weight.dtype, by_frequency, sparse
    if way is not KERNEL:
        return ops.BAGS(weight, input, offsets, weights, FLOATS, *rest)
    has_gradient = is_grad_enabled() and (
        weight.requires_grad or (weights is not None and weights.requires_grad)
    )
    table, layout = weight, FLOATS
    if type(weight) is StoredWeight:
        table, layout = weight.stored, weight.stored_layout
    elif (
        has_gradient
        and not (keeps_rows or by_frequency or mode == "max")
        and _are_few_and_sound(weight, input, offsets, is_closed, is_matrix)
    ):
        bags = MODES.index(mode), sparse, weights, is_closed, padding_idx
        try:
            return torch.embedding_bag(weight, input, offsets, False, *bags)[0]
        except (RuntimeError, IndexError):
            pass  # Our own call says what is wrong.
    pooled = ops.embedding_bag(table, input, offsets, weights, layout, *rest)
    if has_gradient:
        call = one_table(FLOATS, mode, is_closed, padding_idx, by_frequency, sparse)
        given = pooled, call, input, offsets, keeps_rows and weight.is_leaf
        return with_gradient(given, weights, weight)
    return pooled


def single_rows(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
    by_frequency: bool,
    sparse: bool,
    keeps_rows: bool,
) -> Tensor:
    """`embedding`. With `keeps_rows`, a dense gradient is held as rows."""
    way = way_for(weight, input)
    is_usual = way is KERNEL and max_norm is None and not by_frequency and weight.ndim == 2
    if not is_usual or padding_idx is not None:
        options = padding_idx, max_norm, norm_type, by_frequency, sparse
        if (rows := _unusual_rows(way, input, weight, options, keeps_rows)) is not None:
            return rows
    table, layout = weight, FLOATS
    if type(weight) is StoredWeight:
        table, layout = weight.stored, weight.stored_layout
    if not (is_grad_enabled() and weight.requires_grad):
        return rows_at(table, layout, input.contiguous(), weight.dtype)
    padding = -1 if padding_idx is None else padding_idx % weight.shape[0]
    if sparse or not keeps_rows:
        is_small = input.numel() < FEWEST_TRAINED_IDS[bool(sparse)]
        if is_small and is_usual and table is weight and _has_memory(weight):
            return torch.embedding(weight, input, padding, False, sparse)
    elif is_usual and weight.dtype is float32 and weight.is_leaf:
        ids = input.clone() if input.is_contiguous() else input.contiguous()
        rows = rows_at(table, layout, ids, float32)
        return with_row_gradient((rows, (ids, weight, padding)), weight)
    ids = input.flatten().contiguous()
    call = one_table(FLOATS, "none", True, padding_idx, by_frequency, sparse)
    rows = rows_at(table, layout, ids, weight.dtype)
    given = rows, call, ids, None, keeps_rows and weight.is_leaf
    return with_gradient(given, None, weight).view(*input.shape, weight.shape[1])


def _unusual_rows(
    way: str, input: Tensor, weight: Tensor, options: tuple[Any, ...], keeps_rows: bool
) -> Tensor | None:
    """Check the arguments and apply `max_norm`. None if a kernel is then to be called."""
    if way is PYTORCH:
        _check_traceable(weight)
        return F.embedding(input, weight, *options)
    padding_idx, max_norm, norm_type, by_frequency, sparse = options
    if input.is_nested:
        values = input.values()
        rows = single_rows(
            values, weight, padding_idx, max_norm, norm_type, by_frequency, sparse, keeps_rows
        )
        return torch.nested.nested_tensor_from_jagged(rows, input.offsets(), input.lengths())
    if weight.dim() != 2:
        raise RuntimeError(f"'weight' must be 2-D, but its shape is {list(weight.shape)}")
    if padding_idx is not None and not -weight.shape[0] <= padding_idx < weight.shape[0]:
        raise AssertionError(f"Padding_idx must be within num_embeddings, not {padding_idx}")
    if max_norm is not None:
        _rescale(weight, input, max_norm, norm_type)
    if way is KERNEL:
        return None
    ids = input.flatten().contiguous()
    offsets = torch.arange(ids.shape[0] + 1, device=ids.device)
    rest = "none", True, padding_idx, weight.dtype, by_frequency, sparse
    rows = ops.BAGS(weight, ids, offsets, None, FLOATS, *rest)
    return rows if input.dim() == 1 else rows.view(*input.shape, rows.shape[1])


def _are_few_and_sound(
    weight: Tensor, ids: Tensor, offsets: Tensor, is_closed: bool, is_matrix: bool
) -> bool:
    """Whether PyTorch trains these bags sooner, and would overlook no fault in them."""
    count = ids.numel()
    is_few = 0 < count < FEWEST_TRAINED_IN_BAGS
    if not (is_few and weight.dtype is float32 and weight.is_cpu and _has_memory(weight)):
        return False
    if is_matrix or offsets.dim() != 1 or offsets.numel() >= FEWEST_TRAINED_IN_BAGS:
        return is_matrix
    edges = offsets.tolist() if is_closed else [*offsets.tolist(), count]
    return edges[:1] == [0] and edges[-1] == count and edges == sorted(edges)


def _has_memory(weight: Tensor) -> bool:
    """PyTorch may crash on a storage that was freed."""
    return bool(weight.untyped_storage().nbytes())


def _check_traceable(weight: Tensor) -> None:
    if type(weight) is StoredWeight and is_jit_tracing():
        refuse_script()


def _rescale(weight: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    is_half = type(weight) is StoredWeight and not weight.rows.dtype
    table = weight.stored if is_half else weight.detach()
    torch.embedding_renorm_(table, ids.contiguous(), max_norm, norm_type)


def flattened(
    input: Tensor, offsets: Tensor | None, weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """2-D or nested bags as flat ones, with a last offset."""
    if input.dim() == 1:
        raise ValueError("offsets has to be a 1D Tensor but got None")
    if input.dim() != 2:
        raise ValueError(f"input has to be 1D or 2D Tensor, but its shape is {list(input.shape)}")
    if input.is_nested:
        input = input.contiguous()  # There may be gaps between its bags.
        flat_weights = None if weights is None else weights.contiguous().values()
        return input.values(), input.offsets(), flat_weights
    if offsets is not None:
        raise ValueError("if input is 2D, then offsets has to be None")
    count, length = input.shape
    if is_traced(input) or not length:  # A tracer could not tell how many steps fit.
        offsets = torch.arange(count + 1, device=input.device).mul_(length)
    else:
        offsets = torch.arange(0, count * length + 1, length, device=input.device)
    return input.flatten(), offsets, None if weights is None else weights.flatten()


def check_weights(weights: Tensor, input: Tensor) -> None:
    if weights.shape != input.shape:
        raise ValueError(
            f"per_sample_weights has shape {list(weights.shape)}, but input has {list(input.shape)}"
        )


def _check_mode(mode: str, is_weighted: bool, scale_grad_by_freq: bool, sparse: bool) -> None:
    if mode not in MODES:
        raise ValueError(f"mode has to be one of sum, mean or max, not {mode!r}")
    if mode == "max" and scale_grad_by_freq:
        raise ValueError("max mode does not support scaling the gradient by the frequency")
    if mode == "max" and sparse:
        raise ValueError("max mode does not support sparse weights")
    if is_weighted:
        raise NotImplementedError(
            f"per_sample_weights is only supported for mode='sum' (got mode={mode!r})"
        )
