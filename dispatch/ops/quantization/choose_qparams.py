"""`choose_qparams`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ...arrays.convert import as_flag
from ...arrays.holders import Array, device_of
from ...arrays.transfers import download
from ...runtime.errors import InvalidInput
from ...runtime.operands import Values
from ...runtime.options import FLAG
from ...runtime.recipes import ALL_AXES, Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Operands, OpSpec, Prepared, Results, Work
from ..definition import Examples, core_op, keyed_by
from .affine import CODES, RANGES, REALS, as_code_type, as_real
from .channels import split_at


class RangeOperands(NamedTuple):
    """The contiguous `x` as [outer, channels, inner]. Without an axis there is one channel."""

    x: Values
    outer: int
    channels: int
    inner: int


def prepare(
    x: ArrayLike,
    dtype: DTypeLike = "int8",
    *,
    axis: int | None = None,
    symmetric: bool = False,
    backend: str | None = None,
) -> Prepared:
    """The (scale, zero_point) that cover `x` and represent 0 exactly.

    They are a float and an int or, with `axis`, float32 and int32 arrays along it. `symmetric`
    centres the range on 0. Empty or all-zero input gives scale 1; NaN or infinity is a ValueError.
    """
    values = as_real(x, "x")
    shape = (1, 1, values.size) if axis is None else split_at(values.shape, axis)[1]
    options = as_code_type(dtype), as_flag(symmetric, "symmetric"), axis is not None
    return (device_of(values), values.dtype, *options, values.size.bit_length()), (values, *shape)


def guard(call: Recipe, x: Array, *shape: int) -> Operands:
    if call.value("axis") is not None:
        return call.passed("x", x), *shape
    return call.passed("x", x, ALL_AXES), 1, 1, call.size("x", ALL_AXES)


def results(signature: Signature, x: Array, outer: int, channels: int, inner: int) -> Results:
    if signature["per_channel"]:
        return ((channels,), np.float32), ((channels,), np.int32)
    return ((), float), ((), int)


def reference(signature: Signature, x: Array, *shape: int) -> tuple[Any, Any]:
    qmin, qmax = RANGES[signature["codes"]]
    low, scales = _lows_and_scales(x.reshape(shape), signature["symmetric"])
    if not np.isfinite(scales).all():
        raise InvalidInput
    scales[scales == 0] = 1
    points = np.full_like(scales, qmin + 128) if signature["symmetric"] else qmin - low / scales
    zero_points = np.clip(np.rint(points), qmin, qmax).astype(np.int32)
    return (
        (scales, zero_points) if signature["per_channel"] else (scales.item(), zero_points.item())
    )


def diagnose(signature: Signature, x: Array, *shape: int) -> None:
    x = download(x)
    for place in np.argwhere(~np.isfinite(x))[:1]:
        raise ValueError(f"x has {x[tuple(place)]} at {place.tolist()}, which no scale can cover")
    _, scales = _lows_and_scales(x.reshape(shape), signature["symmetric"])
    for channel in np.flatnonzero(~np.isfinite(scales)):
        where = f" in channel {channel}" if signature["per_channel"] else ""
        raise ValueError(f"the range of x{where} overflows float32")


def _lows_and_scales(x: NDArray[Any], symmetric: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    with np.errstate(all="ignore"):
        x = x.astype(np.float32, copy=False)
        low, high = x.min(axis=(0, 2), initial=0), x.max(axis=(0, 2), initial=0)
        return low, np.maximum(high, -low) / 127 if symmetric else (high - low) / 255


EXAMPLES = Examples(__package__, "affine_cases")
SPEC = OpSpec(
    name="choose_qparams",
    prepare=prepare,
    operands=RangeOperands,
    options={"dtype": REALS, "codes": CODES, "symmetric": FLAG, "per_channel": FLAG},
    guard=guard,
    describe=keyed_by("choose_qparams", ["dtype", "codes", "symmetric", "per_channel"], ["size"]),
    results=results,
    reference=reference,
    reference_cost=lambda signature, threads: 30 + 0.001 * signature["size"],
    diagnose=diagnose,
    work=lambda signature, x, *_: Work(x.nbytes, 2 * x.size),
    cases=EXAMPLES.qparams_cases,
    workloads=EXAMPLES.QPARAMS_WORKLOADS,
)
choose_qparams = core_op(SPEC, prepare, tuple[Any, Any])
