"""`Table.set_rows`: all checks and conversions first, and then writes that cannot fail."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import as_indices, check_ndim
from ..arrays.holders import HOST, Array
from ..arrays.overlap import check_writable
from ..arrays.tensors import mark_written
from ..arrays.transfers import download
from ..runtime.devices import to_device
from ..runtime.interrupts import uninterrupted
from ..runtime.patches import writing
from .encoding import as_real_array, encoded
from .fixed import Weights
from .formats import TableFormat
from .indexing import checked_rows
from .mapping import targets_of


def patch(table: Weights, form: TableFormat, rows: Any, values: Any, method: Any) -> None:
    arrays = table.arrays()
    name = 'the table (a file is writable with mmap="r+")'
    for array in arrays:
        if form.device == HOST:
            check_writable(array, name)
        elif array.is_read_only:
            raise ValueError("the table is read-only")
    for file in targets_of(arrays):
        file.check_in_place()
    targets = _targets(download(as_indices(rows, "rows", form.device)), len(arrays[0]))
    if not (parts := encoded_values(values, form, len(targets), "rows", method)):
        return
    if form.device == HOST:
        kept = slice(None) if targets.min() >= 0 else targets >= 0
        targets, parts = targets[kept], tuple(part[kept] for part in parts)
    else:
        targets, parts = to_device((targets, parts), form.device)
    mark_written(table)
    _write(arrays, targets, parts)


def encoded_values(
    values: Any, form: TableFormat, count: int, of: str, method: Any
) -> tuple[Array, ...]:
    """A table's arrays for `count` rows, or none if there is nothing to write."""
    source, shape = as_real_array(values, "values", form.device), (count, form.dim)
    if not count and not source.size:
        return ()
    if source.shape != shape:
        raise ValueError(
            f"values must have shape {shape}, a row for each of {of}, not {source.shape}"
        )
    return encoded(source, form.row, "values", method)


def _targets(rows: NDArray[Any], limit: int) -> NDArray[np.int64]:
    """The checked rows, with -1 for those that come again later."""
    check_ndim(rows, "rows", 1)
    targets = checked_rows(rows, limit)
    order = np.argsort(targets, kind="stable")
    targets[order[:-1][np.diff(targets[order]) == 0]] = -1
    return targets


@uninterrupted
def _write(arrays: tuple[Array, ...], rows: Array, parts: tuple[Array, ...]) -> None:
    with writing(arrays):
        for array, part in zip(arrays, parts, strict=True):
            if isinstance(array, np.ndarray):
                array[rows, : part.shape[1]] = part  # "tbe" rows keep their padding.
            else:
                array.put_rows(rows, part)
