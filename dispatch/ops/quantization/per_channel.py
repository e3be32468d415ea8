"""`quantize_per_channel` and `dequantize_per_channel`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ...arrays.convert import FLOAT32, FLOAT64, type_name
from ...arrays.holders import Array, device_of
from ...runtime.operands import Values
from ...runtime.options import FLAG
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
    dequantized,
    quantized,
)
from .channels import Channels


class ChannelOperands(NamedTuple):
    """An array, its `Channels` and the codes' range. Scales are float64 only beside float64 values.

    A kernel raises InvalidInput for a scale that is not finite and positive or a zero point outside
    [qmin, qmax], even if the array is empty.
    """

    array: Values
    scales: Values
    zero_points: Values
    outer: int
    channels: int
    inner: int
    group: int
    qmin: int
    qmax: int


def prepare_quantize(
    x: ArrayLike,
    scales: ArrayLike,
    zero_points: ArrayLike | None,
    axis: int,
    dtype: DTypeLike = "int8",
    *,
    group_size: int | None = None,
    qmin: int | None = None,
    qmax: int | None = None,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """`quantize_per_tensor` with a scale and a zero point for each index along `axis`.

    `axis=0` on a matrix is per-token quantization. With `group_size` (ONNX's `block_size`), each
    run of that many indices along `axis` has its own, so `scales` has the shape of `x` with that
    axis divided. `zero_points` may be one integer, or None for 0.
    """
    values, code_type = as_real(x, "x"), as_code_type(dtype)
    limits = as_range(code_type, qmin, qmax)
    return _prepared(values, code_type, limits, scales, zero_points, axis, group_size)


def prepare_dequantize(
    q: ArrayLike,
    scales: ArrayLike,
    zero_points: ArrayLike | None,
    axis: int,
    *,
    group_size: int | None = None,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """The inverse of `quantize_per_channel`, giving float32."""
    codes = as_codes(q, zero_points)
    code_type = type_name(codes.dtype)
    return _prepared(codes, code_type, RANGES[code_type], scales, zero_points, axis, group_size)


def _prepared(array: Array, code_type: str, limits: tuple[int, int], *parameters: Any) -> Prepared:
    device, scale_type = device_of(array), FLOAT64 if array.itemsize == 8 else FLOAT32
    scales, zero_points, axis, group_size = parameters
    form = Channels.of(
        array.shape, scales, zero_points, axis, group_size, device, scale_type, limits
    )
    key = (
        device,
        array.dtype,
        code_type,
        form.group > 0,
        array.size.bit_length(),
        form.run.bit_length(),
    )
    return key, (array, *form, *limits)


def diagnose(signature: Signature, array: Array, *parameters: Any) -> None:
    *form, qmin, qmax = parameters
    Channels(*form).check(qmin, qmax)


def quantize(signature: Signature, x: Array, *parameters: Any) -> Array:
    *form, qmin, qmax = parameters
    channels = Channels(*form).check(qmin, qmax)
    codes = quantized(x.reshape(channels.shape), *channels.spread(), qmin, qmax, signature["codes"])
    return codes.reshape(x.shape)


def dequantize(signature: Signature, q: Array, *parameters: Any) -> Array:
    *form, qmin, qmax = parameters
    channels = Channels(*form).check(qmin, qmax)
    return dequantized(q.reshape(channels.shape), *channels.spread()).reshape(q.shape)


EXAMPLES = Examples(__package__, "affine_cases")
QUANTIZE = OpSpec(
    name="quantize_per_channel",
    prepare=prepare_quantize,
    operands=ChannelOperands,
    options={"dtype": REALS, "codes": CODES, "grouped": FLAG},
    describe=keyed_by("quantize_per_channel", ["dtype", "codes", "grouped"], ["size", "run"]),
    result=lambda signature, x, *_: (x.shape, signature["codes"]),
    reference=quantize,
    reference_cost=lambda signature, threads: 30 + 0.004 * signature["size"],
    diagnose=diagnose,
    work=lambda signature, x, scales, *_: Work(x.nbytes + x.size + 2 * scales.nbytes, 2 * x.size),
    cases=EXAMPLES.quantize_channel_cases,
    workloads=EXAMPLES.QUANTIZE_CHANNEL_WORKLOADS,
)
DEQUANTIZE = OpSpec(
    name="dequantize_per_channel",
    prepare=prepare_dequantize,
    operands=ChannelOperands,
    options={"codes": CODES, "grouped": FLAG},
    describe=keyed_by("dequantize_per_channel", ["dtype", "codes", "grouped"], ["size", "run"]),
    result=lambda signature, q, *_: (q.shape, np.float32),
    reference=dequantize,
    reference_cost=lambda signature, threads: 20 + 0.003 * signature["size"],
    diagnose=diagnose,
    work=lambda signature, q, scales, *_: Work(5 * q.size + 2 * scales.nbytes, 2 * q.size),
    cases=EXAMPLES.dequantize_channel_cases,
    workloads=EXAMPLES.DEQUANTIZE_CHANNEL_WORKLOADS,
)
quantize_per_channel = core_op(QUANTIZE, prepare_quantize, NDArray[Any])
dequantize_per_channel = core_op(DEQUANTIZE, prepare_dequantize, NDArray[np.float32])
