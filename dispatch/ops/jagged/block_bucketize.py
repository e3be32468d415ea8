"""`block_bucketize`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_indices, as_int, check_ndim, entry
from ...arrays.holders import Array, device_of
from ...arrays.transfers import download
from ...runtime.operands import Lengths, Values
from ...runtime.options import FLAG
from ...runtime.signature import Signature
from ...runtime.spec import OpSpec, Prepared, Results, Work
from ..definition import Examples, core_op, keyed_by
from .arguments import as_companion, as_feature_lengths, check_lengths

NAME = "block_bucketize"
MAX_SHARDS = 2**31 - 1


class BucketizeOperands(NamedTuple):
    """All contiguous. `weights` may be None."""

    lengths: Lengths
    indices: Values
    block_sizes: Values
    shards: int
    weights: Values


def prepare(
    lengths: Lengths,
    indices: ArrayLike,
    block_sizes: ArrayLike,
    shards: int,
    weights: ArrayLike | None = None,
    *,
    backend: str | None = None,
) -> Prepared:
    """Deal ids out to shards: (lengths [shards, features, batch], indices, weights, positions).

    With `s = block_sizes[t]`, an id below `s * shards` goes to shard `id // s` as `id % s`, and
    any other to shard `id % shards` as `id // shards`. A bag keeps its order, and `positions[i]`
    is where input i went.
    """
    ids = as_indices(indices, "indices", None)
    check_ndim(ids, "indices", 1)
    device = device_of(ids)
    counts = as_feature_lengths(lengths, device)
    blocks = as_indices(block_sizes, "block_sizes", device)
    if blocks.shape != counts.shape[:1]:
        raise ValueError(
            f"block_sizes has shape {blocks.shape}, but there are {len(counts)} features"
        )
    if not 1 <= (parts := as_int(shards, "shards")) <= MAX_SHARDS:
        raise ValueError(f"shards must be from 1 to {MAX_SHARDS}, not {parts}")
    companion = as_companion(weights, len(ids), "indices", device)
    key = (device, companion is not None, len(ids).bit_length(), (parts * counts.size).bit_length())
    return key, (counts, ids, blocks, parts, companion)


def results(signature: Signature, *operands: Any) -> Results:
    lengths, indices, _, shards, weights = operands
    return (
        ((shards, *lengths.shape), lengths.dtype),
        (indices.shape, indices.dtype),
        None if weights is None else (weights.shape, weights.dtype),
        (indices.shape, np.int64),
    )


def diagnose(
    signature: Signature, lengths: Lengths, indices: Array, block_sizes: Array, *_: Any
) -> None:
    check_lengths(lengths, len(indices), "indices")
    for name, array, least in (("block_sizes", block_sizes, 1), ("indices", indices, 0)):
        array = download(array)
        for position in np.flatnonzero(array < least):
            value = entry(array, int(position))
            raise ValueError(f"{name} has {value} at position {position}, outside [{least}, 2**63)")


def reference(signature: Signature, *operands: Any) -> tuple[Array, ...]:
    diagnose(signature, *operands)
    lengths, indices, block_sizes, shards, weights = operands
    bags = np.repeat(np.arange(lengths.size), lengths.reshape(-1))
    ids = indices.astype(np.int64)
    block, within = np.divmod(ids, block_sizes[bags // max(lengths.shape[1], 1)])
    in_blocks = block < shards
    targets = np.where(in_blocks, block, ids % shards) * lengths.size + bags
    order = np.argsort(targets, kind="stable")
    positions = np.empty(len(order), np.int64)
    positions[order] = np.arange(len(order))
    counts = np.bincount(targets, minlength=shards * lengths.size).astype(lengths.dtype)
    local = np.where(in_blocks, within, ids // shards).astype(indices.dtype)
    moved = None if weights is None else weights[order]
    return counts.reshape(shards, *lengths.shape), local[order], moved, positions


def work(
    signature: Signature, lengths: Lengths, indices: Array, _: Array, shards: int, weights: Array
) -> Work:
    moved = 2 * (indices.nbytes + (0 if weights is None else weights.nbytes))
    return Work(moved + 8 * len(indices) + (shards + 1) * lengths.nbytes)


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=BucketizeOperands,
    options={"weighted": FLAG},
    describe=keyed_by(NAME, ["weighted"], ["items", "bags"]),
    results=results,
    reference=reference,
    reference_cost=lambda s, threads: 60 + 0.08 * s["items"] + 0.005 * s["bags"],
    diagnose=diagnose,
    work=work,
    cases=EXAMPLES.bucketize_cases,
    workloads=EXAMPLES.BUCKETIZE_WORKLOADS,
)
block_bucketize = core_op(SPEC, prepare, tuple[NDArray[Any], NDArray[Any], Any, NDArray[np.int64]])
