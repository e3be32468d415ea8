"""`dequantize_rowwise`."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_int
from ...arrays.holders import Array
from ...runtime.operands import Role
from ...runtime.recipes import FIRST_AXIS, Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Expected, Operands, OpSpec, Prepared, Work
from ...tables.decoding import read_magnitudes, read_rows
from ...tables.storage import row_chunks
from ...tables.table import Table, packed_table, wrap
from ..definition import Examples, core_op, keyed_by
from ..error_bounds import sum_bound
from ..table_options import TABLE_OPTIONS


class TableOperands(NamedTuple):
    table: Annotated[Table, Role.TABLE]


def prepare(
    packed: Table | ArrayLike,
    bits: int = 8,
    dim: int | None = None,
    *,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """Turn uint8 rows in the fused layout back into float32 [rows, dim].

    Without `dim`, every code in a row counts, so an odd width at 4 bits comes back one wider. A
    `Table` of any type may stand for `packed`; it knows its own `bits` and `dim`.
    """
    if not isinstance(packed, Table):
        packed = packed_table(packed, "packed", bits, dim, "fused")
    elif dim is not None and as_int(dim, "dim") != packed.dim:
        raise ValueError(f"dim is {dim}, but the table's width is {packed.dim}")
    return (packed.format, packed.rows.bit_length()), (packed,)


def guard(call: Recipe, table: Table) -> Operands:
    if isinstance(call.value("packed"), Table):
        return (call.batched("packed", table, FIRST_AXIS),)
    rows = call.batched("packed", table.data, FIRST_AXIS)
    return (call.computed(wrap, table.format.row, table.dim, rows),)


def result(signature: Signature, table: Table) -> tuple[tuple[int, int], type]:
    return (table.rows, table.dim), np.float32


def reference(signature: Signature, table: Table, *, out: Array = None) -> Array:
    if out is None:
        out = np.empty(*result(signature, table))
    with np.errstate(all="ignore"):
        for rows in row_chunks(table.rows, 4 * table.dim):
            out[rows] = read_rows(table, rows)
    return out


def expected(signature: Signature, table: Table) -> Expected:
    every_row = slice(None)
    with np.errstate(all="ignore"):
        if table.layout == "plain":
            return Expected(read_rows(table, every_row), 0.0)
        bound = sum_bound(2, read_magnitudes(table, every_row))
        return Expected(read_rows(table, every_row, np.float64), bound)


def work(signature: Signature, table: Table) -> Work:
    values = table.rows * table.dim
    return Work(table.nbytes + 4 * values, 2 * values)


def reference_cost(signature: Signature, threads: int) -> float:
    return 20 + float(signature["rows"] * (0.05 + 0.0015 * signature["dim"]))


EXAMPLES = Examples(__package__, "rowwise_cases")
SPEC = OpSpec(
    name="dequantize_rowwise",
    prepare=prepare,
    operands=TableOperands,
    options=TABLE_OPTIONS,
    guard=guard,
    describe=keyed_by("dequantize_rowwise", [], ["rows"]),
    result=result,
    reference=reference,
    reference_cost=reference_cost,
    expected=expected,
    work=work,
    cases=EXAMPLES.dequantize_cases,
    workloads=EXAMPLES.DEQUANTIZE_WORKLOADS,
)
dequantize_rowwise = core_op(SPEC, prepare, NDArray[np.float32])
