"""Reordering and sharding the features of a batch."""

from __future__ import annotations

import math

import numpy as np

from dispatch.plugin import Signature

from ..arrays import CudaArray, output
from ..native import library
from .common import kernel

# `Moved` in sparse_features.h: items, their new array, and the bytes of one.
Moved = tuple[CudaArray | None, CudaArray | None, int]


def _moved(items: CudaArray | None, count: int) -> Moved:
    if items is None:
        return None, None, 0
    item = items.shape[1:]
    return items, output(None, (count, *item), items.dtype), math.prod(item) * items.itemsize


def _permute(
    signature: Signature,
    permutation: CudaArray,
    lengths: CudaArray,
    values: CudaArray,
    weights: CudaArray | None,
) -> tuple[CudaArray | None, ...]:
    new_lengths = output(None, (len(permutation), lengths.shape[1]), lengths.dtype)
    moved: list[Moved] = []

    def allocate(count: int) -> list[Moved]:
        moved.extend(_moved(items, count) for items in (values, weights))
        return moved

    library.permute_sparse_features(
        permutation, lengths, len(lengths), len(values), new_lengths, allocate
    )
    return new_lengths, *(new for _, new, _ in moved)


def _bucketize(
    signature: Signature,
    lengths: CudaArray,
    indices: CudaArray,
    block_sizes: CudaArray,
    shards: int,
    weights: CudaArray | None,
) -> tuple[CudaArray | None, ...]:
    counts = output(None, (shards, *lengths.shape), lengths.dtype)
    ids, positions = (output(None, indices.shape, dtype) for dtype in (indices.dtype, np.int64))
    moved = _moved(weights, len(indices))
    library.block_bucketize(lengths, indices, block_sizes, shards, moved, counts, ids, positions)
    return counts, ids, moved[1], positions


KERNELS = [
    kernel(
        "permute_sparse_features",
        _permute,
        lambda s: 2 * s["items"] * s["item_bytes"] + 32 * s["bags"],
    ),
    kernel(
        "block_bucketize",
        _bucketize,
        lambda s: 40 * s["items"] + 32 * s["bags"],
        options=("weighted",),
    ),
]
