"""Converting a table file to another type, a few rows at a time."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .decoding import read_rows
from .files import named_table, table_entries
from .foreign import Scales
from .group import group_in
from .mapping import release_pages
from .rows import RowFormat
from .saved import Saved, save
from .table import Table, wrap
from .tensor_files import Stream, stream_of, type_code

CHUNK_BYTES = 4 << 20
# Each column of a column-major file lies elsewhere, and touching it can map megabytes.
COLUMNS_PER_READ = 16


@dataclass
class Errors:
    """How far the converted values are from the source's. Rows that are not finite are left out."""

    largest: float = 0
    squared_error: float = 0
    squared_values: float = 0
    worst_cosine: float = 1

    @property
    def relative_rms(self) -> float:
        return math.sqrt(self.squared_error / self.squared_values) if self.squared_values else 0

    def add(self, source: NDArray[Any], converted: NDArray[Any]) -> None:
        finite = np.isfinite(source).all(axis=1)
        if not finite.all():
            source, converted = source[finite], converted[finite]
        error = converted - source
        pairs = ((source, source), (source, converted), (converted, converted), (error, error))
        own, cross, other, wrong = (np.einsum("ij,ij->i", *p, dtype=np.float64) for p in pairs)
        cosines = cross[own > 0] / np.sqrt(np.maximum(own * other, 1e-300))[own > 0]
        self.largest = max(self.largest, float(np.abs(error).max(initial=0)))
        self.squared_error += float(wrong.sum())
        self.squared_values += float(own.sum())
        self.worst_cosine = min(self.worst_cosine, float(cosines.min(initial=1)))


def convert(
    saved: Saved,
    tables: Mapping[str, Table],
    path: str | os.PathLike[str],
    row: RowFormat,
    method: str | None,
    on_rows: Callable[[int], None],
) -> Errors:
    """Save tables in another row format. A mapped one never has more than a chunk in memory.

    `tables` are by their prefixes in the new file. If they are those of `saved`, a group or a
    keyed table, its other parts stay as they are.
    """
    errors = Errors()

    def chunks(prefix: str, source: Table) -> Iterator[NDArray[Any]]:
        step = max(1, CHUNK_BYTES // (4 * source.dim + 64) if source.dim else source.rows)
        for start in range(0, source.rows, step):
            values = _read(source, slice(start, start + step))
            converted = _converted(values, row, method, start, prefix and f"table {prefix[:-1]}: ")
            errors.add(values, converted.to_array())
            on_rows(len(values))
            yield converted.data

    kind = saved.kind if "" not in tables or saved.kind == "keyed table" else None
    entries = _beside_tables(saved) if kind else {}
    for prefix, source in tables.items():
        shape = (source.rows, row.width(source.dim))
        stream = Stream(type_code(row.stored), shape, chunks(prefix, source))
        entries |= table_entries(row, source.dim, [stream], prefix)
    save(path, kind or "table", entries)
    return errors


def tables_in(saved: Saved, tensor: str | None, scales: Scales) -> dict[str, Table]:
    """The table that `Table.load` would give, or all those of a group, by their prefixes."""
    if saved.kind == "group" and tensor is None and not scales:
        return {f"{t}.": table for t, table in enumerate(group_in(saved).tables)}
    return {"": wrap(*named_table(saved, tensor, scales))}


def _beside_tables(saved: Saved) -> dict[str, Stream | str]:
    streams = {
        name: stream_of(array)
        for name, (_, shape, array) in saved.tensors.items()
        if array is not None and shape and not name.endswith(("weight", "scale_bias", ".padding"))
    }
    return {**saved.metadata, **streams}


def _read(source: Table, rows: slice) -> NDArray[Any]:
    def copied(array: NDArray[Any]) -> NDArray[Any]:
        part = array[rows]
        copy = np.empty(part.shape, part.dtype)
        step = max(1, part.shape[1]) if array.flags.c_contiguous else COLUMNS_PER_READ
        for column in range(0, part.shape[1], step):
            copy[:, column : column + step] = part[:, column : column + step]
            release_pages(array)
        return copy

    return read_rows(source.map_arrays(copied), slice(None), source.format.row.sum_type)


def _converted(
    values: NDArray[Any], row: RowFormat, method: str | None, start: int, place: str
) -> Table:
    try:
        return Table.from_array(values, row.dtype, row.layout, method=method)
    except ValueError as error:
        # The message numbers the row within this chunk.
        renumbered = re.sub(r"\d+", lambda n: str(start + int(n[0])), str(error), count=1)
        raise ValueError(place + renumbered) from None
