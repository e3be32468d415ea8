"""`quantize_per_tensor` and `dequantize_per_tensor`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ...arrays.convert import type_name
from ...arrays.holders import Array, device_of
from ...runtime.operands import Values
from ...runtime.recipes import ALL_AXES
from ...runtime.signature import Signature
from ...runtime.spec import OpSpec, Prepared, Work
from ..definition import Examples, core_op, keyed_by
from .affine import (
    CODES,
    RANGES,
    REALS,
    as_code_type,
    as_codes,
    as_range,
    as_real,
    as_scale,
    as_zero_point,
    dequantized,
    quantized,
)


class QuantizeOperands(NamedTuple):
    """`array` is contiguous. A kernel rounds the scale to float32 unless that is float64."""

    array: Values
    scale: float
    zero_point: int
    qmin: int
    qmax: int


class DequantizeOperands(NamedTuple):
    array: Values
    scale: float
    zero_point: int


def prepare_quantize(
    x: ArrayLike,
    scale: float,
    zero_point: int,
    dtype: DTypeLike = "int8",
    *,
    qmin: int | None = None,
    qmax: int | None = None,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """`clamp(round(x / scale) + zero_point, qmin, qmax)` as int8 or uint8, as in ONNX.

    Ties go to even, infinities saturate and NaN gives the zero point. The arithmetic is float32
    unless `x` is float64.
    """
    values = as_real(x, "x")
    code_type = as_code_type(dtype)
    low, high = as_range(code_type, qmin, qmax)
    step = as_scale(scale, values.itemsize == 8)
    key = (device_of(values), values.dtype, code_type, values.size.bit_length())
    return key, (values, step, as_zero_point(zero_point, low, high), low, high)


def prepare_dequantize(
    q: ArrayLike, scale: float, zero_point: int, *, out: Array = None, backend: str | None = None
) -> Prepared:
    """`float32(q - zero_point) * scale`, for int8 or uint8 `q`."""
    codes = as_codes(q, zero_point)
    code_type = type_name(codes.dtype)
    key = (device_of(codes), code_type, codes.size.bit_length())
    return key, (codes, as_scale(scale), as_zero_point(zero_point, *RANGES[code_type]))


def quantize(
    signature: Signature, x: Array, scale: float, zero_point: int, low: int, high: int
) -> Array:
    return quantized(x, scale, zero_point, low, high, signature["codes"])


EXAMPLES = Examples(__package__, "affine_cases")
QUANTIZE = OpSpec(
    name="quantize_per_tensor",
    prepare=prepare_quantize,
    operands=QuantizeOperands,
    options={"dtype": REALS, "codes": CODES},
    guard=lambda call, x, *options: (call.batched("x", x, ALL_AXES), *options),
    describe=keyed_by("quantize_per_tensor", ["dtype", "codes"], ["size"]),
    result=lambda signature, x, *_: (x.shape, signature["codes"]),
    reference=quantize,
    reference_cost=lambda signature, threads: 15 + 0.002 * signature["size"],
    work=lambda signature, x, *_: Work(x.nbytes + x.size, 2 * x.size),
    cases=EXAMPLES.quantize_tensor_cases,
    workloads=EXAMPLES.QUANTIZE_TENSOR_WORKLOADS,
)
DEQUANTIZE = OpSpec(
    name="dequantize_per_tensor",
    prepare=prepare_dequantize,
    operands=DequantizeOperands,
    options={"codes": CODES},
    guard=lambda call, q, *options: (call.batched("q", q, ALL_AXES), *options),
    describe=keyed_by("dequantize_per_tensor", ["codes"], ["size"]),
    result=lambda signature, q, *_: (q.shape, np.float32),
    reference=lambda signature, *operands: dequantized(*operands),
    reference_cost=lambda signature, threads: 6 + 0.0008 * signature["size"],
    work=lambda signature, q, *_: Work(5 * q.size, 2 * q.size),
    cases=EXAMPLES.dequantize_tensor_cases,
    workloads=EXAMPLES.DEQUANTIZE_TENSOR_WORKLOADS,
)
quantize_per_tensor = core_op(QUANTIZE, prepare_quantize, NDArray[Any])
dequantize_per_tensor = core_op(DEQUANTIZE, prepare_dequantize, NDArray[np.float32])
