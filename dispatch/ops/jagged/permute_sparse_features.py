"""`permute_sparse_features`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_indices, check_ndim, entry
from ...arrays.holders import Array, device_of
from ...arrays.transfers import download
from ...runtime.operands import Lengths, Permutation, Values
from ...runtime.recipes import FIRST_AXIS, Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Operands, OpSpec, Prepared, Results, Work
from ..bags.faults import outside
from ..definition import Examples, core_op, keyed_by
from .arguments import as_companion, as_feature_lengths, as_items, check_lengths, item_bytes

NAME = "permute_sparse_features"


class SparseOperands(NamedTuple):
    """All contiguous. `weights` may be None."""

    permutation: Permutation
    lengths: Lengths
    values: Values
    weights: Values


def prepare(
    permutation: Permutation,
    lengths: Lengths,
    values: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    backend: str | None = None,
) -> Prepared:
    """Reorder, repeat or drop features, giving (lengths, values, weights or None).

    `lengths` is [features, batch], and feature i of the result is feature `permutation[i]`.
    """
    items = as_items(values, "values", 1)
    device = device_of(items)
    order = as_indices(permutation, "permutation", device)
    check_ndim(order, "permutation", 1)
    counts = as_feature_lengths(lengths, device)
    companion = as_companion(weights, len(items), "values", device)
    size = item_bytes(items, 1) + (0 if companion is None else item_bytes(companion, 1))
    key = (device, size, len(items).bit_length(), counts.size.bit_length(), len(order).bit_length())
    return key, (order, counts, items, companion)


def guard(call: Recipe, order: Array, lengths: Array, values: Array, weights: Array) -> Operands:
    if weights is not None:
        call.size("weights", equals=call.size("values"))
    return (
        call.passed("permutation", order),
        call.passed("lengths", lengths, slice(1, None)),
        call.passed("values", values, FIRST_AXIS),
        call.passed("weights", weights),
    )


def results(signature: Signature, order: Array, lengths: Array, *jagged: Array) -> Results:
    moved = (None if x is None else ((None, *x.shape[1:]), x.dtype) for x in jagged)
    return ((len(order), lengths.shape[1]), lengths.dtype), *moved


def diagnose(
    signature: Signature, permutation: Permutation, lengths: Lengths, values: Array, _: Array
) -> None:
    permutation = download(permutation)
    for position in np.flatnonzero(outside(permutation, len(lengths))):
        raise IndexError(
            f"permutation has {entry(permutation, int(position))} at position {position},"
            f" outside the range [0, {len(lengths)})"
        )
    check_lengths(lengths, len(values), "values")


def reference(
    signature: Signature, permutation: Permutation, lengths: Lengths, values: Array, weights: Array
) -> tuple[Array, ...]:
    diagnose(signature, permutation, lengths, values, weights)
    edges = [0, *np.cumsum(lengths.sum(axis=1, dtype=np.int64)).tolist()]

    def permuted(array: Array) -> Array:
        parts = [array[edges[feature] : edges[feature + 1]] for feature in permutation.tolist()]
        return np.concatenate([array[:0], *parts], dtype=array.dtype)

    return lengths[permutation], permuted(values), None if weights is None else permuted(weights)


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=SparseOperands,
    guard=guard,
    describe=keyed_by(NAME, ["item_bytes"], ["items", "bags", "features"]),
    results=results,
    reference=reference,
    reference_cost=lambda s, threads: (
        30 + s["features"] + s["bags"] / 400 + s["items"] * s["item_bytes"] / 8000
    ),
    diagnose=diagnose,
    work=lambda s, order, lengths, values, _: Work(
        2 * (lengths.nbytes + len(values) * s["item_bytes"])
    ),
    cases=EXAMPLES.sparse_cases,
    workloads=EXAMPLES.SPARSE_WORKLOADS,
)
permute_sparse_features = core_op(SPEC, prepare, tuple[NDArray[Any], NDArray[Any], Any])
