"""`table_batched_embedding_bag`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays.convert import as_choice
from ...arrays.holders import Array
from ...runtime.operands import Ids, Lengths, Offsets, Role, Weights
from ...runtime.recipes import Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Expected, Operands, OpSpec, Prepared, Work
from ...tables.decoding import read_rows
from ...tables.group import TableGroup, as_group
from ...tables.group_arguments import PRUNED
from ..definition import Examples, core_op
from ..table_options import GROUP_OPTIONS
from .features import (
    Feature,
    as_feature_bags,
    bytes_looked_up,
    checked_features,
    diagnose_features,
    group_signature,
    mean_dim,
    remapped,
    wrapped_features,
)
from .forms import BAG_OPTIONS, BOUNDS, Bags
from .guarded import guarded_features
from .modes import MODE_OPTION, as_modes, check_modes, feature_modes
from .pooling import Pooling, RowReader
from .pooling_bounds import expected_pooling
from .rounding import ROUNDING_OPTIONS, as_out_type, expected_rounded, result_type

NAME = "table_batched_embedding_bag"
MODES = ("sum", "mean", "max", "none")


class GroupOperands(NamedTuple):
    """`offsets` has `features * batch + 1` entries. A remapped row must be checked too.

    There -1 is pruned, and any other row outside the table is invalid. The signature's "tables" are
    (dtype, layout, dim) and its "features" their positions.
    """

    group: Annotated[TableGroup, Role.TABLE]
    indices: Ids
    offsets: Offsets
    batch: int
    weights: Weights
    skip: bool


def prepare(
    group: TableGroup | Any,
    indices: Ids,
    offsets: Offsets = None,
    *,
    lengths: Lengths = None,
    mode: Literal["sum", "mean", "max", "none"] | Sequence[str] | Mapping[Any, str] = "sum",
    per_sample_weights: Weights = None,
    bounds: Literal["raise", "skip", "warn", "wrap"] = "raise",
    out_dtype: Any = None,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """Pool every feature of a group at once, giving float32 [batch, sum of the features' dims].

    The layout is FBGEMM's: for T features there are `T * batch + 1` offsets, or `T * batch`
    lengths, bag (t, b) is number `t * batch + b`, and indices are local to their table.
    If the group has `feature_names`, `indices` may instead hold each feature's bags by name, as a
    mapping, a DataFrame, an Arrow table or a KeyedJaggedTensor.
    `mode="none"` pools nothing and gives [len(indices), dim]. A pruned row reads as zeros,
    whatever its weight, and counts in the mean. `mode` may list a mode for each feature, or map
    their names to modes. The other options are those of `embedding_bag`.
    """
    group = as_group(group)
    form = group.format
    indices, offsets, batch, weights = as_feature_bags(
        group, indices, offsets, lengths, per_sample_weights, bounds
    )
    mode = as_modes(mode, group, MODES)
    as_choice(bounds, "bounds", BOUNDS)
    check_modes(mode, group, weights, per_sample_weights)
    sizes = len(indices).bit_length(), batch.bit_length()
    rounding = None if out_dtype is None else as_out_type(out_dtype, form.sum_type)
    key = (form, indices.dtype, *sizes, mode, weights is not None, bounds, rounding)
    return key, (group, indices, offsets, batch, weights, bounds == "skip")


def guard(call: Recipe, *operands: Any) -> Operands:
    given = GroupOperands(*operands)
    *bags, rows = guarded_features(call, given)
    call.result_starts_with(rows)
    return *bags, given.skip


def result(signature: Signature, *operands: Any) -> tuple[tuple[int, int], np.dtype[Any]]:
    call = GroupOperands(*operands)
    form, is_pooled = call.group.format, signature["mode"] != "none"
    shape = (call.batch, form.width) if is_pooled else (call.indices.shape[0], form.dims[0])
    return shape, result_type(signature, form.sum_type)


def reference(signature: Signature, *operands: Any, out: Array = None) -> Array:
    call = wrapped_features(signature, GroupOperands(*operands))
    group, features, real = call.group, checked_features(call), call.group.format.sum_type
    if out is None:
        out = np.empty(*result(signature, *operands))
    for feature in features:
        pooling, place = _pooling(signature, group, feature, call.skip)
        read = functools.partial(read_rows, group.tables[feature.table], dtype=real)
        pooling.run(_through_remapping(group, feature.table, read), out[place], real)
    return out


def expected(signature: Signature, *operands: Any) -> Expected:
    call = wrapped_features(signature, GroupOperands(*operands))._replace(skip=True)
    group = call.group
    value, tolerance = np.zeros((2, *result(signature, *operands)[0]))
    for feature in checked_features(call):
        pooling, place = _pooling(signature, group, feature, True)
        through = functools.partial(_through_remapping, group, feature.table)
        value[place], tolerance[place] = expected_pooling(
            pooling, group.tables[feature.table], through
        )
    return expected_rounded(signature, Expected(value, tolerance))


def work(signature: Signature, *operands: Any) -> Work:
    group, indices, offsets, *_ = operands
    (rows, columns), dtype = result(signature, *operands)
    moved = bytes_looked_up(group, len(indices)) + indices.nbytes + offsets.nbytes
    return Work(
        moved + dtype.itemsize * rows * columns,
        len(indices) * group.format.width // len(group.dims),
    )


def reference_cost(signature: Signature, threads: int) -> float:
    per_lookup = 0.03 + 0.002 * mean_dim(signature)
    return float(80 * len(signature["features"]) + signature["lookups"] * per_lookup)


def _pooling(
    signature: Signature, group: TableGroup, feature: Feature, skip: bool
) -> tuple[Pooling, Any]:
    """How to pool a feature, and where in the result that goes."""
    mode, limit = feature_modes(signature)[feature.number], group.id_limit(feature.table)
    if mode != "none":
        bags = _without_pruned_weights(feature.bags, group.index_remapping[feature.table])
        return Pooling(bags, mode, limit, skip), np.s_[:, feature.columns]
    ids = feature.bags.indices
    bags_of_one = Bags(ids, np.arange(len(ids)), len(ids), None)
    return Pooling(bags_of_one, "sum", limit, skip), np.s_[feature.start : feature.start + len(ids)]


def _without_pruned_weights(bags: Bags, remapping: Array) -> Bags:
    """A pruned row's zeros times an infinite weight would be NaN."""
    if bags.weights is None or remapping is None or not len(remapping):
        return bags
    if np.isfinite(bags.weights).all():
        return bags
    is_pruned = remapping.take(bags.indices, mode="clip") == PRUNED
    return bags._replace(weights=np.where(is_pruned, 0, bags.weights))


def _through_remapping(group: TableGroup, table: int, read: RowReader) -> RowReader:
    def read_ids(ids: NDArray[Any]) -> NDArray[Any]:
        rows = remapped(group, table, ids)
        kept = read(rows[rows != PRUNED])
        values = np.zeros((*ids.shape, kept.shape[1]), kept.dtype)
        values[rows != PRUNED] = kept
        return values

    return read if group.index_remapping[table] is None else read_ids


EXAMPLES = Examples(__package__, "table_batched_cases")
SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=GroupOperands,
    options={**GROUP_OPTIONS, **BAG_OPTIONS, **ROUNDING_OPTIONS, "mode": MODE_OPTION},
    guard=guard,
    describe=lambda key: group_signature(NAME, key[:-1], out_dtype=key[-1]),
    result=result,
    reference=reference,
    reference_cost=reference_cost,
    diagnose=lambda signature, *operands: diagnose_features(signature, GroupOperands(*operands)),
    expected=expected,
    work=work,
    cases=EXAMPLES.cases,
    workloads=EXAMPLES.WORKLOADS,
)
table_batched_embedding_bag = core_op(SPEC, prepare, NDArray[np.float32])
