"""Random tables and bags for cases and workloads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.spec import Arguments, Case
from ..tables.formats import ROW_FORMATS, TABLE_TYPES, row_format
from ..tables.group import TableGroup
from ..tables.storage import own_copy
from ..tables.table import Table, wrap

W = np.array([[1, 10], [2, 20], [4, 40], [8, 80]], np.float32)
STORAGES = tuple(storage for storage in ROW_FORMATS if storage[0] in TABLE_TYPES)
SMALL_WIDTHS = (1, 3, 7, 8, 9, 17, 32, 64, 67, 100, 129)
# Every count of 8-value vectors up to 17, with and without a tail, then several passes.
FULL_WIDTHS = (
    *range(1, 8),
    *(8 * vectors + extra for vectors in range(1, 18) for extra in (-1, 0, 1, 4)),
    *(191, 192, 200, 255, 256, 257, 384, 1023, 1024),
)


def widths(full: bool) -> Sequence[int]:
    """Widths below, at and above the edges of kernels' tiles."""
    return sorted(set(FULL_WIDTHS)) if full else SMALL_WIDTHS


def random_table(
    rng: np.random.Generator, rows: int, dim: int, dtype: str, layout: str | None = None
) -> Table:
    """Quantized rows are random bytes, so that spare bits are set and scales have both signs."""
    row = ROW_FORMATS.get((dtype, layout or "")) or row_format(dtype)
    if row.bits > 8:
        return Table.from_array(rng.standard_normal((rows, dim), np.float32), dtype, row.layout)
    codes = rng.integers(0, 256, (rows, row.value_bytes(dim)), np.uint8)
    sizes = np.abs(row.decode(np.arange(256, dtype=np.uint8).view(row.stored)[:, None]) * 1.0)
    is_finite = np.isfinite(sizes).all(axis=1)
    codes = np.where(is_finite[codes], codes, 0).view(row.stored)
    if not row.params:
        return wrap(row, dim, own_copy(codes))
    params = rng.standard_normal((rows, 2), np.float32)
    params[:, 0] *= 2 / (float(sizes[is_finite].max()) + 1)
    data, *others = row.joined(codes, params)
    if row.layout == "tbe":
        data = np.pad(data, [(0, 0), (0, -row.width(dim) % 4)], constant_values=255)
    return wrap(row, dim, data, *others)


def random_bags(
    rng: np.random.Generator, rows: int, lengths: Any, dtype: str = "int64"
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Indices and each bag's start. The last row is used, since over-reads show there."""
    ends = np.cumsum([0, *lengths])
    indices = rng.integers(0, rows, ends[-1])
    indices[-1:] = rows - 1
    return indices.astype(dtype), ends[:-1].astype(dtype)


def random_feature_bags(
    rng: np.random.Generator, group: TableGroup, lengths: Any, dtype: str = "int64"
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Indices and closed offsets for `lengths` of [features, batch]."""
    tables = group.feature_table_map
    parts = [
        random_bags(rng, group.id_limit(t), row)[0] for t, row in zip(tables, lengths, strict=True)
    ]
    return np.concatenate(parts).astype(dtype), np.cumsum(np.r_[0, np.ravel(lengths)]).astype(dtype)


def failing(name: str, error: type[Exception], match: str, *args: Any, **options: Any) -> Case:
    return Case(name, Arguments(*args, **options), raises=error, match=match)
