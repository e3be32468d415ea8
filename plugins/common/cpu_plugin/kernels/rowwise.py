"""Row-wise quantization."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dispatch.plugin import Kernel, Launch, Runner, Signature, row_bytes, row_chunks

from ..native import BACKEND, bind, refuse_unreadable_table, spread

NATIVE_INPUTS = ("float32", "float16", "bfloat16")


def _bind_quantizer(signature: Signature, launch: Launch) -> Runner:
    if signature["direct"] and signature["dtype"] in NATIVE_INPUTS:
        return bind(signature, launch)
    quantize = bind(signature, launch, dtype="float32")
    width = row_bytes(f"int{signature['bits']}", signature["dim"])

    def convert_in_chunks(x: NDArray[Any], out: Any = None) -> Any:
        packed = np.empty((len(x), width), np.uint8) if out is None else out
        with np.errstate(over="ignore"):
            for rows in row_chunks(len(x), 4 * x.shape[1]):
                quantize(np.ascontiguousarray(x[rows], np.float32), out=packed[rows])
        return packed

    return convert_in_chunks


def _cost(signature: Signature, threads: int) -> float:
    return spread(signature["rows"] * (0.004 + signature["dim"] / 5000), threads)


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        Kernel(
            op="quantize_rowwise",
            name=f"quantize_rowwise_{BACKEND}",
            bind=_bind_quantizer,
            cost=_cost,
            variant=lambda signature, _: f"quantize_rowwise_int{signature['bits']}_{BACKEND}",
            out="rows",
        ),
        Kernel(
            op="dequantize_rowwise",
            name=f"dequantize_rowwise_{BACKEND}",
            bind=bind,
            cost=_cost,
            refuse=refuse_unreadable_table,
            variant=lambda signature, _: f"dequantize_rowwise_{signature['dtype']}_{BACKEND}",
            out="rows",
        ),
    ]
