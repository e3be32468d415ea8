"""`TableGroup`: the tables of a model, looked up in one call."""

from __future__ import annotations

import collections
import functools
import importlib
import itertools
import json
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, cast

import numpy as np

from ..arrays.convert import as_indices
from ..arrays.holders import Array, ArrayHolder
from ..arrays.overlap import WrittenArrays, check_writable, share_bytes
from ..arrays.tensors import untraced
from ..runtime.fronts import NeedsFront
from ..runtime.patches import reading
from ..runtime.signature import size_class
from .aliases import aliased_pair
from .files import described_table, table_entries
from .fixed import Fixed, Weights, tensors_to_watch
from .formats import TableFormat
from .group_arguments import as_feature_map, as_feature_names, as_ordered, as_remappings
from .mapping import Target, flush, targets_of
from .saved import Saved, opened, save
from .storage import MapMode, is_mapped, own_copy
from .table import Table, as_table, wrap
from .tensor_files import Stream, stream_of


class GroupFormat(Fixed):
    """All that choosing a kernel needs of a group. Shared, so that a key hashes it by identity."""

    __slots__ = ("device", "dims", "facts", "size_class", "sum_type", "width")

    def __init__(
        self, formats: tuple[TableFormat, ...], features: tuple[int, ...], remapped: bool
    ) -> None:
        self.device = formats[0].device
        self.dims = tuple(formats[table].dim for table in features)
        self.width = sum(self.dims)
        self.size_class = size_class(sum(form.size_class for form in formats))
        self.sum_type = max((form.row.sum_type for form in formats), key=lambda t: t.itemsize)
        self.facts: dict[str, Any] = {
            "tables": tuple((form.dtype, form.layout, form.dim) for form in formats),
            "features": features,
            "direct": all(form.direct for form in formats),
            "remapped": remapped,
        }


_group_format = functools.lru_cache(maxsize=1024)(GroupFormat)


class TableGroup(Weights):
    """Tables, keyed tables or 2-D float arrays, which are not copied. Widths and types may differ.

    feature_table_map: each feature's table. By default feature t has table t.
    index_remapping: for each table, None or an array from original ids to rows, where -1 marks a
        pruned row.
    feature_names: a name for each feature, by which a call's bags may then come.
    """

    __slots__ = (
        "__weakref__",
        "_columns",
        "_plain",
        "_targets",
        "_written",
        "feature_names",
        "feature_table_map",
        "format",
        "held_arrays",
        "index_remapping",
        "tables",
    )
    guard_parts = ("format",)
    keyed_class: ClassVar[Any]  # What a group with a keyed table becomes. `dispatch.keyed` sets it.
    tables: tuple[Table, ...]
    feature_table_map: tuple[int, ...]
    feature_names: tuple[str, ...] | None
    index_remapping: tuple[Array, ...]
    format: GroupFormat
    held_arrays: tuple[Array, ...]  # Each table's in turn, then the remappings.
    _targets: tuple[Target, ...]  # The files written. Set once the tables are known to be apart.
    _columns: Mapping[str | int, slice]  # Set at first use, like the next.
    _written: WrittenArrays

    @untraced
    def __init__(
        self,
        tables: Sequence[Any],
        feature_table_map: Sequence[int] | None = None,
        index_remapping: Sequence[Any] | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        listed = _listed(tables)
        try:
            members = tuple(as_member(table, f"tables[{t}]") for t, table in enumerate(listed))
        except NeedsFront:
            object.__setattr__(self, "__class__", self.keyed_class)
            self.keyed_class.__init__(
                self, listed, feature_table_map, index_remapping, feature_names
            )
            return
        if not members:
            raise ValueError("tables is empty")
        for position, table in enumerate(members):
            if table.device != members[0].device:
                raise ValueError(
                    f"tables[{position}] is on {table.device},"
                    f" but tables[0] is on {members[0].device}"
                )
        given = () if index_remapping is None else index_remapping
        given = as_ordered(given, "index_remapping", "arrays or None")
        self._assign(
            members, as_feature_map(feature_table_map, len(members)), as_remappings(given, members)
        )
        self.feature_names = as_feature_names(feature_names, len(self.dims))
        names = (f"index_remapping[{t}]" for t in range(len(given)))
        remapped = list(itertools.chain(*map(tensors_to_watch, given, names)))
        held = [each for table in members for part in table.watched.values() for each in part]
        self.watching(held_arrays=held + remapped, index_remapping=remapped)

    @staticmethod
    def load(path: str | os.PathLike[str], mmap: MapMode = True) -> TableGroup:
        """Open a saved group, with `mmap` as in `Table.load`."""
        with opened(path, "group", mmap == "r+") as saved:
            if saved.kind == "keyed group":
                importlib.import_module("dispatch.keyed")  # Which sets `keyed_class`.
                return cast(TableGroup, TableGroup.keyed_class.read(saved, mmap))
            group = group_in(saved)
        return group.as_whole_file() if is_mapped(mmap) else group.map_arrays(own_copy)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. An existing file is replaced whole or not at all."""
        if self.on_host("saved").flushed_as(path):
            return
        with reading(self.arrays()):
            save(path, "group", group_entries(self))

    def flush(self) -> None:
        """Wait until all changes to tables loaded with `mmap="r+"` are on disk."""
        flush(self.arrays())

    @property
    def dims(self) -> tuple[int, ...]:
        """Each feature's width."""
        return self.format.dims

    @property
    def columns(self) -> Mapping[str | int, slice]:
        """Each feature's columns in a pooled result, by its name, or without names its number."""
        if not hasattr(self, "_columns"):
            edges = itertools.pairwise(itertools.accumulate(self.dims, initial=0))
            keys = self.feature_names or range(len(self.dims))
            columns = MappingProxyType(
                dict(zip(keys, itertools.starmap(slice, edges), strict=True))
            )
            object.__setattr__(self, "_columns", columns)  # Two threads may both get here.
        return self._columns

    def id_limit(self, table: int) -> int:
        """How many ids a table has: its rows, or the length of its remapping."""
        remapping = self.index_remapping[table]
        return self.tables[table].rows if remapping is None else len(remapping)

    def check_updatable(self) -> None:
        """Raise unless every table can be written without changing another, or being lost."""
        # Reading a table also checks that a tensor under it has not moved.
        is_known = hasattr(self, "_targets")
        if not is_known or self.watched or not self.written_arrays().are_writable():
            for position, table in enumerate(self.tables):
                if isinstance(table.data, np.ndarray):
                    check_writable(table.data, f"table {position}")
        if not is_known:
            if pair := aliased_pair([table.data for table in self.tables]):
                raise ValueError(
                    f"tables {pair[0]} and {pair[1]} share memory; list the table once and"
                    " name it twice in feature_table_map"
                )
            targets = targets_of(table.data for table in self.tables)
            object.__setattr__(self, "_targets", targets)  # Two threads may both get here.
        for target in self._targets:
            target.check_in_place()

    def arrays(self) -> tuple[Array, ...]:
        return self.held_arrays

    def written_arrays(self) -> WrittenArrays:
        if not hasattr(self, "_written"):
            arrays = WrittenArrays(array for table in self.tables for array in table.arrays())
            object.__setattr__(self, "_written", arrays)
        return self._written

    def map_arrays(self, function: Callable[[Array], Array]) -> TableGroup:
        mapped = [function(array) for array in self.held_arrays]
        if all(map(operator.is_, mapped, self.held_arrays)):
            return self
        arrays = iter(mapped)
        tables = tuple(table.map_arrays(lambda _: next(arrays)) for table in self.tables)
        remappings = tuple(
            None if remapping is None else as_indices(next(arrays), "index_remapping", None)
            for remapping in self.index_remapping
        )
        group = object.__new__(TableGroup)
        group._assign(tables, self.feature_table_map, remappings)
        group.feature_names = self.feature_names
        return group.watching_as(self)

    def summary(self) -> tuple[str, str]:
        counts = collections.Counter(table.summary()[0] for table in self.tables)
        shapes = " + ".join(f"{count} x {shape}" for shape, count in counts.items())
        return shapes, "/".join(dict.fromkeys(table.summary()[1] for table in self.tables))

    def _assign(
        self, tables: tuple[Table, ...], features: tuple[int, ...], remappings: tuple[Array, ...]
    ) -> None:
        self.tables, self.feature_table_map, self.index_remapping = tables, features, remappings
        given = [remapping for remapping in remappings if remapping is not None]
        self.held_arrays = (*[array for table in tables for array in table.arrays()], *given)
        self.format = _group_format(tuple(table.format for table in tables), features, bool(given))

    def __reduce__(self) -> tuple[Any, ...]:
        parts = (self.tables, self.feature_table_map, self.index_remapping)
        return TableGroup, (*parts, self.feature_names) if self.feature_names else parts

    def __repr__(self) -> str:
        return f"<TableGroup {self.summary()[0]}, {len(self.dims)} features, on {self.device}>"


def group_entries(group: TableGroup) -> dict[str, Stream | str]:
    entries: dict[str, Stream | str] = {"tables": str(len(group.tables))}
    entries["feature_table_map"] = json.dumps(group.feature_table_map)
    if group.feature_names:
        entries["feature_names"] = json.dumps(group.feature_names)
    for t, (table, remapping) in enumerate(zip(group.tables, group.index_remapping, strict=True)):
        streams = map(stream_of, table.arrays())
        entries |= table_entries(table.format.row, table.dim, streams, f"{t}.")
        if remapping is not None:
            entries[f"{t}.index_remapping"] = stream_of(remapping)
    return entries


def group_in(saved: Saved) -> TableGroup:
    saved.check_kind("group")
    return TableGroup(*group_parts(saved, lambda prefix: wrap(*described_table(saved, prefix))))


def group_parts(saved: Saved, table: Callable[[str], Any]) -> tuple[Any, Any, Any, Any]:
    """The arguments of `TableGroup`. `table` reads the one behind a prefix."""
    tables = [table(f"{t}.") for t in range(saved.count("tables"))]
    names = (f"{t}.index_remapping" for t in range(len(tables)))
    maps = [saved.array(n, 1, "I32", "I64") if n in saved.tensors else None for n in names]
    named = saved.json("feature_names", list) if "feature_names" in saved.metadata else None
    return tables, saved.json("feature_table_map", list), maps, named


def as_group(group: Any) -> TableGroup:
    """A group as it is, or one made of a table, an array or a list of them."""
    return group if isinstance(group, TableGroup) else TableGroup(group)


def as_updated_group(group: Any) -> TableGroup:
    """`as_group`, unless it would copy a table and so lose the update."""
    if isinstance(group, TableGroup):
        return group
    given = _listed(group)
    made = TableGroup(given)
    for position, (value, table) in enumerate(zip(given, made.tables, strict=True)):
        is_view = isinstance(value, np.ndarray) and not value.dtype.hasobject
        if is_view or isinstance(value, ArrayHolder) or not table.data.size:
            continue
        if not share_bytes(table.data, as_table(value, "group").data):
            raise TypeError(
                f"table {position} is a {type(value).__name__}, which gives only copies of its"
                " values and so cannot be updated in place; pass an array or a Table"
            )
    return made


def as_member(value: Any, name: str) -> Table:
    return as_table(value, name).watching(data=tensors_to_watch(value, name))


def _listed(tables: Any) -> tuple[Any, ...]:
    if isinstance(tables, Table) or getattr(tables, "ndim", 3) < 3:
        return (tables,)
    return as_ordered(tables, "tables", "Tables or 2-D float arrays")
