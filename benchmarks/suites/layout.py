"""The jagged and layout ops against FBGEMM."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import fbgemm_gpu  # noqa: F401 (registers torch.ops.fbgemm)
import numpy as np
import torch

import dispatch

from ..harness import Contest, Row, identical

FEATURES, DIM, LONGEST, SHARDS = 26, 64, 16, 8
fbgemm = torch.ops.fbgemm
Pair = tuple[tuple[Any, ...], Callable[[], Any]]


def rows() -> Iterator[Row]:
    for make in (
        lengths_to_offsets,
        jagged_to_padded_dense,
        dense_to_jagged,
        permute_pooled_embeddings,
        permute_sparse_features,
        block_bucketize,
    ):
        for batch in (32, 2048):
            yield Row(
                f"{make.__name__}, batch {batch}", 1.2, functools.partial(contest, make, batch)
            )


def contest(make: Callable[[np.random.Generator, Any], Pair], batch: int, threads: int) -> Contest:
    rng = np.random.default_rng(0)
    arguments, peer = make(rng, rng.integers(0, LONGEST + 1, (FEATURES, batch)))
    ours = functools.partial(dispatch.call, make.__name__, *arguments)
    return Contest([ours], {"fbgemm": [peer]}, _agree)


def _agree(ours: Any, theirs: Any) -> None:
    if not isinstance(ours, tuple):
        return identical(ours, theirs)
    made = [array.reshape(-1) for array in ours if array is not None]
    for mine, other in zip(made, (t for t in theirs if t is not None), strict=True):
        identical(mine, other.reshape(-1))
    return None


def _peer(operator: Any, *arguments: Any) -> Callable[[], Any]:
    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(converted, value))
        return torch.tensor(value) if isinstance(value, np.ndarray) else value

    return functools.partial(operator.default, *map(converted, arguments))


def _edges(lengths: Any) -> Any:
    return np.cumsum(np.r_[0, lengths])


def lengths_to_offsets(rng: np.random.Generator, lengths: Any) -> Pair:
    return (lengths.ravel(),), _peer(fbgemm.asynchronous_complete_cumsum, lengths.ravel())


def jagged_to_padded_dense(rng: np.random.Generator, lengths: Any) -> Pair:
    offsets = _edges(lengths[0])
    values = rng.standard_normal((offsets[-1], DIM), np.float32)
    return (values, offsets, LONGEST), _peer(
        fbgemm.jagged_to_padded_dense_forward, values, [offsets], [LONGEST]
    )


def dense_to_jagged(rng: np.random.Generator, lengths: Any) -> Pair:
    offsets = _edges(lengths[0])
    dense = rng.standard_normal((len(offsets) - 1, LONGEST, DIM), np.float32)
    return (dense, offsets), _peer(
        fbgemm.dense_to_jagged_forward, dense, [offsets], int(offsets[-1])
    )


def permute_pooled_embeddings(rng: np.random.Generator, lengths: Any) -> Pair:
    dims, order = rng.choice([16, 64, 128], FEATURES), rng.permutation(FEATURES)
    pooled = rng.standard_normal((lengths.shape[1], dims.sum()), np.float32)
    inverse = (_edges(dims[order]), np.argsort(order))
    return (pooled, dims, order), _peer(
        fbgemm.permute_pooled_embs, pooled, _edges(dims), order, *inverse
    )


def permute_sparse_features(rng: np.random.Generator, lengths: Any) -> Pair:
    arguments = (
        rng.permutation(FEATURES).astype(np.int32),
        lengths,
        rng.integers(0, 10**6, lengths.sum()),
    )
    return arguments, _peer(fbgemm.permute_2D_sparse_data, *arguments)


def block_bucketize(rng: np.random.Generator, lengths: Any) -> Pair:
    ids, blocks = rng.integers(0, 10**6, lengths.sum()), np.full(FEATURES, 10**6 // SHARDS)
    peer = _peer(
        fbgemm.block_bucketize_sparse_features, lengths.ravel(), ids, False, True, blocks, SHARDS
    )
    return (lengths, ids, blocks, SHARDS), peer
