"""`per_sample_weights_backward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_choice
from ...arrays.holders import Array
from ...runtime.operands import Gradient, Ids, Lengths, Offsets, Role
from ...runtime.options import FLAG, Option
from ...runtime.recipes import ALL_AXES, Recipe
from ...runtime.signature import Signature, class_size
from ...runtime.spec import Expected, Operands, OpSpec, Prepared, Work
from ...tables.decoding import read_magnitudes, read_rows
from ...tables.formats import row_bytes
from ...tables.storage import row_chunks
from ...tables.table import Table, as_table
from ..bags.forms import BAG_OPTIONS, BOUNDS
from ..definition import Examples, core_op
from ..error_bounds import sum_bound
from ..table_options import TABLE_OPTIONS
from .gradients import as_gradient_inputs, checked_uses, diagnose_uses, guarded_gradient_inputs

NAME = "per_sample_weights_backward"
MODES = ("sum", "mean")


class WeightsOperands(NamedTuple):
    """A table and bags as in `embedding_bag`, and a `grad` with contiguous rows."""

    table: Annotated[Table, Role.TABLE]
    indices: Ids
    offsets: Offsets
    bag_count: int
    grad: Gradient
    padding: int
    skip: bool

    @property
    def rows(self) -> int:
        return self.table.rows

    @property
    def weights(self) -> None:
        """The result is linear in them, so their gradient does not depend on them."""


def prepare(
    weight: Annotated[Table | ArrayLike, Role.TABLE],
    indices: Ids,
    offsets: Offsets,
    grad: Gradient,
    *,
    lengths: Lengths = None,
    mode: Literal["sum", "mean"] = "sum",
    padding_idx: int | None = None,
    include_last_offset: bool = False,
    bounds: Literal["raise", "skip", "warn", "wrap"] = "raise",
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """The gradient of `embedding_bag` for its `per_sample_weights`: float32 [number of indices].

    Each is the dot product of an index's row and its bag's row of `grad`, over the bag's count for
    "mean". Padding and skipped indices get 0. The result is flat for every form of bags. `offsets`
    may be None where `embedding_bag` would not need it.
    """
    table = as_table(weight, "weight")
    given = indices, offsets, lengths, None, include_last_offset
    bags, grad, padding = as_gradient_inputs(table, given, grad, padding_idx, bounds)
    key = (
        table.format,
        bags.indices.dtype,
        as_choice(mode, "mode", MODES),
        as_choice(bounds, "bounds", BOUNDS),
        padding_idx is not None,
        len(bags.indices).bit_length(),
        bags.count.bit_length(),
    )
    return key, (table, bags.indices, bags.offsets, bags.count, grad, padding, bounds == "skip")


def guard(call: Recipe, *operands: Any) -> Operands:
    given = WeightsOperands(*operands)
    bags, grad, padding = guarded_gradient_inputs(call, given)
    call.result_starts_with(call.size("indices", ALL_AXES))
    return call.table("weight", given.table), *bags[:3], grad, padding, given.skip


def describe(key: tuple[Any, ...]) -> Signature:
    form, ids, mode, bounds, padded, lookup_bits, bag_bits = key
    sizes = {
        "lookups": class_size(lookup_bits),
        "bags": class_size(bag_bits),
        "table_bytes": form.size_class,
    }
    options = {"mode": mode, "bounds": bounds, "padded": padded, "unsigned": ids.kind == "u"}
    return Signature(
        NAME, form.device, sizes, **form.facts(), index=f"int{8 * ids.itemsize}", **options
    )


def result(signature: Signature, *operands: Any) -> tuple[tuple[int], np.dtype[Any]]:
    call = WeightsOperands(*operands)
    return (len(call.indices),), call.table.format.row.sum_type


def reference(signature: Signature, *operands: Any) -> Array:
    call = WeightsOperands(*operands)
    grad = call.grad
    return _products(signature, call, lambda rows: read_rows(call.table, rows, grad.dtype), grad)


def expected(signature: Signature, *operands: Any) -> Expected:
    call = WeightsOperands(*operands)._replace(skip=True)
    table, grad = call.table, call.grad.astype(np.float64)
    value = _products(signature, call, lambda rows: read_rows(table, rows, np.float64), grad)
    sizes = _products(signature, call, lambda rows: read_magnitudes(table, rows), np.abs(grad))
    return Expected(value, sum_bound(table.dim * table.format.row.terms, sizes))


def work(signature: Signature, *operands: Any) -> Work:
    table, indices, _, _, grad, *_ = operands
    moved = len(indices) * (row_bytes(table.dtype, table.dim) + 4) + indices.nbytes + grad.nbytes
    return Work(moved, 2 * len(indices) * table.dim)


def _products(
    signature: Signature,
    call: WeightsOperands,
    read: Callable[[NDArray[Any]], NDArray[Any]],
    grad: NDArray[Any],
) -> NDArray[Any]:
    """In the type of `grad`."""
    uses, kept = checked_uses(signature, call)
    products, places = np.zeros(len(kept), grad.dtype), np.flatnonzero(kept)
    with np.errstate(all="ignore"):
        for chunk in row_chunks(len(places), 8 * call.table.dim):
            terms = np.multiply(read(uses.rows[chunk]), grad[uses.bags[chunk]], order="C")
            products[places[chunk]] = terms.sum(axis=1) * uses.factors[chunk]
    return products


EXAMPLES = Examples(__package__, "gradient_cases")
SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=WeightsOperands,
    options={
        **TABLE_OPTIONS,
        "bounds": BAG_OPTIONS["bounds"],
        "unsigned": BAG_OPTIONS["unsigned"],
        "padded": FLAG,
        "mode": Option("sum"),
    },
    guard=guard,
    describe=describe,
    result=result,
    reference=reference,
    reference_cost=lambda s, threads: 80 + s["lookups"] * (0.05 + 0.003 * s["dim"]),
    diagnose=lambda signature, *operands: diagnose_uses(signature, WeightsOperands(*operands)),
    expected=expected,
    work=work,
    cases=EXAMPLES.weights_cases,
    workloads=EXAMPLES.WORKLOADS,
)
per_sample_weights_backward = core_op(SPEC, prepare, NDArray[np.float32])
