"""`gemm`."""

from __future__ import annotations

import contextvars
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy import matmul, ndarray
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import FLOAT32, FLOAT64, as_choice, as_floats, type_name
from ...arrays.holders import Array
from ...runtime.operands import LeftMatrix, RightMatrix, Values
from ...runtime.options import FLAG, Option
from ...runtime.recipes import Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Expected, Operands, OpSpec, Prepared
from ...tables.packed import PackedMatrix
from ...tables.panels import PANEL_COLUMNS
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
    with_all_axes,
    work,
)

SUM_TYPES: dict[np.dtype[Any], np.dtype[Any]] = {
    FLOAT32: FLOAT32,
    np.dtype(np.float16): FLOAT32,
    FLOAT64: FLOAT64,
}
# Up to this many rows, one BLAS call for each panel beats unpacking the panels.
ROWS_FOR_PANELS = 64
# What the reference adds to `a @ b`.
PYTHON_MICROSECONDS = 1.0

# No backend warns of overflow or NaN. NumPy keeps that setting in a context variable, and entering
# a ready context takes a tenth of the time of `np.errstate`.
_WITHOUT_WARNINGS = contextvars.Context()
_WITHOUT_WARNINGS.run(np.seterr, all="ignore")


class GemmOperands(NamedTuple):
    """`matrices` describes `a` and `b`: each float32 or float16, or both float64.

    The result is float32 unless they are float64, and `bias` is None or a contiguous [N] array of
    its type. The activation "relu" keeps NaN.
    """

    a: LeftMatrix
    b: RightMatrix
    bias: Values


def prepare(
    a: ArrayLike,
    b: ArrayLike | PackedMatrix,
    *,
    bias: ArrayLike | None = None,
    activation: Literal["relu"] | None = None,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """`activation(a @ b + bias)` for [..., M, K] and [..., K, N], broadcast as in `np.matmul`.

    float32 and float16 are summed in float32, which is the result's type; float64 stays float64.
    `b` may come from `dispatch.pack`, `bias` is [N], and `activation` is None or "relu".
    """
    left, right, form = _converted(a, b)
    if bias is not None:
        bias = _as_bias(bias, left, right, form)
    if activation is not None:
        as_choice(activation, "activation", ("relu",))
    return (form, bias is not None, activation), (
        left.mT if form[0] else left,
        right.mT if form[1] else right,
        bias,
    )


def guard(call: Recipe, a: Array, b: Array, bias: Array) -> Operands:
    return *guarded_matrices(call, a, b, frees_rows=True), call.passed("bias", bias)


def describe(key: tuple[Form, bool, str | None]) -> Signature:
    form, bias, activation = key
    return form.signature("gemm", bias=bias, activation=activation and str(activation))


def result(signature: Signature, a: Array, b: Array, bias: Array) -> tuple[Shape, np.dtype[Any]]:
    return product_of(signature, a, b).shape, SUM_TYPES[a.dtype]


def reference(signature: Signature, a: Array, b: Array, bias: Array, out: Array = None) -> Array:
    facts = signature.facts
    run = _WITHOUT_WARNINGS.copy().run
    if facts["packed"] or a.itemsize == 2 or b.itemsize == 2:
        out = run(_multiply_converting, signature, a, b, out)
    else:
        left = a.mT if facts["a_transposed"] else a
        right = b.mT if facts["b_transposed"] else b
        if out is not None:
            run(matmul, left, right, out)
        elif type(out := run(matmul, left, right)) is not ndarray:
            out = np.asarray(out)  # Two vectors give a scalar.
    if bias is not None:
        run(np.add, out, bias if out.ndim else bias[0], out)
    if facts["activation"]:
        np.maximum(out, 0, out=out)
    return out


@np.errstate(all="ignore")
def expected(signature: Signature, a: Array, b: Array, bias: Array) -> Expected:
    left, right = (np.asarray(unpacked(x), np.float64) for x in as_given(signature, a, b))
    value, magnitude = np.asarray(left @ right), np.asarray(np.abs(left) @ np.abs(right))
    terms = left.shape[-1]
    if bias is not None:
        addend = bias if value.ndim else bias[0]
        value, magnitude, terms = value + addend, magnitude + np.abs(addend), terms + 1
    if signature["activation"]:
        value = np.maximum(value, 0)
    limits = np.finfo(SUM_TYPES[a.dtype])
    return Expected(np.asarray(value), (terms + 4) * (limits.eps * magnitude + limits.tiny))


def reference_cost(signature: Signature, threads: int) -> float:
    m, n, k, batch = (signature[name] for name in ("m", "n", "k", "batch"))
    cost = PYTHON_MICROSECONDS + blas_microseconds(signature)
    cost += (1 + batch * m * n / 1500) * signature["bias"]
    if signature["activation"]:
        cost += 1.5 + batch * m * n / 1500
    halves = [signature[name] == "float16" for name in ("a_dtype", "b_dtype")]
    if signature["packed"] or any(halves):
        # Converting and unpacking are NumPy's own loops, on one thread.
        halves_widened = batch * (halves[0] * m * k + halves[1] * k * n)
        cost = 10 + 1.5 * cost + halves_widened / 300 + signature["packed"] * k * n / 4000
    return float(cost)


def _converted(given_a: Any, given_b: Any) -> tuple[Array, Array, Form]:
    a, b, device = as_matrices(given_a, given_b)
    # A list has no type of its own, so it takes that of the other side's sums.
    typed = [x for x, given in ((a, given_a), (b, given_b)) if not isinstance(given, list | tuple)]
    list_type = SUM_TYPES.get(typed[0].dtype, FLOAT32) if typed else FLOAT32
    a, b = _as_float(a, given_a, list_type), _as_float(b, given_b, list_type)
    if a.dtype not in SUM_TYPES or b.dtype not in SUM_TYPES:
        raise mismatched_types("gemm takes floats (gemm_int8 takes 8-bit integers)", a, b)
    if SUM_TYPES[a.dtype] != SUM_TYPES[b.dtype]:
        raise mismatched_types("a and b must both be float64, or both float32 or float16", a, b)
    a_strides, b_strides = (x.strides if type(x) is ndarray else None for x in (a, b))
    packed = isinstance(b, PackedMatrix)
    form = form_of(a.shape, a_strides, a.dtype, b.shape, b_strides, b.dtype, packed, device)
    return a, b, form


def _as_float(matrix: Array, given: Any, list_type: np.dtype[Any]) -> Array:
    if isinstance(given, list | tuple) and matrix.dtype.kind in "fiub":
        return as_floats(matrix, "a list", dtype=list_type)
    if type(matrix) is ndarray and type_name(matrix.dtype) == "bfloat16":
        return matrix.astype(FLOAT32)
    return matrix


def _as_bias(bias: Array, a: Array, b: Array, form: Form) -> Array:
    bias = as_floats(bias, "bias", form.device, SUM_TYPES[a.dtype])
    wanted = b.shape[1:][-1:] or (1,)
    if bias.shape != wanted:
        raise ValueError(f"bias has shape {bias.shape}, but b of shape {b.shape} needs {wanted}")
    return bias


def _multiply_converting(signature: Signature, a: Array, b: Array, out: Array) -> Array:
    out = np.empty(*result(signature, a, b, None)) if out is None else out
    if signature["packed"] and signature["m"] < ROWS_FOR_PANELS and b.dtype == out.dtype:
        _multiply_by_panels(*as_given(signature, a, b), out)
    else:

        def widen(block: Array, _: slice) -> Array:
            return np.asarray(block, out.dtype)

        multiply_in_blocks(*as_given(signature, a, b), out, widen, widen)
    return out


def _multiply_by_panels(a: Array, b: PackedMatrix, out: Array) -> None:
    a, _, out = with_all_axes(a, b, out)
    panels = (a.astype(out.dtype, copy=False)[..., None, :, :] @ b.data).swapaxes(-2, -3)
    out[...] = panels.reshape(*out.shape[:-1], len(b.data) * PANEL_COLUMNS)[..., : b.shape[1]]


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name="gemm",
    prepare=prepare,
    operands=GemmOperands,
    options={
        **MATRIX_OPTIONS,
        **dict.fromkeys(("a_dtype", "b_dtype"), Option("float32")),
        "bias": FLAG,
        "activation": Option(None),
    },
    guard=guard,
    describe=describe,
    result=result,
    reference=reference,
    reference_cost=reference_cost,
    reference_repeatable=False,
    expected=expected,
    work=work,
    cases=EXAMPLES.float_cases,
    workloads=EXAMPLES.FLOAT_WORKLOADS,
)
gemm = core_op(SPEC, prepare, NDArray[np.float32])
