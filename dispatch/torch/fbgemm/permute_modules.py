"""FBGEMM's two classes that reorder the blocks of columns in pooled embeddings."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor


def _lists(
    dims: Sequence[int], permute: Sequence[int], device: torch.device | None
) -> dict[str, Tensor]:
    if sorted(permute) != list(range(len(dims))):
        raise ValueError(f"permute must name each of {len(dims)} blocks once, but is {permute}")
    lists = {
        "_offset_dim_list": itertools.accumulate(dims, initial=0),
        "_permute": permute,
        "_inv_permute": sorted(permute, key=permute.__getitem__),
        "_inv_offset_dim_list": itertools.accumulate((dims[at] for at in permute), initial=0),
    }
    return {
        name: torch.tensor(list(numbers), dtype=torch.int64, device=device)
        for name, numbers in lists.items()
    }


class PermutePooledEmbeddings:
    """Block i of the result is block `permute[i]` of [batch, sum(embs_dims)]."""

    _offset_dim_list: Tensor
    _permute: Tensor
    _inv_offset_dim_list: Tensor
    _inv_permute: Tensor

    def __init__(
        self, embs_dims: list[int], permute: list[int], device: torch.device | None = None
    ) -> None:
        vars(self).update(_lists(embs_dims, permute, device))

    def __call__(self, pooled_embs: Tensor) -> Tensor:
        permuted: Tensor = torch.ops.fbgemm.permute_pooled_embs_auto_grad(
            pooled_embs,
            self._offset_dim_list,
            self._permute,
            self._inv_offset_dim_list,
            self._inv_permute,
        )
        return permuted


class PermutePooledEmbeddingsSplit(torch.nn.Module):
    """The same as a module, whose buffers are in FBGEMM's checkpoints."""

    def __init__(
        self, embs_dims: list[int], permute: list[int], device: torch.device | None = None
    ) -> None:
        super().__init__()
        for name, tensor in _lists(embs_dims, permute, device).items():
            self.register_buffer(name, tensor)

    forward = PermutePooledEmbeddings.__call__
