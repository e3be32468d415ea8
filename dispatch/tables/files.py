"""Saving and loading tables and groups."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

from .formats import QUANTIZED_BITS
from .group import TableGroup
from .saved import Saved, opened, save
from .table import Table, packed_table, wrap
from .tensor_files import Stream, Tensor, stream_of

FLOAT_CODES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16", "F64": "float64"}


def save_table(table: Table, path: str | os.PathLike[str]) -> None:
    save(path, "table", _streams(table, ""), description(table.dtype, table.layout, table.dim))


def load_table(path: str | os.PathLike[str], name: str | None) -> Table:
    with opened(path, "table") as saved:
        if saved.kind is None:
            return _float_table(saved, _only_matrix(saved.tensors) if name is None else name)
        if saved.kind == "group" and name is not None:
            saved.array(name, 2, "U8", *FLOAT_CODES)
            return _described_table(saved, name.removesuffix("weight"))
        saved.check_kind("table")
        if name not in (None, "weight"):
            raise ValueError(f"it holds one table, 'weight', and no {name!r}")
        return _described_table(saved, "")


def save_group(group: TableGroup, path: str | os.PathLike[str]) -> None:
    tensors: dict[str, Stream] = {}
    metadata = {
        "tables": str(len(group.tables)),
        "feature_table_map": json.dumps(group.feature_table_map),
    }
    for position, table in enumerate(group.tables):
        tensors |= _streams(table, f"{position}.")
        metadata |= description(table.dtype, table.layout, table.dim, f"{position}.")
        if group.index_remapping[position] is not None:
            tensors[f"{position}.index_remapping"] = stream_of(group.index_remapping[position])
    save(path, "group", tensors, metadata)


def load_group(path: str | os.PathLike[str]) -> TableGroup:
    with opened(path, "group") as saved:
        saved.check_kind("group")
        tables = [_described_table(saved, f"{t}.") for t in range(saved.count("tables"))]
        names = [f"{position}.index_remapping" for position in range(len(tables))]
        remappings = [
            saved.array(n, 1, "I32", "I64") if n in saved.tensors else None for n in names
        ]
        return TableGroup(tables, saved.json("feature_table_map", list), remappings)


def description(dtype: str, layout: str, dim: int, prefix: str = "") -> dict[str, str]:
    return {f"{prefix}dtype": dtype, f"{prefix}layout": layout, f"{prefix}dim": str(dim)}


def _streams(table: Table, prefix: str) -> dict[str, Stream]:
    names = (f"{prefix}weight", f"{prefix}scale_bias")
    return dict(zip(names, map(stream_of, table.arrays()), strict=False))


def _described_table(saved: Saved, prefix: str) -> Table:
    dtype, layout = saved.text(f"{prefix}dtype"), saved.text(f"{prefix}layout")
    dim, name = saved.count(f"{prefix}dim"), f"{prefix}weight"
    if layout == "plain":
        table = _float_table(saved, name)
    elif layout == "split":
        table = Table.from_codes(
            saved.array(name, 2, "U8"), saved.array(f"{prefix}scale_bias", 2, "F32")
        )
    elif dtype in QUANTIZED_BITS:
        table = packed_table(
            saved.array(name, 2, "U8"), repr(name), QUANTIZED_BITS[dtype], dim, layout
        )
    else:
        raise ValueError(f"its metadata gives the type {dtype!r:.40} in the layout {layout!r:.40}")
    if (table.dtype, table.dim) != (dtype, dim):
        raise ValueError(
            f"its metadata says {dtype:.40} of width {dim},"
            f" but {name!r} is {table.dtype} of width {table.dim}"
        )
    return table


def _float_table(saved: Saved, name: str) -> Table:
    data = saved.array(name, 2, *FLOAT_CODES)
    return wrap(data, FLOAT_CODES[saved.tensors[name].dtype], "plain", data.shape[1])


def _only_matrix(tensors: Mapping[str, Tensor]) -> str:
    if len(tensors) == 1:
        return next(iter(tensors))
    names = [name for name, t in tensors.items() if len(t.shape) == 2 and t.dtype in FLOAT_CODES]
    if not names:
        raise ValueError("it holds no float matrix")
    if len(names) > 1:
        names.sort(key=lambda name: -tensors[name].shape[0])
        listed = ", ".join(f"{name!r} {list(tensors[name].shape)}" for name in names[:5])
        raise ValueError(f"it holds {len(names)} matrices, so name one; the tallest: {listed}")
    return names[0]
