"""Running sums, and the positions that offsets and permutations describe."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ....arrays.tensors import host_view
from ....runtime import calls
from ...private import assert_later
from .defining import opaque

INDEX_TYPES = (torch.int32, torch.int64)


def _like(tensor: Tensor, *_: Any) -> Tensor:
    return tensor.new_empty(tensor.shape)


def _one_longer(t_in: Tensor) -> Tensor:
    return t_in.new_empty((*t_in.shape[:-1], t_in.shape[-1] + 1))


@opaque("asynchronous_complete_cumsum(Tensor t_in) -> Tensor", _one_longer)
def complete_cumsum(t_in: Tensor) -> Tensor:
    if t_in.ndim == 1 and t_in.is_cpu and t_in.dtype in INDEX_TYPES:
        try:
            sums = calls.call("lengths_to_offsets", t_in.contiguous())
        except ValueError:  # Negative numbers, which are no lengths.
            pass
        else:
            if t_in.dtype is torch.int32 and sums[-1] >> 31:
                raise ValueError(f"the lengths sum to {sums[-1]}, which int32 cannot hold")
            return torch.from_numpy(sums).to(t_in.dtype, copy=True)
    if t_in.ndim not in (1, 2) or not (t_in.dtype in INDEX_TYPES or t_in.is_floating_point()):
        raise ValueError(
            "a running sum takes int32, int64 or floats in one or two axes,"
            f" not {t_in.dtype} of shape {tuple(t_in.shape)}"
        )
    return _narrowed(torch.constant_pad_nd(t_in.cumsum(-1), (1, 0)), t_in.dtype)


def _narrowed(sums: Tensor, dtype: torch.dtype) -> Tensor:
    narrow = sums.to(dtype)
    if narrow is not sums:
        require((narrow == sums).all(), f"there is a sum that {dtype} cannot hold")
    return narrow


@opaque("asynchronous_inclusive_cumsum(Tensor t_in) -> Tensor", _like)
def inclusive_cumsum(t_in: Tensor) -> Tensor:
    return complete_cumsum(t_in.flatten())[1:].view(t_in.shape).clone()


@opaque("asynchronous_exclusive_cumsum(Tensor t_in) -> Tensor", _like)
def exclusive_cumsum(t_in: Tensor) -> Tensor:
    return complete_cumsum(t_in.flatten())[:-1].view(t_in.shape).clone()


def check_ascending(edges: Tensor, name: str, end: int) -> None:
    """They must lie from 0 to `end`. On a GPU that is an assertion, so that nothing waits."""
    if edges.ndim != 1 or edges.dtype not in INDEX_TYPES:
        raise ValueError(
            f"{name} must be int32 or int64 in one axis,"
            f" not {edges.dtype} of shape {tuple(edges.shape)}"
        )
    if edges.numel():
        seen = host_view(edges) if edges.is_cpu else edges  # NumPy's small steps are quicker.
        holds = (seen[0] >= 0) & (seen[-1] <= end) & (seen[1:] >= seen[:-1]).all()
        require(holds, f"{name} must never decrease, and must lie from 0 to {end}")


def require(holds: Any, message: str) -> None:
    if isinstance(holds, Tensor) and not holds.is_cpu:
        assert_later(holds, message)
    elif not holds:
        raise ValueError(message)


def unsigned_divmod(ids: Tensor, divisor: Tensor) -> tuple[Tensor, Tensor]:
    """Of ids read as uint64, which PyTorch cannot divide."""
    quotient = ((ids >> 1) & (2**63 - 1)) // divisor << 1
    rest = ids - quotient * divisor
    is_short = (rest >= divisor).long()
    return quotient + is_short, rest - is_short * divisor


def ramps(firsts: Tensor, starts: Tensor, size: int) -> Tensor:
    """`size` numbers that count up from `firsts[i]` at each of the ascending `starts[i]`."""
    shifts = firsts - starts
    steps = torch.ones(size + 1, dtype=shifts.dtype, device=shifts.device)
    steps.index_add_(0, starts, shifts.diff(prepend=shifts.new_ones(1)))
    return steps[:size].cumsum(0, dtype=shifts.dtype)


@opaque(
    "offsets_range(Tensor offsets, SymInt range_size) -> Tensor",
    lambda offsets, range_size: offsets.new_empty(range_size),
)
def offsets_range(offsets: Tensor, range_size: int) -> Tensor:
    """Each value's place in its bag. Values before the first offset are a bag too."""
    check_ascending(offsets, "offsets", range_size)
    starts = torch.constant_pad_nd(offsets, (1, 0))
    return ramps(offsets.new_zeros(()), starts, range_size)


@opaque(
    "expand_into_jagged_permute(Tensor permute, Tensor input_offset, Tensor output_offset,"
    " SymInt output_size) -> Tensor",
    lambda permute, before, after, size: before.new_empty(size),
)
def expand_into_jagged_permute(permute: Tensor, before: Tensor, after: Tensor, size: int) -> Tensor:
    """For each item, where it was before its row was moved."""
    if not before.numel() == after.numel() == permute.numel() + 1:
        raise ValueError(
            f"permute has {permute.numel()} entries, so input_offset and output_offset need one"
            f" more, but they have {before.numel()} and {after.numel()}"
        )
    check_ascending(after, "output_offset", size)
    require((after[0] == 0) & (after[-1] == size), f"output_offset must run from 0 to {size}")
    is_moved = (before.diff().index_select(0, permute) == after.diff()).all()
    require(is_moved, "a row must have the same length in input_offset and output_offset")
    return ramps(before.index_select(0, permute), after[:-1], size).to(before.dtype)


@opaque("invert_permute(Tensor permute) -> Tensor", _like)
def invert_permute(permute: Tensor) -> Tensor:
    if permute.ndim != 1 or permute.dtype not in INDEX_TYPES:
        raise ValueError("permute must be int32 or int64 in one axis")
    inverse = torch.full_like(permute, -1)
    if count := permute.numel():
        places = torch.arange(count, dtype=permute.dtype, device=permute.device)
        inverse.scatter_(0, permute.long(), places)
        require(inverse.min() >= 0, "permute has an entry twice, so it has no inverse")
    return inverse


@opaque(
    "segment_sum_csr(SymInt batch_size, Tensor csr_seg, Tensor values) -> Tensor",
    lambda batch_size, csr_seg, values: values.new_empty(csr_seg.numel() - 1),
)
def segment_sum_csr(batch_size: int, csr_seg: Tensor, values: Tensor) -> Tensor:
    """The sums of the values between neighbours in `batch_size * csr_seg`."""
    if values.ndim != 1 or values.dtype is torch.bool or not csr_seg.numel():
        raise ValueError("segment_sum_csr takes numbers in one axis, and at least one offset")
    edges = csr_seg if batch_size == 1 else csr_seg.long() * batch_size
    check_ascending(edges, "csr_seg times batch_size", values.numel())
    if values.is_floating_point():  # Differences of running sums would lose digits.
        return torch.segment_reduce(values, "sum", offsets=edges, unsafe=True)
    sums = complete_cumsum(values.long())
    return _narrowed(sums.index_select(0, edges).diff(), values.dtype)
