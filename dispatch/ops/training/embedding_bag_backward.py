"""`embedding_bag_backward`."""

from __future__ import annotations

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ...arrays.convert import as_choice
from ...arrays.holders import Array
from ...runtime.operands import Gradient, Ids, Lengths, Offsets, Role, Weights
from ...runtime.options import FLAG, Option
from ...runtime.recipes import Recipe
from ...runtime.signature import Signature, class_size
from ...runtime.spec import Expected, Operands, OpSpec, Prepared, Results, Work
from ...tables.table import Table, as_table
from ..bags.forms import BAG_OPTIONS, BOUNDS, MODES, is_unsigned, refuse_weights
from ..definition import Examples, core_op
from ..error_bounds import sum_bound
from ..table_options import TABLE_OPTIONS
from .gradients import (
    Uses,
    as_gradient_inputs,
    checked_uses,
    diagnose_uses,
    guarded_gradient_inputs,
    summed_by_row,
)
from .maxima import summed_at_maxima

NAME = "embedding_bag_backward"


class BackwardOperands(NamedTuple):
    """The table's height, bags as in `embedding_bag`, and a `grad` with contiguous rows.

    Only `mode=max` passes `table`. Its signature then has the table's facts, as in `embedding_bag`.
    """

    rows: int
    indices: Ids
    offsets: Offsets
    bag_count: int
    weights: Weights
    grad: Gradient
    padding: int
    skip: bool
    table: Annotated[Table | None, Role.TABLE] = None


def prepare(
    weight: Annotated[Table | ArrayLike, Role.TABLE],
    indices: Ids,
    offsets: Offsets,
    grad: Gradient,
    *,
    lengths: Lengths = None,
    mode: Literal["sum", "mean", "max"] = "sum",
    per_sample_weights: Weights = None,
    padding_idx: int | None = None,
    include_last_offset: bool = False,
    bounds: Literal["raise", "skip", "warn", "wrap"] = "raise",
    backend: str | None = None,
) -> Prepared:
    """The gradient of `embedding_bag` for its table: (sorted unique int64 rows, their gradients).

    `grad` is the gradient of the pooled result. `offsets` may be None where `embedding_bag` would
    not need it. Only "max" reads the values of `weight`: in each bag and column, the first largest
    entry gets the gradient. Every row that a bag holds is listed, though its gradient may be 0.
    """
    table = as_table(weight, "weight")
    given = indices, offsets, lengths, per_sample_weights, include_last_offset
    bags, grad, padding = as_gradient_inputs(table, given, grad, padding_idx, bounds)
    is_max = as_choice(mode, "mode", MODES) == "max"
    if is_max and bags.weights is not None:
        refuse_weights(mode, per_sample_weights)
    key = (
        table.device,
        table.format if is_max else (np.dtype(grad.dtype), table.dim),
        str(mode),
        as_choice(bounds, "bounds", BOUNDS),
        bags.weights is not None,
        padding_idx is not None,
        is_unsigned(bags.indices),
        len(bags.indices).bit_length(),
        bags.count.bit_length(),
    )
    operands = (table.rows, *bags, grad, padding, bounds == "skip")
    return key, (*operands, table) if is_max else operands


def guard(call: Recipe, *operands: Any) -> Operands:
    given = BackwardOperands(*operands)
    bags, grad, padding = guarded_gradient_inputs(call, given)
    table = () if given.table is None else (call.table("weight", given.table),)
    call.argument("weight")  # Otherwise only its height is used.
    return call.size("weight"), *bags, grad, padding, given.skip, *table


def describe(key: tuple[Any, ...]) -> Signature:
    device, form, mode, bounds, weighted, padded, unsigned, lookup_bits, bag_bits = key
    sizes = {"lookups": class_size(lookup_bits), "bags": class_size(bag_bits)}
    options = {"mode": mode, "bounds": bounds, "weighted": weighted, "padded": padded}
    facts = form.facts() if mode == "max" else {"dtype": form[0].name, "dim": form[1]}
    return Signature(NAME, device, sizes, **facts, **options, unsigned=unsigned)


def results(signature: Signature, *operands: Any) -> Results:
    grad = BackwardOperands(*operands).grad
    return ((None,), np.int64), ((None, grad.shape[1]), grad.dtype)


def reference(signature: Signature, *operands: Any) -> tuple[Array, Array]:
    call = BackwardOperands(*operands)
    return _summed(call.table, checked_uses(signature, call)[0], call.grad, call.grad.dtype)


def expected(signature: Signature, *operands: Any) -> Expected:
    call = BackwardOperands(*operands)._replace(skip=True)
    uses, grad = checked_uses(signature, call)[0], call.grad
    rows, sums = _summed(call.table, uses, grad, np.float64)
    magnitudes = uses._replace(factors=np.abs(uses.factors))
    _, sizes = _summed(call.table, magnitudes, np.abs(grad), np.float64)
    terms = np.unique(uses.rows, return_counts=True)[1][:, None]
    return Expected((rows, sums), (None, sum_bound(terms, sizes)))


def work(signature: Signature, *operands: Any) -> Work:
    indices = BackwardOperands(*operands).indices
    values = len(indices) * signature["dim"]
    return Work(8 * values + indices.nbytes, 2 * values)


def _summed(
    table: Table | None, uses: Uses, grad: NDArray[Any], dtype: DTypeLike
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    if table is None:
        return summed_by_row(uses, grad, dtype)
    return summed_at_maxima(table, uses, grad, dtype)


def _if_table_is_read(fact: str, option: Option) -> Option:
    values = option.values or (lambda signature: [signature[fact]])
    return option._replace(values=lambda s: values(s) if s["mode"] == "max" else ())


EXAMPLES = Examples(__package__, "gradient_cases")
SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=BackwardOperands,
    options={
        **{fact: _if_table_is_read(fact, option) for fact, option in TABLE_OPTIONS.items()},
        **BAG_OPTIONS,
        "dtype": TABLE_OPTIONS["dtype"],  # Otherwise that of the gradient.
        "padded": FLAG,
        "mode": Option("sum"),
    },
    guard=guard,
    describe=describe,
    results=results,
    reference=reference,
    reference_cost=lambda s, threads: 200 + s["lookups"] * (0.2 + 0.003 * s["dim"]),
    diagnose=lambda signature, *operands: diagnose_uses(signature, BackwardOperands(*operands)),
    expected=expected,
    work=work,
    cases=EXAMPLES.backward_cases,
    workloads=EXAMPLES.WORKLOADS,
)
embedding_bag_backward = core_op(SPEC, prepare, tuple[NDArray[np.int64], NDArray[np.float32]])
