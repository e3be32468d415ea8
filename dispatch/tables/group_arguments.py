"""Checks of a group's features, names and remappings."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from ..arrays.convert import as_indices, as_int, check_ndim, entry, was_unsigned
from ..arrays.holders import HOST, Array, device_of
from .table import Table

PRUNED = -1


def as_ordered(values: Any, name: str, what: str) -> tuple[Any, ...]:
    """A dict would be read as its keys, and a set in any order."""
    is_scalar = not np.iterable(values)
    if is_scalar or isinstance(values, Mapping | Set | str):
        raise TypeError(f"{name} must be a list of {what}, not {type(values).__name__}")
    return tuple(values)


def as_feature_map(feature_table_map: Sequence[int] | None, tables: int) -> tuple[int, ...]:
    if feature_table_map is None:
        return tuple(range(tables))
    listed = as_ordered(feature_table_map, "feature_table_map", "each feature's table")
    features = tuple(as_int(table, "each entry of feature_table_map") for table in listed)
    if not features:
        raise ValueError("feature_table_map is empty")
    for position, table in enumerate(features):
        if not 0 <= table < tables:
            raise IndexError(
                f"feature_table_map has {table} at position {position},"
                f" outside the range [0, {tables})"
            )
    return features


def as_feature_names(feature_names: Sequence[str] | None, features: int) -> tuple[str, ...] | None:
    if feature_names is None:
        return None
    names = as_ordered(feature_names, "feature_names", "strings")
    if len(names) != features:
        raise ValueError(f"feature_names has {len(names)} entries for {features} features")
    seen = set()
    for position, name in enumerate(names):
        if not isinstance(name, str):
            raise TypeError(f"feature_names has {name!r:.80} at position {position}, not a string")
        if name in seen:
            raise ValueError(f"feature_names has {name!r:.80} twice")
        seen.add(name)
    return tuple(map(str.__str__, names))  # An enum's or NumPy's strings become plain ones.


def as_remappings(given: Sequence[Any], tables: tuple[Table, ...]) -> tuple[Array, ...]:
    if not given:
        return (None,) * len(tables)
    if len(given) != len(tables):
        raise ValueError(f"index_remapping has {len(given)} entries for {len(tables)} tables")
    return tuple(map(_remapping, itertools.count(), given, tables))


def _remapping(position: int, value: Any, table: Table) -> Array:
    if value is None:
        return None
    name = f"index_remapping[{position}]"
    remapping = as_indices(value, name, table.device)
    check_ndim(remapping, name, 1)
    if device_of(remapping) == HOST:
        check_remapping(remapping, position, table.rows)
    return remapping if len(remapping) else None


def check_remapping(remapping: Array, table: int, rows: int) -> None:
    lowest = 0 if was_unsigned(remapping) else PRUNED
    if len(remapping) and not lowest <= remapping.min() <= remapping.max() < rows:
        position = int(np.argmax((remapping < lowest) | (remapping >= rows)))
        raise IndexError(
            f"index_remapping[{table}] has {entry(remapping, position)} at position {position},"
            f" which is neither -1 nor in the range [0, {rows})"
        )
