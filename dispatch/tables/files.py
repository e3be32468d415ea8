"""Tables in files: their tensors and metadata, behind a prefix if there are several."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from ..arrays.wording import quoted
from .formats import ROW_FORMATS, row_format
from .rows import RowFormat
from .saved import Saved
from .tensor_files import Stream, Tensor, type_code

# A table's row format and width, its data, and its scale_bias or None.
Parts = tuple[RowFormat, int, NDArray[Any], NDArray[Any] | None]
# The format of another program's matrix, by its type in the file.
PLAIN_CODES = {
    type_code(row.stored): row
    for row in ROW_FORMATS.values()
    if not row.params and row.element in (row.stored, "bfloat16")
}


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


def named_table(saved: Saved, name: str | None) -> Parts:
    """A saved table, one of a saved group, or a matrix in another program's file."""
    if saved.kind is None:
        name = _only_matrix(saved.tensors) if name is None else name
        data = saved.array(name, 2, *PLAIN_CODES)
        return PLAIN_CODES[saved.tensors[name].dtype], data.shape[1], data, None
    if saved.kind == "group" and name is not None:
        saved.array(name, 2, "U8", *PLAIN_CODES)
        return described_table(saved, name.removesuffix("weight"))
    saved.check_kind("table")
    if name not in (None, "weight"):
        raise ValueError(f"it holds one table, 'weight', and no {quoted(name)}")
    return described_table(saved)


def _only_matrix(tensors: Mapping[str, Tensor]) -> str:
    if len(tensors) == 1:
        return next(iter(tensors))
    names = [name for name, t in tensors.items() if len(t.shape) == 2 and t.dtype in PLAIN_CODES]
    names = [name for name in names if tensors[name].dtype != "I8"] or names
    if not names:
        raise ValueError("it holds no float or int8 matrix")
    if len(names) > 1:
        names.sort(key=lambda name: -tensors[name].shape[0])
        listed = ", ".join(f"{name!r} {list(tensors[name].shape)}" for name in names[:5])
        raise ValueError(f"it holds {len(names)} matrices, so name one; the tallest: {listed}")
    return names[0]
