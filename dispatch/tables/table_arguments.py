"""Checks of what a table is made from."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays.convert import as_choice, as_int, check_ndim, spelled_type, type_name
from ..arrays.holders import Array, device_of
from ..arrays.reading import as_array
from ..arrays.tensors import packed_bytes
from .encoding import as_real_array
from .formats import (
    PACKED_LAYOUTS,
    QUANTIZED_BITS,
    TABLE_TYPES,
    as_bits,
    has_direct_rows,
    row_format,
)
from .rows import RowFormat


def as_real_matrix(value: Any, name: str, device: str | None = None) -> Array:
    """A 2-D array of real numbers, in whatever type and layout it has."""
    array = as_real_array(value, name, device)
    check_ndim(array, name, 2)
    return array


def as_table_type(dtype: Any) -> str:
    return as_choice(spelled_type(dtype), "dtype", TABLE_TYPES)


def as_packed_rows(
    value: Any, name: str, bits: int, dim: int | None, layout: str
) -> tuple[RowFormat, int, Array]:
    """Their format, their width and their array."""
    data = as_bytes(value, name)
    layout = as_choice(layout, "layout", PACKED_LAYOUTS)
    quantized = tuple(QUANTIZED_BITS.values())
    bits = as_bits(bits, quantized if layout == "fused" else (32, 16, *quantized))
    row = row_format(f"int{bits}", layout) if bits in quantized else row_format(f"float{bits}")
    if dim is None and layout == "tbe":
        raise ValueError("the tbe layout needs dim, since its rows may be padded")
    dim = max(0, data.shape[1] - row.param_bytes) * 8 // bits if dim is None else as_int(dim, "dim")
    if dim < 0:
        raise ValueError(f"dim must not be negative, but it is {dim}")
    if not row.params:
        if not isinstance(data, np.ndarray) or not has_direct_rows(data):
            raise ValueError(f"at {bits} bits, {name} must be a host array with contiguous rows")
        data = data[:, : row.value_bytes(min(dim, data.shape[1] * 8 // bits))].view(row.stored)
    row.check(dim, name, data)
    return row, dim, data


def as_bytes(value: Any, name: str) -> Array:
    array = as_array(packed_bytes(value), name)
    if isinstance(value, list | tuple) and array.dtype.kind == "i":
        array = array.astype(np.uint8) if ((array >= 0) & (array < 256)).all() else array
    if array.dtype != np.uint8:
        raise TypeError(f"{name} must be uint8, not {array.dtype}")
    check_ndim(array, name, 2)
    return array


def as_scale_bias(scale_bias: Any, codes: Array) -> Array:
    was_list = isinstance(scale_bias, list | tuple)
    scale_bias = as_array(scale_bias, "scale_bias", device_of(codes))
    if device_of(scale_bias) != device_of(codes):
        raise ValueError(f"codes is on {codes.device}, but scale_bias is on the host")
    if scale_bias.dtype.name == "float64" or (was_list and scale_bias.dtype.kind in "fiu"):
        scale_bias = np.asarray(scale_bias, np.float32)
    if type_name(scale_bias.dtype) != "float32":
        raise TypeError(f"scale_bias must be float32, not {scale_bias.dtype}")
    return scale_bias
