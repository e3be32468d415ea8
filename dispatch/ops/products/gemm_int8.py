"""`gemm_int8`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import INT32, as_int, contiguous
from ...arrays.holders import Array
from ...arrays.reading import as_array
from ...runtime.operands import LeftMatrix, RightMatrix
from ...runtime.options import FLAG, Option
from ...runtime.recipes import Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Expected, Operands, OpSpec, Prepared
from ...tables.packed import PackedMatrix
from ..definition import Examples, core_op
from .blas import blas_microseconds
from .matrices import (
    MATRIX_OPTIONS,
    Form,
    Shape,
    as_given,
    as_matrices,
    form_of,
    guarded_matrices,
    mismatched_types,
    multiply_in_blocks,
    product_of,
    unpacked,
    work,
)

MAX_DEPTH = (2**31 - 1) // (255 * 255)
INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
RANGES = {INT8: range(-128, 128), UINT8: range(256)}


class Int8Operands(NamedTuple):
    """`matrices` describes `a` and `b`, each of which is uint8 or int8.

    A zero point is an int in the range of its matrix's type. With the fact `row_zero_points`,
    that of `a` is an array of its type, which is [M] or broadcasts to [..., M, 1]. With
    `column_zero_points`, that of `b` broadcasts to [..., 1, N]. K is at most 33,025, so the result
    fits int32; partial sums may wrap.
    """

    a: LeftMatrix
    b: RightMatrix
    a_zero_point: int | Array
    b_zero_point: int | Array


def prepare(
    a: ArrayLike,
    b: ArrayLike | PackedMatrix,
    a_zero_point: ArrayLike = 0,
    b_zero_point: ArrayLike = 0,
    *,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """`(a - a_zero_point) @ (b - b_zero_point)` as exact int32, broadcast as in `np.matmul`.

    `a` and `b` are uint8 or int8, and `b` may come from `dispatch.pack`. A zero point is one
    integer, or one for each row of `a` ([M] or [..., M, 1]) or column of `b` ([N] or [..., 1, N]).
    K above 33,025 could overflow and is a ValueError.
    """
    left, right, device = _converted(a, b)
    packed = isinstance(right, PackedMatrix)
    a_strides = left.strides if type(left) is ndarray else None
    b_strides = right.strides if type(right) is ndarray else None
    shape, dtype = left.shape, left.dtype
    form = form_of(shape, a_strides, dtype, right.shape, b_strides, right.dtype, packed, device)
    if shape[-1] > MAX_DEPTH:
        raise ValueError(f"K is {shape[-1]:,}, but above {MAX_DEPTH:,} a sum could overflow int32")
    a_zero = _as_zero_point(a_zero_point, "a_zero_point", left, device)
    b_zero = _as_zero_point(b_zero_point, "b_zero_point", right, device)
    return (form, type(a_zero) is not int, type(b_zero) is not int), (
        left.mT if form.a_transposed else left,
        right.mT if form.b_transposed else right,
        a_zero,
        b_zero,
    )


def guard(call: Recipe, a: Array, b: Array, a_zero: Any, b_zero: Any) -> Operands:
    def zero_point(name: str, operand: Any) -> Any:
        return operand if type(operand) is int else call.passed(name, operand)

    matrices = guarded_matrices(call, a, b, frees_rows=type(a_zero) is int)
    return *matrices, zero_point("a_zero_point", a_zero), zero_point("b_zero_point", b_zero)


def describe(key: tuple[Form, bool, bool]) -> Signature:
    form, by_row, by_column = key
    return form.signature("gemm_int8", row_zero_points=by_row, column_zero_points=by_column)


def result(signature: Signature, a: Array, b: Array, *zero_points: Any) -> tuple[Shape, Any]:
    return product_of(signature, a, b).shape, INT32


# Some BLAS builds raise floating-point flags in lanes that they do not use.
@np.errstate(all="ignore")
def reference(
    signature: Signature, a: Array, b: Array, a_zero: Array, b_zero: Array, out: Array = None
) -> Array:
    out = np.empty(*result(signature, a, b)) if out is None else out
    a, b = as_given(signature, a, b)
    a_zeros, b_zeros = _spread(a, b, a_zero, b_zero)
    # float64 holds every partial sum exactly, and unlike the integer types it has a BLAS.
    multiply_in_blocks(
        a,
        b,
        out,
        lambda block, rows: np.subtract(block, a_zeros[..., rows, :], dtype=np.float64),
        lambda block, columns: np.subtract(block, b_zeros[..., columns], dtype=np.float64),
    )
    return out


def expected(signature: Signature, a: Array, b: Array, a_zero: Array, b_zero: Array) -> Expected:
    left, right = (unpacked(matrix).astype(np.int64) for matrix in as_given(signature, a, b))
    a_zeros, b_zeros = _spread(left, right, a_zero, b_zero)
    left -= a_zeros if left.ndim > 1 else a_zeros[0]
    right -= b_zeros if right.ndim > 1 else b_zeros[0]
    return Expected(np.asarray(left @ right, INT32))


def reference_cost(signature: Signature, threads: int) -> float:
    m, n, k, batch = (signature[name] for name in ("m", "n", "k", "batch"))
    return float(20 + 2 * blas_microseconds(signature) + batch * (m * k + k * n + m * n) / 500)


def _converted(given_a: Any, given_b: Any) -> tuple[Array, Array, str]:
    a, b, device = as_matrices(given_a, given_b)
    if isinstance(given_a, list | tuple):
        a = _narrowed(a, UINT8, INT8)
    if isinstance(given_b, list | tuple):
        b = _narrowed(b, INT8, UINT8)
    if a.dtype not in RANGES or b.dtype not in RANGES:
        raise mismatched_types("gemm_int8 takes uint8 and int8", a, b)
    return a, b, device


def _narrowed(values: NDArray[Any], *dtypes: np.dtype[Any]) -> NDArray[Any]:
    """A list's integers in the first of the types that holds them all, if one does."""
    for dtype in dtypes if values.dtype.kind in "iu" or not values.size else ():
        if np.array_equal(values.astype(dtype), values):
            return values.astype(dtype)
    return values


def _as_zero_point(value: Any, name: str, matrix: Array, device: str) -> int | Array:
    """An int, or an array of the matrix's type."""
    dtype, valid = matrix.dtype, RANGES[matrix.dtype]
    points = value if isinstance(value, int) else as_array(value, name, device)
    if isinstance(points, int) or not points.ndim:
        if (point := as_int(value, name)) not in valid:
            raise ValueError(f"{name} is {point}, outside {dtype}'s {valid[0]} to {valid[-1]}")
        return point
    if points.dtype.kind not in "iu" and points.size:
        raise TypeError(f"{name} must hold integers, not {points.dtype}")
    _check_shape(points.shape, name, matrix.shape)
    if points.dtype == dtype:
        return points
    if type(points) is ndarray and (outside := (points < valid[0]) | (points > valid[-1])).any():
        place = np.argwhere(outside)[0].tolist()
        raise ValueError(
            f"{name}{place} is {points[tuple(place)]}, outside {dtype}'s {valid[0]} to {valid[-1]}"
        )
    return contiguous(points, dtype, name)


def _check_shape(shape: Shape, name: str, matrix: Shape) -> None:
    is_left = name == "a_zero_point"
    full = _by_row(matrix) if is_left else _by_column(matrix)
    given = (*shape, 1) if is_left and len(shape) == 1 else shape
    if len(given) > len(full) or any(
        length not in (1, wanted) for length, wanted in zip(given[::-1], full[::-1], strict=False)
    ):
        side, each, count = ("a", "row", full[-2]) if is_left else ("b", "column", full[-1])
        raise ValueError(
            f"{name} has shape {shape}, but one for each {each} of {side}, whose shape is {matrix},"
            f" takes {(count,)} or {full}"
        )


def _by_row(a: Shape) -> Shape:
    return (*a[:-1], 1) if len(a) > 1 else (1, 1)


def _by_column(b: Shape) -> Shape:
    return (*b[:-2], 1, b[-1]) if len(b) > 1 else (1, 1)


def _spread(a: Array, b: Array, a_zero: Array, b_zero: Array) -> tuple[Array, Array]:
    """Views of the zero points as [..., M, 1] and [..., 1, N]."""
    column = a_zero[:, None] if np.ndim(a_zero) == 1 else a_zero
    return np.broadcast_to(column, _by_row(a.shape)), np.broadcast_to(b_zero, _by_column(b.shape))


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name="gemm_int8",
    prepare=prepare,
    operands=Int8Operands,
    options={
        **MATRIX_OPTIONS,
        "a_dtype": Option("uint8"),
        "b_dtype": Option("int8"),
        "row_zero_points": FLAG,
        "column_zero_points": FLAG,
    },
    guard=guard,
    describe=describe,
    result=result,
    reference=reference,
    reference_cost=reference_cost,
    expected=expected,
    work=work,
    cases=EXAMPLES.int8_cases,
    workloads=EXAMPLES.INT8_WORKLOADS,
)
gemm_int8 = core_op(SPEC, prepare, NDArray[np.int32])
