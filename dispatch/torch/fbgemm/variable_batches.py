"""Features whose batch sizes differ. Empty bags fill them to one size, for one kernel call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class VariableBatch:
    """`sizes[f][r]` is the number of feature f's bags that came from rank r."""

    def __init__(self, sizes: Any, dims: Sequence[int]) -> None:
        self.sizes, self.dims = np.array(sizes), np.array(dims)
        is_table = self.sizes.ndim == 2 and self.sizes.dtype.kind == "i"
        if not is_table or len(self.sizes) != len(dims) or (self.sizes < 0).any():
            raise ValueError(
                f"batch_size_per_feature_per_rank must hold a count for each rank, for each of the"
                f" {len(dims)} features, but it is {sizes!r:.200}"
            )

    def filled(self, offsets: Tensor) -> Tensor:
        totals = self.sizes.sum(1)
        if offsets.shape != (totals.sum() + 1,):
            raise ValueError(
                f"batch_size_per_feature_per_rank counts {totals.sum()} bags, but offsets has the"
                f" shape {list(offsets.shape)}"
            )
        bags = _starts(totals)[:, None] + np.minimum(np.arange(totals.max()), totals[:, None])
        return offsets[_beside(offsets, np.append(bags, totals.sum()))]

    def flattened(self, pooled: Tensor, out: Tensor | None, out_offsets: Tensor | None) -> Tensor:
        """The real bags' results, by rank and then by feature.

        With `out`, each of those blocks is written there, from `out_offsets[rank][feature]` on.
        """
        counts = self.sizes.T.ravel()
        features = np.tile(np.arange(len(self.dims)), self.sizes.shape[1])
        lengths = counts * self.dims[features]
        places = _places(out, out_offsets, lengths, self.sizes.T.shape)
        # Whole chunks are moved, which takes fewer indices than single values.
        chunk = int(np.gcd.reduce([*self.dims, *places, 0 if out is None else len(out)]))
        samples = _runs((self.sizes.cumsum(1) - self.sizes).T.ravel(), counts)
        features = features.repeat(counts)
        starts = samples * pooled.shape[1] + _starts(self.dims)[features]
        sources = _runs(starts // chunk, self.dims[features] // chunk)
        chunks = pooled.view(-1, chunk).index_select(0, _beside(pooled, sources))
        if out is None:
            return chunks.view(-1)
        targets = _beside(out, _runs(places // chunk, lengths // chunk))
        out.view(-1, chunk).index_copy_(0, targets, chunks.to(out.dtype))
        return out


def _places(
    out: Tensor | None, offsets: Tensor | None, lengths: NDArray[Any], shape: tuple[int, ...]
) -> NDArray[Any]:
    if out is None and offsets is None:
        return _starts(lengths)
    if out is None or offsets is None or out.dim() != 1 or offsets.shape != shape:
        raise ValueError(
            f"a flat vbe_output goes with vbe_output_offsets of the shape {list(shape)}"
        )
    places = np.array(offsets.tolist()).ravel()
    used = np.flatnonzero(lengths)[np.argsort(places[lengths > 0])]
    edges = np.stack([places[used], places[used] + lengths[used]], 1)
    if (np.diff([0, *edges.ravel(), len(out)]) < 0).any():
        raise ValueError("vbe_output_offsets puts results on one another, or outside vbe_output")
    return places


def _starts(counts: NDArray[Any]) -> NDArray[Any]:
    starts: NDArray[Any] = counts.cumsum() - counts
    return starts


def _runs(starts: NDArray[Any], counts: NDArray[Any]) -> NDArray[Any]:
    """`counts[i]` numbers from `starts[i]` on, for each i in turn."""
    runs: NDArray[Any] = (starts - _starts(counts)).repeat(counts) + np.arange(counts.sum())
    return runs


def _beside(tensor: Tensor, indices: NDArray[Any]) -> Tensor:
    return torch.from_numpy(indices).to(tensor.device)
