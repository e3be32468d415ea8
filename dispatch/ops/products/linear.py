"""`linear`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import FLOAT32, as_choice, as_floats
from ...arrays.holders import Array, device_of
from ...arrays.reading import bfloat16
from ...runtime.operands import Role, Values
from ...runtime.options import FLAG, Option
from ...runtime.recipes import LEADING_AXES, NO_AXES, Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Expected, Operands, OpSpec, Prepared, Work
from ...tables.decoding import read_magnitudes, read_rows
from ...tables.packed import PackedMatrix, ScaledMatrix
from ...tables.table import Table, as_table
from ..definition import Examples, core_op, keyed_by
from ..error_bounds import RELATIVE_BOUND, sum_bound
from ..table_options import TABLE_OPTIONS
from .activations import ACTIVATIONS, STEEPEST
from .matrices import Shape, blocks

Weight = Table | PackedMatrix
PACKED = "packed"
TINY = np.finfo(np.float32).tiny


class LinearOperands(NamedTuple):
    """`x` is float32 [..., dim]: contiguous, or a matrix with contiguous rows at any stride.

    `weight` is a `Table` of n rows, or with the layout "packed" a `PackedMatrix` of [dim, n].
    Packed bfloat16 rounds `x` to bfloat16 first. Packed int8 has scales, and its result before the
    activation must have the reference's bits. `bias` is None or contiguous float32 [n].
    """

    x: Values
    weight: Annotated[Weight, Role.TABLE]
    bias: Values


def prepare(
    x: ArrayLike,
    weight: Annotated[Weight | ArrayLike, Role.TABLE],
    bias: ArrayLike | None = None,
    *,
    activation: Literal["relu", "gelu", "silu", "sigmoid", "tanh"] | None = None,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """`activation(x @ weight.T + bias)` as float32 [..., out], for `x` of [..., in].

    `weight` is a float array or any `Table` of [out, in], which is read in place, or
    `dispatch.pack(weight.T, dtype)`. Packed bfloat16 rounds `x` too, and packed int8 quantizes each
    row of `x` to 8 bits by its own range.
    """
    held = weight if isinstance(weight, PackedMatrix) else as_table(weight, "weight")
    if isinstance(held, PackedMatrix):
        (inputs, outputs), facts = held.shape, (_packed_type(held), PACKED, True)
    else:
        inputs, outputs, facts = held.dim, held.rows, (held.dtype, held.layout, held.format.direct)
    device = device_of(held.data)
    rows: Array = x if _is_readable(x) else as_floats(x, "x", device)
    if rows.shape[-1:] != (inputs,):
        raise ValueError(
            f"x has shape {rows.shape}, but a weight with {outputs} outputs and {inputs} inputs"
            f" takes (..., {inputs})"
        )
    addend = None if bias is None else as_floats(bias, "bias", device)
    if addend is not None and addend.shape != (outputs,):
        raise ValueError(f"bias has shape {addend.shape}, but the weight has {outputs} outputs")
    name = None if activation is None else as_choice(activation, "activation", ACTIVATIONS)
    sizes = math.prod(rows.shape[:-1]).bit_length(), outputs.bit_length()
    return (device, *facts, inputs, addend is not None, name, *sizes), (rows, held, addend)


def guard(call: Recipe, x: Array, weight: Weight, bias: Array) -> Operands:
    rows = call.batched("x", x, LEADING_AXES)
    return rows, call.table("weight", weight, NO_AXES), call.passed("bias", bias)


def result(signature: Signature, x: Array, weight: Weight, bias: Array) -> tuple[Shape, Any]:
    return (*x.shape[:-1], _outputs(weight)), FLOAT32


@np.errstate(all="ignore")
def reference(signature: Signature, x: Array, weight: Weight, bias: Array) -> Array:
    sums = _sums(signature, x, weight, bias)
    if signature["activation"]:
        for part in blocks(*sums.shape):
            sums[part] = ACTIVATIONS[signature["activation"]](sums[part])
    return sums.reshape(result(signature, x, weight, bias)[0])


def quantized_rows(x: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each row's codes less its zero point, and its step, which is NaN unless the row is finite.

    Every operation is rounded to float32, and none is fused.
    """
    low, high = x.min(1, keepdims=True, initial=0), x.max(1, keepdims=True, initial=0)
    step = np.maximum((high / 2 - low / 2) / 127.5, TINY)  # In halves, which cannot overflow.
    step[np.isinf(step)] = np.nan
    inverse = 1 / step
    zero = np.rint(-low * inverse)
    return np.minimum(np.rint(x * inverse), 255 - zero), step


@np.errstate(all="ignore")
def expected(signature: Signature, x: Array, weight: Weight, bias: Array) -> Expected:
    if isinstance(weight, ScaledMatrix):
        value, bound = _sums(signature, x, weight, bias).astype(np.float64), np.float64(0)
    else:
        value, bound = _true_sums(signature, x, weight, bias)
    if activation := signature["activation"]:
        value = ACTIVATIONS[activation](value)
        if activation != "relu":
            # Kernels may flush a factor that is below float32's normal range.
            bound = STEEPEST * bound + RELATIVE_BOUND * np.abs(value) + 2.0**-118
    shape = result(signature, x, weight, bias)[0]
    return Expected(value.reshape(shape), np.broadcast_to(bound, value.shape).reshape(shape))


def work(signature: Signature, x: Array, weight: Weight, bias: Array) -> Work:
    results = math.prod(result(signature, x, weight, bias)[0])
    return Work(x.nbytes + weight.nbytes + 4 * results, 2 * results * signature["dim"])


def _is_readable(x: Any) -> bool:
    if type(x) is not ndarray or x.dtype != FLOAT32:
        return False
    return bool(x.flags.c_contiguous or (x.ndim == 2 and x.strides[1] == 4))


def _packed_type(weight: PackedMatrix) -> str:
    if isinstance(weight, ScaledMatrix):
        return "int8"
    if (name := weight.type_name) in ("int8", "uint8"):
        raise TypeError(
            f"weight holds {name} codes with no scales, which are for gemm_int8;"
            ' pack floats with dispatch.pack(w.T, "int8")'
        )
    return name


def _row_options(signature: Signature) -> Iterable[Hashable]:
    of_table = TABLE_OPTIONS["rows"].values
    return of_table(signature) if of_table and signature["layout"] != PACKED else ()


def _outputs(weight: Weight) -> int:
    return weight.shape[1] if isinstance(weight, PackedMatrix) else weight.rows


def _rounded(signature: Signature, x: Array) -> NDArray[np.float32]:
    """`x` as a matrix, with the values that a float weight is multiplied by."""
    rows: NDArray[np.float32] = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    is_rounded = (signature["dtype"], signature["layout"]) == ("bfloat16", PACKED)
    return rows.astype(bfloat16()).astype(FLOAT32) if is_rounded else rows


def _sums(signature: Signature, x: Array, weight: Weight, bias: Array) -> NDArray[np.float32]:
    """The results as a matrix, before the activation."""
    rows = _rounded(signature, x)
    sums = np.empty((len(rows), _outputs(weight)), FLOAT32)
    for columns in blocks(sums.shape[1], signature["dim"]):
        if isinstance(weight, ScaledMatrix):
            _multiply_codes(rows, weight, columns, sums[:, columns])
        else:
            sums[:, columns] = rows @ _values(weight, columns, FLOAT32)
    if bias is not None:
        sums += bias
    return sums


def _values(weight: Weight, columns: slice, dtype: Any) -> NDArray[Any]:
    """[in, columns], of `dtype` unless the weight is float64."""
    dtype = np.float64 if weight.data.dtype.itemsize == 8 else dtype
    if isinstance(weight, Table):
        return read_rows(weight, columns, dtype).T
    return weight.columns(columns.start, columns.stop).astype(dtype, copy=False)


def _multiply_codes(x: Array, weight: ScaledMatrix, columns: slice, out: Array) -> None:
    # float64 holds every partial sum exactly, and unlike the integer types it has a BLAS.
    right = weight.codes(columns.start, columns.stop).astype(np.float64)
    scales = weight.scales[columns][: right.shape[1]]
    for rows in blocks(len(x), max(right.shape)):
        codes, steps = quantized_rows(x[rows])
        out[rows] = (codes @ right).astype(FLOAT32) * scales * steps


def _true_sums(signature: Signature, x: Array, weight: Weight, bias: Array) -> tuple[Any, Any]:
    """In float64, with their bounds."""
    everything = slice(0, _outputs(weight))
    left, right = _rounded(signature, x).astype(np.float64), _values(weight, everything, np.float64)
    sizes = read_magnitudes(weight, everything).T if isinstance(weight, Table) else np.abs(right)
    addend = 0 if bias is None else bias
    bound = sum_bound(len(right) + 2, np.abs(left) @ sizes + np.abs(addend))
    if signature["dtype"] == "bfloat16":  # Its dot products take subnormal factors for zero.
        bound += TINY * (np.abs(left).sum(1, keepdims=True) + sizes.sum(0))
    return left @ right + addend, np.nan_to_num(bound, posinf=0)


FACTS = ("dtype", "layout", "direct", "dim", "bias", "activation")
EXAMPLES = Examples(__package__, "linear_cases")
SPEC = OpSpec(
    name="linear",
    prepare=prepare,
    operands=LinearOperands,
    options={
        **TABLE_OPTIONS,
        "rows": Option(None, values=_row_options),
        "bias": FLAG,
        "activation": Option(None),
    },
    guard=guard,
    describe=keyed_by("linear", FACTS, ["m", "n"]),
    result=result,
    reference=reference,
    reference_repeatable=False,
    expected=expected,
    work=work,
    cases=EXAMPLES.cases,
    workloads=EXAMPLES.WORKLOADS,
)
linear = core_op(SPEC, prepare, NDArray[np.float32])
