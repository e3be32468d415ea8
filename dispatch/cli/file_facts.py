"""What `dispatch info FILE` says of a file. No table is decoded."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import profiling
from ..keyed.group import KeyedGroup
from ..keyed.table import KeyedTable, keyed_table_in
from ..program.files import program_in
from ..program.inputs import leaves
from ..tables.checkpoints import checkpoint_files, read_files
from ..tables.files import described_table
from ..tables.foreign import foreign_matrix
from ..tables.group import TableGroup, group_in
from ..tables.packed import described_packed
from ..tables.saved import LOADERS, VERSION_KEY, Saved, naming_faults
from ..tables.table import Table, wrap

# Plain values, or lists of dicts that share their keys, which are shown as tables.
Facts = dict[str, Any]


def describe(path: Path) -> list[Facts]:
    """One entry for a file, or one for each file of a model's folder or index."""
    if path.suffix.lower() == ".json" and not path.name.endswith("index.json"):
        return [_of_file(path, "profile", "profiling.load") | _profile(path)]
    with naming_faults(path, "file") as place:
        contents = read_files(place, checkpoint_files(place)[0])
        return [_of_saved(file, saved) for file, saved in contents.items()]


def _of_file(path: Path, kind: str, loader: str) -> Facts:
    size = path.stat().st_size
    return {"path": str(path), "kind": kind, "bytes": size, "loader": f"dispatch.{loader}"}


def _of_saved(file: Path, saved: Saved) -> Facts:
    if saved.kind is None:
        return _of_file(file, "tensors", LOADERS["table"]) | _tensors(saved)
    if saved.kind not in KINDS:
        raise ValueError(f"its kind, {saved.kind!r:.40}, is unknown; upgrade dispatch-kernels")
    facts = _of_file(file, saved.kind, LOADERS[saved.kind])
    return facts | {"format_version": saved.count(VERSION_KEY)} | KINDS[saved.kind](saved)


def _table(table: Table | KeyedTable) -> Facts:
    return {"dtype": table.dtype, "layout": table.layout, "rows": len(table), "dim": table.dim}


def _keyed_table(table: KeyedTable) -> Facts:
    names = "max_rows", "min_count", "evict", "version"
    return _table(table) | {name: getattr(table, name) for name in names}


def _group(group: TableGroup) -> Facts:
    features = list(zip(group.columns, group.feature_table_map, strict=True))
    tables = [
        {"name": f"{number}.weight", **_table(table), "bytes": table.nbytes}
        | {"ids": "keyed" if isinstance(table, KeyedTable) else group.id_limit(number)}
        | {"features": [f for f, of in features if of == number]}
        for number, table in enumerate(group.tables)
    ]
    return {"features": len(features), "tables": tables}


def _optimizer(saved: Saved) -> Facts:
    facts = {"rule": saved.text("rule"), "step": saved.count("step")}
    state = [{"name": name, "shape": tensor.shape} for name, tensor in saved.tensors.items()]
    return facts | {"settings": saved.json("settings", dict), "state": state}


def _packed_matrix(saved: Saved) -> Facts:
    packed = described_packed(saved)
    return {"dtype": packed.type_name, "shape": packed.shape}


def _program(saved: Saved) -> Facts:
    inputs, routines, error = program_in(saved, is_copied=False)
    listed = [{"input": str(leaf)} for leaf in leaves(inputs)]
    return {"steps": len(routines[-1].steps), "quantization_error": error, "inputs": listed}


def _profile(path: Path) -> Facts:
    rows = profiling.load(path).rows
    return {"calls": sum(row.calls for row in rows), "ops": sorted({row.name for row in rows})}


def _tensors(saved: Saved) -> Facts:
    tied = [name for name in saved.metadata if name not in saved.tensors and saved.tied_to(name)]
    tensors = []
    for name in (*saved.tensors, *tied):
        stored = saved.stored_name(name)
        dtype, shape, _ = saved.tensors[stored]
        table = _as_table(saved, stored) if len(shape) in (2, 3) else None
        tensors.append({"name": name, "dtype": dtype, "shape": shape, "table": table})
    return {"tensors": tensors}


def _as_table(saved: Saved, name: str) -> str | None:
    """What `Table.load` makes of a tensor, if anything."""
    try:
        row, dim, data, _ = foreign_matrix(saved, name, False)
    except ValueError:
        return None
    layout = f" {row.layout}" if row.is_packed else ""
    return f"{row.dtype}[{len(data)}, {dim}]{layout}"


# For each kind of file that dispatch saves.
KINDS: dict[str, Callable[[Saved], Facts]] = {
    "table": lambda saved: _table(wrap(*described_table(saved))),
    "group": lambda saved: _group(group_in(saved)),
    "keyed table": lambda saved: _keyed_table(keyed_table_in(saved, True)),
    "keyed group": lambda saved: _group(KeyedGroup.read(saved, True)),
    "optimizer": _optimizer,
    "packed matrix": _packed_matrix,
    "program": _program,
}
