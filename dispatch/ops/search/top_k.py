"""`top_k`."""

from __future__ import annotations

import sys
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_choice, as_floats, as_int
from ...arrays.holders import Array
from ...arrays.jagged import Jagged
from ...runtime.errors import InvalidInput
from ...runtime.operands import Role, Values
from ...runtime.options import FLAG, Option
from ...runtime.patches import reading, takes_turns
from ...runtime.recipes import FIRST_AXIS, LEADING_AXES, NO_AXES, Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Expected, Operands, OpSpec, Prepared, Results, Work
from ...tables.table import Table, as_table
from ..definition import Examples, core_op, keyed_by
from ..table_options import TABLE_OPTIONS
from .filters import Filters, as_flags, as_row_bags
from .near_ties import Judge
from .ranking import Found, best_rows
from .scores import SIGNS, precision_of

FILTERS = ("masked", "excluding", "shortlisted")


class SearchOperands(NamedTuple):
    """`queries` is contiguous, [count, dim] or [dim], and the results have as many axes.

    They are float32, or float64 if the table is. `k` may exceed the rows. `allowed` is None unless
    the fact `masked` is true, and then one boolean for each row, at any stride. `exclude` comes
    with the fact `excluding`, and `candidates` with `shortlisted`, under which the size `rows` is
    that of the mean bag. Each has a bag for each query, in contiguous int32 or int64. A kernel
    raises `InvalidInput` for a query that is not finite, bad offsets or a row outside the table.
    """

    table: Annotated[Table, Role.TABLE]
    queries: Values
    k: int
    allowed: Values
    exclude: Annotated[Jagged | None, Role.ROW_BAGS] = None
    candidates: Annotated[Jagged | None, Role.ROW_BAGS] = None


def prepare(
    table: Table | ArrayLike,
    queries: ArrayLike,
    k: int,
    *,
    metric: Literal["dot", "cosine", "l2"] = "dot",
    allowed: ArrayLike | None = None,
    exclude: Any = None,
    candidates: Any = None,
    backend: str | None = None,
) -> Prepared:
    """The `k` best rows for each query, best first: float32 scores and int64 rows, [queries, k].

    `metric` is "dot", "cosine" or "l2", the squared distance. `allowed` has one boolean for each
    row. `exclude` and `candidates` have a bag of rows for each query, in any form: those to leave
    out, and the only ones to score. Equal scores go to the lower row, and a NaN never ranks. Places
    that are left over hold row -1 and the worst infinity.
    """
    table = as_table(table, "table")
    form = table.format
    vectors = as_floats(queries, "queries", form.device, precision_of(table))
    if vectors.ndim not in (1, 2) or vectors.shape[-1] != form.dim:
        raise ValueError(
            f"queries has shape {vectors.shape}, but a table of width {form.dim}"
            f" takes ({form.dim},) or (count, {form.dim})"
        )
    count = len(vectors) if vectors.ndim == 2 else 1
    if (k := as_int(k, "k")) < 0:
        raise ValueError(f"k must not be negative, but it is {k}")
    if 8 * k * max(1, count) > sys.maxsize:
        raise ValueError(f"k is {k}, and no array can hold so many results")
    flags = None if allowed is None else as_flags(allowed, table)
    rows, bags = table.rows, []
    if exclude is not None or candidates is not None:
        bags.append(None if exclude is None else as_row_bags(exclude, "exclude", vectors))
    if candidates is not None:
        bags.append(shortlists := as_row_bags(candidates, "candidates", vectors))
        rows = len(shortlists.values) // max(1, count)
    uses = flags is not None, exclude is not None, candidates is not None
    sizes = rows.bit_length(), count.bit_length(), k.bit_length()
    key = form, as_choice(metric, "metric", SIGNS), *uses, *sizes
    return key, (table, vectors, k, flags, *bags)


def guard(call: Recipe, table: Table, queries: Array, k: int, flags: Array, *bags: Any) -> Operands:
    """Bags are data that this does not declare, so calls with them go through `prepare`."""
    rows = FIRST_AXIS if flags is None else NO_AXES
    vectors = call.passed("queries", queries, LEADING_AXES)
    return call.table("table", table, rows), vectors, k, call.passed("allowed", flags), *bags


def results(signature: Signature, table: Table, queries: Array, k: int, *filters: Any) -> Results:
    shape = (*queries.shape[:-1], k)
    return (shape, np.float32), (shape, np.int64)


@takes_turns
@np.errstate(all="ignore")
def reference(signature: Signature, table: Table, queries: Array, k: int, *filters: Any) -> Found:
    with reading([queries]):  # They may be rows of a table.
        vectors = np.array(queries, np.float64, ndmin=2)
    only = Filters(*filters)
    if not np.isfinite(vectors).all() or only.fault(table.rows):
        raise InvalidInput
    scores, rows = best_rows(signature["metric"], table, vectors, k, only)
    return (scores, rows) if queries.ndim == 2 else (scores[0], rows[0])


def diagnose(signature: Signature, table: Table, queries: Array, k: int, *filters: Any) -> None:
    if len(places := np.argwhere(~np.isfinite(queries))):
        raise ValueError(
            f"queries{places[0].tolist()} is {queries[tuple(places[0])]} as a {queries.dtype},"
            " but a query must be finite"
        )
    if fault := Filters(*filters).fault(table.rows):
        raise fault


def expected(signature: Signature, table: Table, queries: Array, k: int, *filters: Any) -> Expected:
    best = reference(signature, table, queries, k, *filters)
    return Expected(best, Judge(signature["metric"], table, queries, Filters(*filters), best))


def work(signature: Signature, table: Table, queries: Array, k: int, *filters: Any) -> Work:
    count, candidates = len(queries) if queries.ndim == 2 else 1, Filters(*filters).candidates
    read = table.rows if candidates is None else len(candidates.values)
    pairs = read * count if candidates is None else read
    moved = table.nbytes * read // max(1, table.rows) + queries.nbytes + 12 * count * k
    return Work(moved, 2 * table.dim * pairs)


def reference_cost(signature: Signature, threads: int) -> float:
    rows, queries, dim = signature["rows"], signature["queries"], signature["dim"]
    if signature["shortlisted"]:
        return float(50 + queries * (80 + rows * (0.03 + 0.002 * dim)))
    return float(50 + rows * (0.002 * dim + queries * (0.03 + 0.0003 * dim)))


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name="top_k",
    prepare=prepare,
    operands=SearchOperands,
    options={**TABLE_OPTIONS, "metric": Option("dot"), **dict.fromkeys(FILTERS, FLAG)},
    guard=guard,
    describe=keyed_by("top_k", ["metric", *FILTERS], ["rows", "queries", "k"]),
    results=results,
    reference=reference,
    reference_cost=reference_cost,
    diagnose=diagnose,
    expected=expected,
    work=work,
    cases=EXAMPLES.cases,
    workloads=EXAMPLES.WORKLOADS,
)
top_k = core_op(SPEC, prepare, tuple[NDArray[np.float32], NDArray[np.int64]])
