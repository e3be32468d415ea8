"""Reading rows of a host table with NumPy. Only the chosen rows are copied."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .formats import QUANTIZED_BITS, code_bytes
from .table import Table

Rows = slice | NDArray[np.integer[Any]]


def read_rows(table: Table, rows: Rows, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """The values of some rows, as [*rows.shape, dim]. With a slice, it may be a view."""
    if table.dtype not in QUANTIZED_BITS:
        return _floats(table, rows).astype(dtype, copy=False)
    codes, scale, bias = _quantized(table, rows)
    values = codes.astype(dtype)
    values *= scale.astype(dtype)
    values += bias.astype(dtype)
    return values


def read_magnitudes(table: Table, rows: Rows) -> NDArray[np.float64]:
    """Like `read_rows`, but the sum of the sizes of each value's terms, for error bounds."""
    if table.dtype not in QUANTIZED_BITS:
        return np.abs(_floats(table, rows).astype(np.float64))
    codes, scale, bias = _quantized(table, rows)
    magnitudes: NDArray[np.float64] = codes * np.abs(scale.astype(np.float64)) + np.abs(bias)
    return magnitudes


def _floats(table: Table, rows: Rows) -> NDArray[Any]:
    # Indexing, unlike np.take, never copies a strided or unaligned table whole.
    stored: NDArray[Any] = table.data[rows]
    if table.dtype != "bfloat16":
        return stored
    bits = stored.astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def _quantized(table: Table, rows: Rows) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    form, bits = table.format, QUANTIZED_BITS[table.dtype]
    stored = table.data[rows]
    packed = stored[..., form.values_start :][..., : code_bytes(table.dim, bits)]
    if table.layout == "split":
        params = table.scale_bias[rows]
    else:
        real = np.dtype(np.float16 if form.has_half_params else np.float32)
        raw = stored[..., form.params_start :][..., : 2 * real.itemsize]
        params = np.ascontiguousarray(raw).view(real)
    return _unpacked(packed, bits)[..., : table.dim], params[..., :1], params[..., 1:]


def _unpacked(packed: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    if bits == 8:
        return packed
    per_byte = 8 // bits
    codes = np.empty((*packed.shape[:-1], packed.shape[-1] * per_byte), np.uint8)
    for slot in range(per_byte):
        codes[..., slot::per_byte] = (packed >> (slot * bits)) & (2**bits - 1)
    return codes
