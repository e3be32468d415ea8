"""A table as the kernels in rows.cl see it."""

from __future__ import annotations

from typing import NamedTuple

from dispatch.plugin import Signature, Table, row_format, row_options

from ..arrays import OpenCLArray
from ..device import OpenCLDevice
from ..programs import ELEMENTS

# Uploading makes a table's rows contiguous.
ROW_OPTIONS = ("direct=False", *row_options(lambda row: row.element in ELEMENTS))


class RowPlaces(NamedTuple):
    """Where a row's codes and its scale and bias are, in bytes."""

    rows: int
    dim: int
    stride: int
    codes_start: int
    params_stride: int
    params_start: int
    half_params: bool


def row_places(table: Table) -> RowPlaces:
    form = table.format
    stride, params_stride = (a.shape[1] * a.itemsize for a in (table.data, params_of(table)))
    starts = (form.values_start, params_stride, form.params_start)
    return RowPlaces(table.rows, table.dim, stride, *starts, form.has_half_params)


def params_of(table: Table) -> OpenCLArray:
    """The array that holds the scales and biases."""
    array: OpenCLArray = table.arrays()[-1]
    return array


def storage_of(dtype: str, layout: str) -> int:
    return ELEMENTS.index(row_format(dtype, layout).element)


def refuse_table(device: OpenCLDevice, signature: Signature) -> str | None:
    # The size is a class, so a table just past the limit gets its error from the upload.
    size = signature.sizes.get("table_bytes", 0)
    if signature["layout"] != "split" and size > device.largest_buffer_bytes:
        limit = device.largest_buffer_bytes
        return f"the table is past the limit of {limit:,} bytes for one buffer on {device.name}"
    return None
