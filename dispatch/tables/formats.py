"""The one table of row formats. The core and every backend take their constants from it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays.convert import as_int
from ..runtime.signature import class_size
from .elements import as_stored, from_bfloat16_bits, unpacked
from .encoding import as_packed_codes, as_plain_values, as_split_codes
from .rows import RowFormat


def _floats(dtype: str, bits: int, stored: str, decode: Any = as_stored) -> RowFormat:
    codec = (decode, as_plain_values)
    return RowFormat(dtype, "plain", dtype, bits, stored, *codec, has_own_option=False)


def _codes(bits: int, layout: str, params: str, encode: Any = as_packed_codes) -> RowFormat:
    names, decode = (f"int{bits}", layout, f"uint{bits}"), functools.partial(unpacked, bits)
    return RowFormat(*names, bits, "uint8", decode, encode, params, has_own_option=False)


# By type and layout. A type's first format is its default.
ROW_FORMATS = {
    (row.dtype, row.layout): row
    for row in (
        _floats("float32", 32, "float32"),
        _floats("float16", 16, "float16"),
        # Held as its bits, so that using such a table needs no ml_dtypes.
        _floats("bfloat16", 16, "uint16", from_bfloat16_bits),
        _floats("float64", 64, "float64"),
        _codes(8, "fused", "float32"),
        _codes(4, "fused", "float16"),
        _codes(2, "fused", "float16"),
        _codes(8, "tbe", "float16"),
        _codes(4, "tbe", "float16"),
        _codes(2, "tbe", "float16"),
        _codes(8, "split", "float32", as_split_codes),
        RowFormat("int8", "plain", "int8", 8, "int8", as_stored, as_plain_values),
    )
}
_DEFAULTS = {row.dtype: row for row in reversed(ROW_FORMATS.values())}
# The types and layouts that `quantize_rowwise` writes, and so those that `bits` can name.
QUANTIZED_BITS = {r.dtype: r.bits for r in ROW_FORMATS.values() if r.encode is as_packed_codes}
PACKED_LAYOUTS = ("fused", "tbe")
# What `Table.from_array` makes. A float64 array is only ever read in place.
TABLE_TYPES = tuple(dict.fromkeys(dtype for dtype, _ in ROW_FORMATS if dtype != "float64"))


def row_format(dtype: str, layout: str | None = None) -> RowFormat:
    """By default, the layout that `Table.from_array` gives this type."""
    row = ROW_FORMATS.get((dtype, layout)) if layout else _DEFAULTS.get(dtype)
    if row is None:
        where = f" in the layout {layout!r:.40}" if layout else ""
        raise ValueError(f"no table has the type {dtype!r:.40}{where}")
    return row


def row_bytes(dtype: str, dim: int, layout: str | None = None) -> int:
    """The size of a row, with its scale and bias."""
    row = row_format(dtype, layout)
    return row.value_bytes(dim) + row.param_bytes


def as_bits(value: object, choices: tuple[int, ...] = tuple(QUANTIZED_BITS.values())) -> int:
    bits = as_int(value, "bits")
    if bits not in choices:
        raise ValueError(f"bits must be one of {', '.join(map(str, choices))}, not {bits}")
    return bits


@dataclass(frozen=True, eq=False, slots=True)
class TableFormat:
    """All that choosing a kernel needs of a table. Shared, so that a key hashes it by identity.

    `direct` says that each row's elements are adjacent and in native byte order; the rows
    themselves may lie at any stride. The last five fields spell `row` out for this `dim`.
    """

    row: RowFormat
    dim: int
    direct: bool
    device: str
    size_class: int
    dtype: str
    layout: str
    values_start: int
    params_start: int
    has_half_params: bool

    def facts(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "layout": self.layout, "dim": self.dim, "direct": self.direct}


@functools.lru_cache(maxsize=4096)
def table_format(row: RowFormat, dim: int, direct: bool, device: str, bits: int) -> TableFormat:
    spelled = (row.dtype, row.layout, row.values_start, row.params_start(dim))
    return TableFormat(
        row, dim, direct, device, class_size(bits), *spelled, row.params == "float16"
    )


def has_direct_rows(array: Any) -> bool:
    if not isinstance(array, np.ndarray):
        return True
    adjacent = array.strides[1] == array.itemsize or array.shape[1] < 2 or not array.shape[0]
    return bool(adjacent and array.dtype.isnative)
