"""Tables in files: their tensors and metadata, behind a prefix if there are several."""

from __future__ import annotations

from collections.abc import Iterable

from ..arrays.wording import quoted
from .foreign import PLAIN_CODES, Parts, Scales, foreign_matrix
from .formats import row_format
from .rows import RowFormat
from .saved import Saved
from .tensor_files import Stream, type_code


def table_entries(
    row: RowFormat, dim: int, streams: Iterable[Stream], prefix: str = ""
) -> dict[str, Stream | str]:
    entries: dict[str, Stream | str] = {"dtype": row.dtype, "layout": row.layout, "dim": str(dim)}
    entries.update(zip(("weight", "scale_bias"), streams, strict=False))
    return {prefix + name: entry for name, entry in entries.items()}


def described_table(saved: Saved, prefix: str = "") -> Parts:
    row = row_format(saved.text(f"{prefix}dtype"), saved.text(f"{prefix}layout"))
    dim, name = saved.count(f"{prefix}dim"), f"{prefix}weight"
    data = saved.array(name, 2, type_code(row.stored))
    scale_bias = saved.array(f"{prefix}scale_bias", 2, "F32") if row.layout == "split" else None
    row.check(dim, repr(name), data, scale_bias)
    return row, dim, data, scale_bias


def named_table(saved: Saved, name: str | None, scales: Scales = None) -> Parts:
    """A saved table, one of a saved group, or a matrix in another program's file."""
    if saved.kind is None and name is not None:
        return foreign_matrix(saved, name, scales)
    if scales:
        raise ValueError(f"dispatch saved it with its own scales, so it takes no {quoted(scales)}")
    if saved.kind == "group" and name is not None:
        saved.array(name, 2, "U8", *PLAIN_CODES)
        return described_table(saved, name.removesuffix("weight"))
    saved.check_kind("table")
    if name not in (None, "weight"):
        raise ValueError(f"it holds one table and no {quoted(name)}; did you mean 'weight'?")
    return described_table(saved)
