"""A directory as numbers and arrays, for files, pickles and checkpoints, and checking those."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..tables.storage import own_copy
from .directory import Directory

SETTINGS = ("max_rows", "min_count", "evict")
VERSIONS = ("version", "all_written", "horizon")
NUMBERS = (*SETTINGS, *VERSIONS)
# Each one's axes and type.
ARRAYS = {
    "ids": (1, "int64"),
    "born": (1, "int64"),
    "written": (1, "int64"),
    "free": (1, "int64"),
    "removals": (2, "int64"),
    "counters": (1, "uint8"),
}
Parts = dict[str, Any]


def parts_of(directory: Directory) -> Parts:
    """The arrays are views."""
    top = directory.top
    return {name: int(getattr(directory, name)) for name in NUMBERS} | {
        "ids": directory.keys[:top],
        "born": directory.born[:top],
        "written": directory.written[:top],
        "free": directory.free[: directory.free_count],
        "removals": directory.removals[: directory.removal_count],
        "counters": directory.counters,
    }


def directory_of(parts: Mapping[str, Any]) -> Directory:
    """It has its own arrays. Parts that disagree are a ValueError."""
    directory = Directory(*(parts[name] for name in SETTINGS))
    version, all_written, horizon = (parts[name] for name in VERSIONS)
    for name, form in ARRAYS.items():
        _check((parts[name].ndim, parts[name].dtype.name) == form, f"{name} has another form")
    ids, born, written, free, removals, counters = (own_copy(parts[name]) for name in ARRAYS)
    _check(len(ids) == len(born) == len(written) > 0, "ids, born and written differ in length")
    is_dated = not written[0] and _ascend(0, born, written, version, 2**62)
    is_dated &= _ascend(0, all_written, version) and _ascend(0, horizon, version)
    _check(is_dated and np.array_equal(born > 0, written > 0), "the versions are out of order")
    _check(np.array_equal(np.sort(free), np.flatnonzero(written == 0)[1:]), "a free row is wrong")
    is_history = removals.shape[1] == 2 and _ascend(horizon, removals[:, 0], version)
    _check(is_history and _ascend(removals[:-1, 0], removals[1:, 0]), "removals is out of order")
    _check(len(counters).bit_count() == (directory.min_count > 1), "counters has a wrong length")

    directory.version, directory.all_written, directory.horizon = version, all_written, horizon
    directory.keys, directory.born, directory.written, directory.top = ids, born, written, len(ids)
    directory.free, directory.free_count = free, len(free)
    directory.removals, directory.removal_count = removals, len(removals)
    directory.counters = counters
    if len(directory) > directory.max_rows:
        raise ValueError(f"max_rows is {directory.max_rows:,}, but it has {len(directory):,} ids")
    directory.reindex(len(directory))
    rows = directory.used_rows()
    for row in rows[directory.index.find(ids[rows]) != rows]:
        raise ValueError(f"it has the id {ids[row]} twice")
    return directory


def _ascend(*values: NDArray[Any] | int) -> bool:
    return all(np.all(values[at] <= values[at + 1]) for at in range(len(values) - 1))


def _check(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(f"its record of ids is damaged: {fault}")
