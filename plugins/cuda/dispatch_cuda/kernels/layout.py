"""Jagged data and layout."""

from __future__ import annotations

import numpy as np

from dispatch.plugin import Signature

from ..arrays import CudaArray, output
from ..native import library
from .common import kernel

WIDEST_MOVE = 16


def _offsets(signature: Signature, lengths: CudaArray, out: CudaArray | None = None) -> CudaArray:
    out = output(out, (len(lengths) + 1,), np.int64)
    library.lengths_to_offsets(lengths, out)
    return out


def _pad(
    signature: Signature,
    values: CudaArray,
    offsets: CudaArray,
    width: int,
    padding: bytes,
    out: CudaArray | None = None,
) -> CudaArray:
    out = output(out, (len(offsets) - 1, width, *values.shape[1:]), values.dtype)
    pattern = CudaArray.of(np.frombuffer(padding * WIDEST_MOVE, np.uint8)) if any(padding) else None
    library.jagged_to_padded_dense(
        values, len(values), offsets, width, signature["item_bytes"], pattern, out
    )
    return out


def _unpad(
    signature: Signature,
    dense: CudaArray,
    offsets: CudaArray,
    total: int,
    out: CudaArray | None = None,
) -> CudaArray:
    library.require_closed_offsets(offsets, total)  # Before a bad total is allocated.
    out = output(out, (total, *dense.shape[2:]), dense.dtype)
    library.dense_to_jagged(dense, offsets, dense.shape[1], signature["item_bytes"], total, out)
    return out


def _permute(
    signature: Signature, pooled: CudaArray, segments: CudaArray, out: CudaArray | None = None
) -> CudaArray:
    out = output(out, pooled.shape, pooled.dtype)
    library.permute_pooled_embeddings(pooled, segments, *pooled.shape, pooled.itemsize, out)
    return out


KERNELS = [
    kernel("lengths_to_offsets", _offsets, lambda s: 24 * s["count"]),
    kernel("jagged_to_padded_dense", _pad, lambda s: 2 * s["items"] * s["item_bytes"]),
    kernel("dense_to_jagged", _unpad, lambda s: 2 * s["items"] * s["item_bytes"]),
    kernel("permute_pooled_embeddings", _permute, lambda s: 2 * s["size"] * s["itemsize"]),
]
