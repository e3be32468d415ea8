"""Jagged data and layout."""

from collections.abc import Collection

from dispatch.plugin import Kernel, Signature

from ..native import native_kernel


def _copying(signature: Signature) -> float:
    return float(signature["items"] * (0.001 + signature["item_bytes"] / 12_000))


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        native_kernel("lengths_to_offsets", lambda s: s["count"] / 2000, out="contiguous"),
        native_kernel("jagged_to_padded_dense", _copying, out="contiguous"),
        native_kernel("dense_to_jagged", _copying, out="contiguous"),
        native_kernel(
            "permute_pooled_embeddings", lambda s: s["size"] * s["itemsize"] / 12_000, out="rows"
        ),
        native_kernel(
            "permute_sparse_features",
            lambda s: s["items"] * s["item_bytes"] / 12_000 + s["bags"] / 2000,
        ),
        native_kernel(
            "block_bucketize",
            lambda s: s["items"] / 250 + s["bags"] / 2000,
            options=("weighted", "uneven"),
        ),
    ]
