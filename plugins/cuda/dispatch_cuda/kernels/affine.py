"""Affine quantization."""

from __future__ import annotations

from typing import Any

import numpy as np

from dispatch.plugin import Signature, options_for

from ..arrays import CudaArray, output
from ..native import library
from .common import kernel


def _per_channel(scales: CudaArray, zero_points: CudaArray, outer: int, *form: int) -> Any:
    return library.Affine.per_channel(scales, zero_points, *form)


def _quantize_per_tensor(
    signature: Signature, x: CudaArray, *params: Any, out: CudaArray | None = None
) -> CudaArray:
    out = output(out, x.shape, signature["codes"])
    library.quantize_affine(x, library.Affine.per_tensor(*params), out)
    return out


def _dequantize_per_tensor(
    signature: Signature, codes: CudaArray, *params: Any, out: CudaArray | None = None
) -> CudaArray:
    out = output(out, codes.shape, np.float32)
    library.dequantize_affine(codes, library.Affine.per_tensor(*params, 0, 0), out)
    return out


def _quantize_per_channel(
    signature: Signature, x: CudaArray, *params: Any, out: CudaArray | None = None
) -> CudaArray:
    out = output(out, x.shape, signature["codes"])
    library.quantize_affine(x, _per_channel(*params), out)
    return out


def _dequantize_per_channel(
    signature: Signature, codes: CudaArray, *params: Any, out: CudaArray | None = None
) -> CudaArray:
    out = output(out, codes.shape, np.float32)
    library.dequantize_affine(codes, _per_channel(*params), out)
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
    kernel("quantize_per_tensor", _quantize_per_tensor, _moved_bytes, options=OPTIONS),
    kernel("dequantize_per_tensor", _dequantize_per_tensor, _moved_bytes, options=OPTIONS),
    kernel(
        "quantize_per_channel", _quantize_per_channel, _moved_bytes, options=(*OPTIONS, "grouped")
    ),
    kernel(
        "dequantize_per_channel",
        _dequantize_per_channel,
        _moved_bytes,
        options=(*OPTIONS, "grouped"),
    ),
    kernel(
        "choose_qparams",
        _choose_qparams,
        _moved_bytes,
        options=(*OPTIONS, "symmetric", "per_channel"),
    ),
]
