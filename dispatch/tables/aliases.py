"""Finding arrays that are the same bytes, even at the different addresses of two maps of a file."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..arrays.holders import Array
from ..arrays.overlap import sharing_pair
from .mapping import MappedFile, written_file


def aliased_pair(arrays: Sequence[Array]) -> list[int] | None:
    """The positions of two arrays that share bytes, in memory or in a file that they write."""
    if pair := sharing_pair(arrays):
        return pair
    by_file: dict[tuple[int, int], dict[int, MappedFile]] = collections.defaultdict(dict)
    for at, array in enumerate(arrays):
        if file := written_file(array) or _numpys_file(array):
            by_file[file.status.st_dev, file.status.st_ino][at] = file
    for maps in by_file.values():
        origins = [file.origin for file in maps.values()]
        moved = (_moved(arrays[at], max(origins) - file.origin) for at, file in maps.items())
        if len(set(origins)) > 1 and (pair := sharing_pair(list(moved))):
            return [list(maps)[at] for at in pair]
    return None


def _numpys_file(owner: Any) -> MappedFile | None:
    """For `np.memmap` and `np.load(mmap_mode="r+")`."""
    while isinstance(getattr(owner, "base", None), np.ndarray):
        owner = owner.base
    if isinstance(owner, np.memmap) and owner.filename and owner.mode in ("r+", "w+"):
        with contextlib.suppress(OSError):  # It may have been deleted.
            return MappedFile(os.stat(owner.filename), owner.ctypes.data - owner.offset)
    return None


def _moved(array: Array, distance: int) -> Array:
    """An array of the same form at another address, to be compared and never read."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data + distance, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
