"""Affine quantization."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dispatch.plugin import Runner, Signature, options_for

from ..arrays import CudaArray, output
from ..native import library
from .common import kernel


def _per_channel(scales: CudaArray, zero_points: CudaArray, outer: int, *form: int) -> Any:
    return library.Affine.per_channel(scales, zero_points, *form)


def _per_tensor(scale: float, zero_point: int, low: int = 0, high: int = 0) -> Any:
    return library.Affine.per_tensor(scale, zero_point, low, high)


def _quantize(
    affine: Runner, signature: Signature, x: CudaArray, *params: Any, out: CudaArray | None = None
) -> CudaArray:
    out = output(out, x.shape, signature["codes"])
    library.quantize_affine(x, affine(*params), out)
    return out


def _dequantize(
    affine: Runner, signature: Signature, q: CudaArray, *params: Any, out: CudaArray | None = None
) -> CudaArray:
    out = output(out, q.shape, np.float32)
    library.dequantize_affine(q, affine(*params), out)
    return out


def _choose_qparams(
    signature: Signature, x: CudaArray, outer: int, channels: int, inner: int
) -> tuple[Any, ...]:
    params = tuple(output(None, (channels,), dtype) for dtype in (np.float32, np.int32))
    gives_numbers = not signature["per_channel"]
    options = (np.iinfo(signature["codes"]).min, signature["symmetric"], gives_numbers)
    library.choose_qparams(x, outer, channels, inner, *options, *params)
    return tuple(array.to_host().item() for array in params) if gives_numbers else params


def _moved_bytes(signature: Signature) -> float:
    return float(5 * signature["size"])


OPTIONS = ("codes=uint8", *options_for("dtype", "float16", "bfloat16", "float64"))
KERNELS = [
    *(
        kernel(f"{verb}_{scope}", partial(run, affine), _moved_bytes, options=options)
        for verb, run in (("quantize", _quantize), ("dequantize", _dequantize))
        for scope, affine, options in (
            ("per_tensor", _per_tensor, OPTIONS),
            ("per_channel", _per_channel, (*OPTIONS, "grouped")),
        )
    ),
    kernel(
        "choose_qparams",
        _choose_qparams,
        _moved_bytes,
        options=(*OPTIONS, "symmetric", "per_channel"),
    ),
]
