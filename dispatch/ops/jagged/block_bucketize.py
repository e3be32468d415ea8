"""`block_bucketize`."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_indices, as_int, check_ndim, entry
from ...arrays.holders import Array, device_of
from ...arrays.transfers import download
from ...runtime.operands import Lengths, Values
from ...runtime.options import FLAG
from ...runtime.recipes import FIRST_AXIS, Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Operands, OpSpec, Prepared, Results, Work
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
    is where input i went. Blocks differ in size if `block_sizes` is [features, shards].
    """
    ids = as_indices(indices, "indices", None)
    check_ndim(ids, "indices", 1)
    device = device_of(ids)
    counts = as_feature_lengths(lengths, device)
    blocks = as_indices(block_sizes, "block_sizes", device)
    if not 1 <= (parts := as_int(shards, "shards")) <= MAX_SHARDS:
        raise ValueError(f"shards must be from 1 to {MAX_SHARDS}, not {parts}")
    if blocks.shape not in ((len(counts),), (len(counts), parts)):
        raise ValueError(
            f"block_sizes has shape {blocks.shape},"
            f" but there are {len(counts)} features and {parts} shards"
        )
    companion = as_companion(weights, len(ids), "indices", device)
    bags = counts.size.bit_length() + parts.bit_length() - 1
    key = (device, companion is not None, blocks.ndim == 2, len(ids).bit_length(), bags)
    return key, (counts, ids, blocks, parts, companion)


def guard(call: Recipe, *operands: Any) -> Operands:
    lengths, indices, block_sizes, shards, weights = operands
    if weights is not None:
        call.size("weights", equals=call.size("indices"))
    return (
        call.passed("lengths", lengths, slice(1, None)),
        call.passed("indices", indices, FIRST_AXIS),
        call.passed("block_sizes", block_sizes),
        shards,
        call.passed("weights", weights),
    )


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
    smallest = 0 if signature["uneven"] else 1
    for name, array, least in (("block_sizes", block_sizes, smallest), ("indices", indices, 0)):
        array = download(array)
        for position in np.flatnonzero(array < least):
            value = entry(array, int(position))
            raise ValueError(f"{name} has {value} at position {position}, outside [{least}, 2**63)")


def reference(signature: Signature, *operands: Any) -> tuple[Array, ...]:
    diagnose(signature, *operands)
    lengths, indices, block_sizes, shards, weights = operands
    bags = np.repeat(np.arange(lengths.size), lengths.reshape(-1))
    ids = indices.astype(np.int64)
    if signature["uneven"]:
        block, within = _in_uneven_blocks(ids, lengths, block_sizes)
    else:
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


def _in_uneven_blocks(ids: Array, lengths: Lengths, sizes: Array) -> tuple[Array, Array]:
    block, within = np.empty_like(ids), np.empty_like(ids)
    bounds = itertools.pairwise([0, *np.cumsum(lengths.sum(axis=1, dtype=np.int64)).tolist()])
    for row, (start, end) in zip(sizes.tolist(), bounds, strict=True):
        # No id reaches an edge past int64.
        edges = np.array([edge for edge in itertools.accumulate(row, initial=0) if edge < 2**63])
        block[start:end] = np.searchsorted(edges, ids[start:end], side="right") - 1
        within[start:end] = ids[start:end] - edges[block[start:end]]
    return block, within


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
    options={"weighted": FLAG, "uneven": FLAG},
    guard=guard,
    describe=keyed_by(NAME, ["weighted", "uneven"], ["items", "bags"]),
    results=results,
    reference=reference,
    reference_cost=lambda s, threads: 60 + 0.08 * s["items"] + 0.005 * s["bags"],
    diagnose=diagnose,
    work=work,
    cases=EXAMPLES.bucketize_cases,
    workloads=EXAMPLES.BUCKETIZE_WORKLOADS,
)
block_bucketize = core_op(SPEC, prepare, tuple[NDArray[Any], NDArray[Any], Any, NDArray[np.int64]])
