"""The row formats' encoders: from real numbers to the arrays of a table."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import as_choice, type_name
from ..arrays.holders import HOST, Array, device_of
from ..arrays.reading import as_array, bfloat16
from ..arrays.transfers import download
from ..runtime.calls import call_unforced
from ..runtime.devices import to_device
from ..runtime.policy import using
from .rows import RowFormat
from .storage import CACHE_LINE, allocate, own_copy, row_chunks

METHODS = ("minmax", "fit")


def as_method(method: Any, row: RowFormat) -> str:
    """How rows get their scales. By default they are fitted, where they have fewer than 8 bits."""
    if method is None:
        return "fit" if row.bits < 8 else "minmax"
    if not row.params:
        raise ValueError(f"method says how to choose a scale, and {row.name} rows have none")
    return as_choice(method, "method", METHODS)


def as_real_array(value: Any, name: str, device: str | None = None) -> Array:
    array = as_array(value, name, device)
    if array.dtype.kind not in "fiub" and type_name(array.dtype) != "bfloat16":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def encoded(source: Array, row: RowFormat, name: str, method: Any = None) -> tuple[Array, ...]:
    """New, aligned arrays for a real matrix, on its device. An encoder may work on the host."""
    method, device = as_method(method, row), device_of(source)
    # No device has a kernel that fits.
    arrays = row.encode(row, download(source) if method == "fit" else source, name, method)
    if device != HOST:
        return tuple(to_device(arrays, device))
    return tuple(own_copy(a) if a.ctypes.data % CACHE_LINE else a for a in arrays)


def as_packed_codes(row: RowFormat, source: Array, name: str, method: str) -> tuple[Array, ...]:
    (rows, dim), is_on_host = source.shape, device_of(source) == HOST
    out = allocate((rows, row.width(dim)), row.stored) if is_on_host else None
    return (_quantized(source, row.bits, row.layout, method, out),)


def as_split_codes(row: RowFormat, source: Array, name: str, method: str) -> tuple[Array, ...]:
    fused, dim = _quantized(source, row.bits, "fused", method, None), source.shape[1]
    if device_of(fused) != HOST and (codes := fused.columns(0, dim, row.stored)) is not None:
        return codes, fused.columns(dim, fused.shape[1], row.params)
    fused = download(fused)
    return own_copy(fused[:, :dim]), own_copy(fused[:, dim:].view(row.params))


def as_plain_values(row: RowFormat, source: Array, name: str, method: str) -> tuple[Array, ...]:
    """Floats are rounded to the type. Integers have no scale, so they must be whole already."""
    if device_of(source) != HOST and (copy := source.converted(row.element)) is not None:
        return (copy.view(row.stored),)
    source = download(source)
    data = allocate(source.shape, row.stored)
    values = data.view(bfloat16()) if row.element == "bfloat16" else data
    is_exact = type_name(source.dtype) == row.element
    for chunk in row_chunks(len(source), 4 * source.shape[1]):
        with np.errstate(all="ignore"):
            values[chunk] = source[chunk]
            if not is_exact:
                _check_kept(source[chunk], values[chunk], row, name, chunk.start)
    return (data,)


def _quantized(source: Array, bits: int, layout: str, method: str, out: Array) -> Array:
    with using(checks="immediate"):  # A bad row must not reach a table.
        return call_unforced(
            "quantize_rowwise", source, bits, layout=layout, method=method, out=out
        )


def _check_kept(
    given: NDArray[Any], kept: NDArray[Any], row: RowFormat, name: str, first_row: int
) -> None:
    if kept.dtype.kind == "i":
        lost = kept != given.astype(np.float64)
    elif (lost := np.isinf(kept)).any():
        lost &= np.isfinite(given)
    if not lost.any():
        return
    at, column = np.argwhere(lost)[0]
    value, fault = float(given[at, column]), f"too large for {row.dtype}"
    if np.isnan(value):
        fault = f"not a number, which {row.dtype} cannot hold"
    elif np.isfinite(value) and kept.dtype.kind == "i" and not value.is_integer():
        fault = f'not whole, and "plain" {row.dtype} rows have no scale; leave the layout out'
    raise ValueError(f"{name}[{first_row + at}, {column}] is {given[at, column]}, {fault}")
