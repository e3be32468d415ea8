"""`embedding_bag`."""

from __future__ import annotations

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.bag_forms import WEIGHTS
from ...arrays.convert import as_choice, as_flag, as_floats, check_ndim
from ...arrays.holders import Array
from ...arrays.transfers import download
from ...runtime.errors import InvalidInput
from ...runtime.operands import Ids, Lengths, Offsets, Role, Values, Weights
from ...runtime.options import FLAG, Option
from ...runtime.recipes import Recipe
from ...runtime.signature import Signature, class_size
from ...runtime.spec import Expected, Operands, OpSpec, Prepared, Work
from ...tables.decoding import read_rows
from ...tables.formats import row_bytes
from ...tables.table import Table, as_table
from ..definition import Examples, core_op
from ..table_options import TABLE_OPTIONS
from .faults import check_offsets, diagnose_indices, find
from .forms import (
    BAG_OPTIONS,
    BOUNDS,
    MODES,
    NO_PADDING,
    Bags,
    as_bags,
    as_padding,
    bag_edges,
    is_unsigned,
    refuse_weights,
)
from .guarded import guarded_bags, guarded_padding
from .pooling import Pooling
from .pooling_bounds import expected_normalized, expected_pooling
from .rounding import ROUNDING_OPTIONS, as_out_type, expected_rounded, result_type
from .wrapping import wrapped


class BagOperands(NamedTuple):
    """What a kernel of `embedding_bag` is called with: `BagOperands(*operands)`.

    The values in `indices` and `offsets` are not checked yet. `weights` and `positional` may be
    None, `padding` is a row or -1, and `skip` says to leave out indices outside the table.
    `indices` is int32 or int64, or uint64 if the signature says "unsigned".
    """

    table: Annotated[Table, Role.TABLE]
    indices: Ids
    offsets: Offsets
    bag_count: int
    weights: Weights
    positional: Values
    padding: int
    skip: bool

    @property
    def bags(self) -> Bags:
        return Bags(self.indices, self.offsets, self.bag_count, self.weights)


def prepare(
    weight: Annotated[Table | ArrayLike, Role.TABLE],
    indices: Ids,
    offsets: Offsets = None,
    *,
    lengths: Lengths = None,
    mode: Literal["sum", "mean", "max"] = "sum",
    per_sample_weights: Weights = None,
    positional_weights: Array = None,
    padding_idx: int | None = None,
    include_last_offset: bool = False,
    l2_normalize: bool = False,
    bounds: Literal["raise", "skip", "warn", "wrap"] = "raise",
    out_dtype: Any = None,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """Pool the rows of `weight` that each bag of indices names, giving float32 [bags, dim].

    Bags are flat `indices` with `offsets` (each bag's start) or `lengths`, 2-D `indices`, a
    list of lists, an Arrow, polars or pandas list column, a SciPy sparse matrix or a nested
    tensor. An empty or null bag gives zeros.

    mode: "mean" divides by the count, also with weights. "max" propagates NaN.
    per_sample_weights: one weight per index, in the form of `indices`.
    positional_weights: entry j weighs the j-th index of every bag.
    padding_idx: a row that counts in neither the sum nor the divisor.
    include_last_offset: `offsets` ends with `len(indices)`.
    l2_normalize: scale each result to length 1.
    bounds: an index outside the table raises IndexError, is skipped, or is skipped with a warning.
        "wrap" reads row `index mod rows`.
    out_dtype: "float16" or "bfloat16" rounds the float32 result once, to nearest even.
    """
    weight = as_table(weight, "weight")
    form, closed = weight.format, as_flag(include_last_offset, "include_last_offset")
    given = (indices, offsets, lengths, per_sample_weights, closed)
    indices, offsets, count, weights = as_bags(*given, form.device, form.row.sum_type, bounds)
    as_choice(mode, "mode", MODES)
    as_choice(bounds, "bounds", BOUNDS)
    if mode == "max" and (weights is not None or positional_weights is not None):
        given = positional_weights if weights is None else per_sample_weights
        refuse_weights(mode, given, "positional_weights" if weights is None else WEIGHTS)
    if positional_weights is not None:
        positional_weights = as_floats(
            positional_weights, "positional_weights", form.device, form.row.sum_type
        )
        check_ndim(positional_weights, "positional_weights", 1)
    padding = NO_PADDING if padding_idx is None else as_padding(padding_idx, weight.rows)
    key = (
        form,
        indices.itemsize,
        mode,
        len(indices).bit_length(),
        count.bit_length(),
        weights is not None,
        positional_weights is not None,
        padding_idx is not None,
        as_flag(l2_normalize, "l2_normalize"),
        bounds,
        bounds == "wrap" and is_unsigned(indices),
        None if out_dtype is None else as_out_type(out_dtype, form.row.sum_type),
    )
    return key, (
        weight,
        indices,
        offsets,
        count,
        weights,
        positional_weights,
        padding,
        bounds == "skip",
    )


def guard(call: Recipe, *operands: Any) -> Operands:
    given = BagOperands(*operands)
    table, bags = call.table("weight", given.table), guarded_bags(call, given.bags)
    call.result_starts_with(bags.batch)
    positional = call.passed("positional_weights", given.positional)
    return table, *bags, positional, guarded_padding(call, given.padding), given.skip


def describe(key: tuple[Any, ...]) -> Signature:
    form, index_bytes, mode, lookup_bits, bag_bits, *options = key
    weighted, positional, padded, l2, bounds, unsigned, out_dtype = options
    sizes = {
        "lookups": class_size(lookup_bits),
        "bags": class_size(bag_bits),
        "table_bytes": form.size_class,
    }
    return Signature(
        "embedding_bag",
        form.device,
        sizes,
        **form.facts(),
        index=f"int{8 * index_bytes}",
        mode=str(mode),
        weighted=weighted,
        positional=positional,
        padded=padded,
        l2_normalize=l2,
        bounds=str(bounds),
        unsigned=unsigned,
        out_dtype=out_dtype,
    )


def result(signature: Signature, *operands: Any) -> tuple[tuple[int, int], np.dtype[Any]]:
    call = BagOperands(*operands)
    return (call.bag_count, call.table.dim), result_type(signature, call.table.format.row.sum_type)


def reference(signature: Signature, *operands: Any, out: Array = None) -> Array:
    table, pooling = _unpacked(signature, *operands)
    _check_bags(pooling)
    indices = pooling.bags.indices
    if not pooling.skip and len(indices) and not 0 <= indices.min() <= indices.max() < table.rows:
        raise InvalidInput
    if out is None:
        out = np.empty(*result(signature, *operands))
    real = table.format.row.sum_type
    pooling.run(lambda rows: read_rows(table, rows, real), out, real, signature["l2_normalize"])
    return out


def diagnose(signature: Signature, *operands: Any) -> Operands | None:
    table, pooling = _unpacked(signature, *operands)
    _check_bags(pooling)
    indices, offsets, *_ = pooling.bags
    is_warning = not pooling.skip and diagnose_indices(
        signature["bounds"], indices, offsets, table.rows
    )
    return BagOperands(*operands)._replace(skip=True) if is_warning else None


def expected(signature: Signature, *operands: Any) -> Expected:
    table, pooling = _unpacked(signature, *operands)
    sums = expected_pooling(pooling._replace(skip=True), table)
    if signature["l2_normalize"]:
        sums = expected_normalized(sums)
    return expected_rounded(signature, sums)


def work(signature: Signature, *operands: Any) -> Work:
    call = BagOperands(*operands)
    table, (indices, offsets, bags, weights) = call.table, call.bags
    moved = len(indices) * row_bytes(table.dtype, table.dim)
    moved += bags * table.dim * result_type(signature).itemsize
    moved += indices.nbytes + offsets.nbytes + (0 if weights is None else weights.nbytes)
    multiplies = weights is not None or bool(table.format.row.params)
    return Work(moved, len(indices) * table.dim * (1 + multiplies))


def reference_cost(signature: Signature, threads: int) -> float:
    per_value = 0.0006 if signature["dtype"] == "float32" else 0.002
    return 80 + float(signature["lookups"] * (0.03 + per_value * signature["dim"]))


def _unpacked(signature: Signature, *operands: Any) -> tuple[Table, Pooling]:
    call = BagOperands(*operands)
    call = wrapped(signature, call, call.table.rows)
    options = call.skip, call.padding, call.positional
    return call.table, Pooling(call.bags, signature["mode"], call.table.rows, *options)


def _check_bags(pooling: Pooling) -> None:
    indices, offsets, count, _ = pooling.bags
    offsets = download(offsets)
    check_offsets(offsets, count, len(indices))
    if pooling.positional is None:
        return
    covered = len(pooling.positional)

    def lengths(bags: slice) -> NDArray[np.int64]:
        return np.diff(bag_edges(offsets, len(indices), bags.start, bags.stop))

    bag, _ = find(count, lambda bags: lengths(bags) > covered)
    if bag is not None:
        raise ValueError(
            f"positional_weights has {covered} entries,"
            f" but bag {bag} has {lengths(slice(bag, bag + 1))[0]}"
        )


EXAMPLES = Examples(__package__, "embedding_bag_cases")
SPEC = OpSpec(
    name="embedding_bag",
    prepare=prepare,
    operands=BagOperands,
    options={
        **TABLE_OPTIONS,
        **BAG_OPTIONS,
        **ROUNDING_OPTIONS,
        **dict.fromkeys(("positional", "padded", "l2_normalize"), FLAG),
        "mode": Option("sum"),
    },
    guard=guard,
    describe=describe,
    result=result,
    reference=reference,
    reference_cost=reference_cost,
    diagnose=diagnose,
    expected=expected,
    work=work,
    cases=EXAMPLES.cases,
    workloads=EXAMPLES.WORKLOADS,
)
embedding_bag = core_op(SPEC, prepare, NDArray[np.float32])
