"""Row-wise quantization."""

from __future__ import annotations

import numpy as np

from dispatch.plugin import Signature, Table, options_for, row_bytes

from ..arrays import CudaArray, output
from ..dtypes import TYPES
from ..native import library
from .common import ROW_OPTIONS, kernel, rows_of


def _quantize(signature: Signature, x: CudaArray, out: CudaArray | None = None) -> CudaArray:
    (rows, dim), bits, layout = x.shape, signature["bits"], signature["layout"]
    out = output(out, (rows, row_bytes(f"int{bits}", dim, layout)), np.uint8)
    library.quantize_rowwise(x, rows_of(Table.from_packed(out, bits, dim, layout)))
    return out


def _dequantize(signature: Signature, table: Table, out: CudaArray | None = None) -> CudaArray:
    out = output(out, (table.rows, table.dim), np.float32)
    library.dequantize_rowwise(rows_of(table), out)
    return out


def _moved_bytes(signature: Signature) -> float:
    return float(5 * signature["rows"] * signature["dim"])


KERNELS = [
    kernel(
        "quantize_rowwise",
        _quantize,
        _moved_bytes,
        options=("bits=4", "bits=2", "layout=tbe", "direct=False", *options_for("dtype", *TYPES)),
    ),
    kernel("dequantize_rowwise", _dequantize, _moved_bytes, options=ROW_OPTIONS),
]
