"""Gathering the results of several devices, for sharded inference."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .defining import composite


@composite("all_to_one_device(Tensor[] input_tensors, Device target_device) -> Tensor[]")
def all_to_one_device(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """A model on the meta device still names its real one."""
    return [tensor if tensor.is_meta else tensor.to(device) for tensor in tensors]


@composite("sum_reduce_to_one(Tensor[] input_tensors, Device target_device) -> Tensor")
def sum_reduce_to_one(tensors: Sequence[Tensor], device: torch.device) -> Tensor:
    if not tensors or any(tensor.shape != tensors[0].shape for tensor in tensors):
        raise ValueError(f"input_tensors need one shape, not {[tuple(x.shape) for x in tensors]}")
    first, *others = all_to_one_device(tensors, device)
    return functools.reduce(torch.add, others, first) if others else first.clone()


@composite(
    "merge_pooled_embeddings(Tensor[] pooled_embeddings, SymInt uncat_dim_size,"
    " Device target_device, SymInt cat_dim=1) -> Tensor"
)
def merge_pooled_embeddings(
    pooled: Sequence[Tensor], size: int, device: torch.device, axis: int
) -> Tensor:
    if axis not in (0, 1) or any(x.ndim != 2 or x.shape[1 - axis] != size for x in pooled):
        raise ValueError(
            f"the shapes {[tuple(x.shape) for x in pooled]} do not fit cat_dim={axis}"
            f" and uncat_dim_size={size}"
        )
    return torch.cat(all_to_one_device(pooled, device), axis)


@composite("is_uvm_tensor(Tensor t) -> bool")
def is_uvm_tensor(tensor: Tensor) -> bool:
    return False


@composite("new_unified_tensor(Tensor self, int[] sizes, bool is_host_mapped) -> Tensor")
def new_unified_tensor(beside: Tensor, sizes: Sequence[int], is_host_mapped: bool) -> Tensor:
    """On a CPU all memory is the host's, so either kind is a plain tensor."""
    if not (beside.is_cpu or beside.is_meta):
        raise NotImplementedError(f"dispatch's new_unified_tensor has no UVM for {beside.device}")
    return beside.new_empty(sizes)
