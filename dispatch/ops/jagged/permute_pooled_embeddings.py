"""`permute_pooled_embeddings`."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_indices, check_ndim
from ...arrays.holders import Array, device_of
from ...arrays.reading import as_array
from ...arrays.transfers import download
from ...runtime.operands import Lengths, Permutation, Values
from ...runtime.recipes import FIRST_AXIS, Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Operands, OpSpec, Prepared, Work
from ...tables.formats import has_direct_rows
from ..definition import Examples, core_op, keyed_by
from .arguments import as_items

NAME = "permute_pooled_embeddings"


class PooledOperands(NamedTuple):
    """`pooled` has contiguous rows. The int64 [n, 3] `segments` are checked and cover the result.

    Each is the first column in the result, the first column in `pooled`, and a width above 0.
    """

    pooled: Values
    segments: Array


def prepare(
    pooled: ArrayLike,
    dims: Lengths,
    permutation: Permutation,
    *,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """Reorder the column blocks of [batch, sum(dims)]: the result's i-th is `permutation[i]`."""
    matrix = as_array(pooled, "pooled")
    check_ndim(matrix, "pooled", 2)
    if matrix.dtype.hasobject or not has_direct_rows(matrix):
        matrix = as_items(matrix, "pooled", 2)
    sizes, order = _integers(dims, "dims"), _integers(permutation, "permutation")
    key = (device_of(matrix), matrix.itemsize, matrix.size.bit_length(), len(sizes).bit_length())
    return key, (matrix, _segments_across(matrix.shape[1], sizes, order))


def guard(call: Recipe, pooled: Array, segments: Array) -> Operands:
    lists = (call.argument("dims"), call.argument("permutation"))
    matrix = call.batched("pooled", pooled, FIRST_AXIS)
    return matrix, call.computed(_segments_across, pooled.shape[1], *lists)


def _integers(value: Any, name: str) -> Array:
    array = as_indices(value, name, None)
    check_ndim(array, name, 1)
    return array


def _segments_across(columns: int, *lists: Array) -> NDArray[np.int64]:
    width, segments = _segments(*(tuple(download(each).tolist()) for each in lists))
    if width != columns:
        raise ValueError(f"dims sum to {width}, but pooled has {columns} columns")
    return segments


@functools.lru_cache(maxsize=256)
def _segments(dims: tuple[int, ...], permutation: tuple[int, ...]) -> tuple[int, NDArray[np.int64]]:
    for position, dim in enumerate(dims):
        if dim < 0:
            raise ValueError(f"dims has {dim} at position {position}, which is negative")
    if len(permutation) != len(dims):
        raise ValueError(f"permutation has {len(permutation)} entries, but dims has {len(dims)}")
    starts = list(itertools.accumulate(dims, initial=0))
    segments: list[list[int]] = []
    seen, column = set(), 0
    for position, block in enumerate(permutation):
        if not 0 <= block < len(dims):
            raise IndexError(
                f"permutation has {block} at position {position},"
                f" outside the range [0, {len(dims)})"
            )
        if block in seen:
            raise ValueError(f"permutation has {block} again at position {position}")
        seen.add(block)
        if segments and segments[-1][1] + segments[-1][2] == starts[block]:
            segments[-1][2] += dims[block]
        elif dims[block]:
            segments.append([column, starts[block], dims[block]])
        column += dims[block]
    return column, np.array(segments if column < 2**63 else [], np.int64).reshape(-1, 3)


def reference(signature: Signature, pooled: Array, segments: Array, *, out: Array = None) -> Array:
    if out is None:
        out = np.empty(pooled.shape, pooled.dtype)
    for target, source, width in segments.tolist():
        out[:, target : target + width] = pooled[:, source : source + width]
    return out


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=PooledOperands,
    guard=guard,
    describe=keyed_by(NAME, ["itemsize"], ["size", "segments"]),
    result=lambda signature, pooled, segments: (pooled.shape, pooled.dtype),
    reference=reference,
    reference_cost=lambda s, threads: 2 + s["segments"] + s["size"] * s["itemsize"] / 4000,
    work=lambda signature, pooled, segments: Work(2 * pooled.nbytes),
    cases=EXAMPLES.pooled_cases,
    workloads=EXAMPLES.POOLED_WORKLOADS,
)
permute_pooled_embeddings = core_op(SPEC, prepare, NDArray[Any])
