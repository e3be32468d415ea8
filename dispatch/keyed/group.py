"""What a `TableGroup` becomes if one of its tables is keyed."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ..arrays.holders import HOST, Array
from ..runtime.fronts import NeedsFront
from ..runtime.patches import reading
from ..tables.files import described_table
from ..tables.group import GroupFormat, TableGroup, as_member, group_entries, group_parts
from ..tables.group_arguments import as_ordered
from ..tables.saved import Saved, save
from ..tables.storage import MapMode, is_mapped, own_copy
from ..tables.table import Table, wrap
from .table import REFUSAL, KeyedTable, keyed_entries, keyed_table_in


class KeyedGroup(TableGroup):
    """Kernels get `plain()`, the same group over each keyed table's storage."""

    __slots__ = ()
    guard_parts = ()  # type: ignore[assignment]
    tables: tuple[Any, ...]
    _plain: TableGroup

    def __init__(
        self,
        tables: Sequence[Any],
        feature_table_map: Sequence[int] | None = None,
        index_remapping: Sequence[Any] | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        self.tables = tuple(
            table if isinstance(table, KeyedTable) else as_member(table, f"tables[{t}]")
            for t, table in enumerate(tables)
        )
        given = () if index_remapping is None else index_remapping
        given = as_ordered(given, "index_remapping", "arrays or None")
        for t, (table, remapping) in enumerate(zip(self.tables, given, strict=False)):
            if remapping is not None and isinstance(table, KeyedTable):
                raise ValueError(f"tables[{t}] is keyed, so index_remapping[{t}] must be None")
        self._plain = plain = TableGroup(self._storages(), feature_table_map, given, feature_names)
        self.feature_table_map, self.feature_names = plain.feature_table_map, plain.feature_names
        self.index_remapping = plain.index_remapping
        self.watching(index_remapping=plain.watched.get("index_remapping", []))

    @staticmethod
    def read(saved: Saved, mmap: MapMode) -> KeyedGroup:
        def held(array: Array) -> Array:
            return array if array is None or is_mapped(mmap) else own_copy(array)

        def table(prefix: str) -> KeyedTable | Table:
            if f"{prefix}max_rows" in saved.metadata or f"{prefix}ids" in saved.tensors:
                return keyed_table_in(saved, mmap, prefix)
            return wrap(*described_table(saved, prefix)).map_arrays(held)

        tables, features, remappings, names = group_parts(saved, table)
        return KeyedGroup(tables, features, list(map(held, remappings)), names)

    def save(self, path: str | os.PathLike[str]) -> None:
        with reading(self.locks()):
            entries = group_entries(self.plain())
            for t, table in self.keyed().items():
                entries |= keyed_entries(table, f"{t}.")
            save(path, "keyed group", entries)

    def keyed(self) -> dict[int, KeyedTable]:
        return {t: table for t, table in enumerate(self.tables) if _is_keyed(table)}

    def locks(self) -> list[Array]:
        """A thread has one turn at a time, so a call's must cover the ordinary tables too."""
        return [
            array
            for table in self.tables
            for array in ([table.directory.lock] if _is_keyed(table) else table.arrays())
        ]

    def plain(self) -> TableGroup:
        """Only in a turn."""
        if not all(map(operator.is_, storages := self._storages(), self._plain.tables)):
            parts = self.feature_table_map, self.index_remapping, self.feature_names
            object.__setattr__(self, "_plain", TableGroup(storages, *parts))
        return self._plain

    @property
    def format(self) -> NoReturn:  # type: ignore[override]
        raise NeedsFront(REFUSAL)

    @property
    def plain_format(self) -> GroupFormat:
        """Only its size class may be out of date."""
        return self._plain.format

    @property
    def dims(self) -> tuple[int, ...]:
        return self._plain.dims

    @property
    def device(self) -> str:
        return HOST

    def id_limit(self, table: int) -> int:
        """0 for a keyed table, which has none."""
        return 0 if _is_keyed(self.tables[table]) else super().id_limit(table)

    def arrays(self) -> tuple[Array, ...]:
        remappings = (each for each in self.index_remapping if each is not None)
        return *(array for table in self.tables for array in table.arrays()), *remappings

    def map_arrays(self, function: Callable[[Array], Array]) -> KeyedGroup:
        for table in self.keyed().values():
            table.map_arrays(function)
        return self

    def _storages(self) -> list[Table]:
        return [table.storage if _is_keyed(table) else table for table in self.tables]


def _is_keyed(table: Any) -> bool:
    return KeyedTable in type(table).__mro__  # `isinstance` is slow on an abstract class.
