"""`quantize_rowwise`."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_choice, type_name
from ...arrays.holders import Array, device_of
from ...arrays.transfers import download
from ...runtime.errors import InvalidInput
from ...runtime.operands import Values
from ...runtime.options import Option
from ...runtime.recipes import FIRST_AXIS
from ...runtime.signature import Signature
from ...runtime.spec import OpSpec, Prepared, Work
from ...tables.encoding import METHODS
from ...tables.formats import PACKED_LAYOUTS, as_bits, has_direct_rows, row_format
from ...tables.rows import RowFormat
from ...tables.storage import row_chunks
from ...tables.table_arguments import as_real_matrix
from ..definition import Examples, core_op, keyed_by
from .fitting import fitted_grid
from .grids import Floats, Grid, minmax_grid, range_of


class RowwiseOperands(NamedTuple):
    x: Values  # A real matrix, in the type and layout that the user gave.


def prepare(
    x: ArrayLike,
    bits: int = 8,
    *,
    layout: Literal["fused", "tbe"] = "fused",
    method: Literal["minmax", "fit"] = "minmax",
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """Quantize each row of a matrix to 8, 4 or 2 bits, giving packed uint8 rows.

    "fused" rows are those of PyTorch's `embedding_bag_byte_prepack` and its 4- and 2-bit kin, and
    "tbe" rows those of FBGEMM's inference tables, unpadded. A row with NaN or infinity, or whose
    scale or bias overflows its type, is a ValueError. The method "minmax" spans each row's range,
    and "fit" picks the scale and bias with the least squared error.
    """
    matrix = as_real_matrix(x, "x")
    rows, dim = matrix.shape
    form = (device_of(matrix), type_name(matrix.dtype), has_direct_rows(matrix))
    target = (as_bits(bits), as_choice(layout, "layout", PACKED_LAYOUTS))
    return (*form, dim, *target, as_choice(method, "method", METHODS), rows.bit_length()), (matrix,)


def result(signature: Signature, x: Array) -> tuple[tuple[int, int], type]:
    return (len(x), _target(signature).width(signature["dim"])), np.uint8


def reference(signature: Signature, x: Array, *, out: Array = None) -> Array:
    form, bits, dim = _target(signature), signature["bits"], signature["dim"]
    if out is None:
        out = np.empty(*result(signature, x))
    stored_codes = out[:, form.values_start :][:, : form.value_bytes(dim)]
    stored_params = out[:, form.params_start(dim) :][:, : form.param_bytes]
    with np.errstate(all="ignore"):
        for rows in row_chunks(len(x), 4 * dim + 64):
            columns = np.asarray(x[rows], np.float32).T
            grid = _grid(columns, form, signature["method"])
            if not grid.is_finite().all():
                raise InvalidInput
            stored_codes[rows] = _packed(grid.codes(columns, form).T.astype(np.uint8), bits)
            stored_params[rows] = np.stack(grid[:2], axis=1).astype(form.params).view(np.uint8)
    return out


def diagnose(signature: Signature, x: Array) -> None:
    x, form = download(x), _target(signature)
    with np.errstate(all="ignore"):
        for rows in row_chunks(len(x), 4 * x.shape[1] + 64):
            grid = _grid(np.asarray(x[rows], np.float32).T, form, "minmax")
            for row in rows.start + np.flatnonzero(~grid.is_finite()):
                raise ValueError(f"row {row} {_fault(x[row].astype(np.float64), form)}")


def work(signature: Signature, x: Array) -> Work:
    (rows, width), _ = result(signature, x)
    return Work(x.nbytes + rows * width, 4 * x.size)


def reference_cost(signature: Signature, threads: int) -> float:
    passes = 12 if signature["method"] == "fit" else 1
    return passes * (80 + float(signature["rows"] * (0.2 + 0.002 * signature["dim"])))


def _target(signature: Signature) -> RowFormat:
    return row_format(f"int{signature['bits']}", signature["layout"])


def _grid(columns: Floats, form: RowFormat, method: str) -> Grid:
    low, high = range_of(columns)
    grid = minmax_grid(columns, low, high, form)
    if method == "fit":
        return fitted_grid(np.ascontiguousarray(columns), low, grid, form)
    return grid


def _packed(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    per_byte = 8 // bits
    packed = codes[:, ::per_byte]
    for slot in range(1, per_byte):
        part = codes[:, slot::per_byte]
        packed[:, : part.shape[1]] |= part << (slot * bits)
    return packed


def _fault(row: NDArray[np.float64], form: RowFormat) -> str:
    for column in np.flatnonzero(~np.isfinite(row)):
        return f"has {row[column]} in column {column}, which cannot be quantized"
    span = f"spans {row.min():g} to {row.max():g}"
    if form.params == "float32":
        return f"{span}, which overflows its float32 scale or bias"
    advice = "8 bits" if form.layout == "fused" else "the fused layout at 8 bits"
    return (
        f"{span}, which overflows the float16 scale or bias of {form.bits}-bit rows; use {advice}"
    )


EXAMPLES = Examples(__package__, "rowwise_cases")
SPEC = OpSpec(
    name="quantize_rowwise",
    prepare=prepare,
    operands=RowwiseOperands,
    options={
        "dtype": Option("float32"),
        "bits": Option(8),
        "direct": Option(True),
        "layout": Option("fused"),
        "method": Option("minmax"),
    },
    guard=lambda call, x: (call.batched("x", x, FIRST_AXIS),),
    describe=keyed_by(
        "quantize_rowwise", ["dtype", "direct", "dim", "bits", "layout", "method"], ["rows"]
    ),
    result=result,
    reference=reference,
    reference_cost=reference_cost,
    diagnose=diagnose,
    work=work,
    cases=EXAMPLES.quantize_cases,
    workloads=EXAMPLES.QUANTIZE_WORKLOADS,
)
quantize_rowwise = core_op(SPEC, prepare, NDArray[np.uint8])
