"""Row-wise quantization."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dispatch.plugin import Kernel, Launch, Runner, Signature, options_for, row_bytes, row_chunks

from ..manifest import BACKEND, microseconds_for
from ..native import ROW_OPTIONS, bind, native_kernel
from .memory_configs import with_cache_level

NATIVE_INPUTS = ("float32", "float16", "bfloat16")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
QUANTIZER_OPTIONS = (
    *("bits=4", "bits=2", "layout=tbe", "method=fit", "direct=False"),
    *options_for("dtype", "float16", "bfloat16", "float64", "bool", *INTEGERS),
)


def _bind_quantizer(signature: Signature, launch: Launch) -> Runner:
    if signature["direct"] and signature["dtype"] in NATIVE_INPUTS:
        return bind(signature, launch)
    quantize = bind(signature, launch, dtype="float32")
    width = row_bytes(f"int{signature['bits']}", signature["dim"], signature["layout"])

    def convert_in_chunks(x: NDArray[Any], out: Any = None) -> Any:
        packed = np.empty((len(x), width), np.uint8) if out is None else out
        with np.errstate(over="ignore"):
            for rows in row_chunks(len(x), 4 * x.shape[1]):
                quantize(np.ascontiguousarray(x[rows], np.float32), out=packed[rows])
        return packed

    return convert_in_chunks


def _microseconds(signature: Signature) -> float:
    return float(signature["rows"] * (0.004 + microseconds_for("streamed", signature["dim"])))


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        native_kernel(
            "quantize_rowwise",
            lambda s: _microseconds(s) * (8 if s["method"] == "fit" else 1),
            bind=_bind_quantizer,
            options=QUANTIZER_OPTIONS,
            configs=lambda s, threads: with_cache_level([{}], 4 * s["rows"] * s["dim"], features),
            variant=lambda signature, _: f"quantize_rowwise_int{signature['bits']}_{BACKEND}",
            out="rows",
        ),
        native_kernel(
            "dequantize_rowwise",
            _microseconds,
            options=ROW_OPTIONS,
            variant=lambda signature, _: f"dequantize_rowwise_{signature['dtype']}_{BACKEND}",
            out="rows",
        ),
    ]
