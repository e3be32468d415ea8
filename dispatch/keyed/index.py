"""Ids, and a hash table of them that grows."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import as_indices, as_int
from ..arrays.holders import HOST
from ..arrays.reading import as_array, rounded_integers
from ..runtime.calls import call_unforced
from ..tables.storage import allocate

Int64s = NDArray[np.int64]
NONE: Int64s = np.zeros(0, np.int64)
# So that nobody can choose ids that collide. No result depends on it.
SALT = int.from_bytes(os.urandom(8)) >> 1
MOST_LOAD, LOAD_WHEN_SIZED = 0.6, 0.5


def as_keys(ids: Any, name: str) -> Int64s:
    """A copy, which no other thread can change."""
    array = as_array(ids, name, HOST)
    if mixed := rounded_integers(ids, array):  # A list with both negative and huge ones.
        array = np.array([as_key(key, name) for key in mixed]).reshape(array.shape)
    keys: Int64s = as_indices(array, name).astype(np.int64)
    return keys


def as_key(value: Any, name: str) -> int:
    if not -(2**63) <= (key := as_int(value, name)) < 2**64:
        raise ValueError(f"{name} is {key}, but an id has 64 bits")
    return key - 2**64 * (key >= 2**63)


def grown(array: NDArray[Any], length: int, most: int = 2**62) -> NDArray[Any]:
    """`array`, or if it is shorter a copy that ends in zeros, with room to double within `most`."""
    if length <= len(array):
        return array
    larger = allocate((max(length, min(2 * len(array), most)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Index:
    """From ids to rows, with 0 for none. It has room for `count` ids."""

    def __init__(self, count: int) -> None:
        self.slots = allocate((max(8, int(count / LOAD_WHEN_SIZED)), 2), np.int64)
        self.room = int(len(self.slots) * MOST_LOAD)

    def find(self, ids: NDArray[Any], out: Int64s | None = None) -> Int64s:
        rows: Int64s = call_unforced("find_ids", self.slots, ids, SALT, out=out)
        return rows

    def assign(self, ids: Int64s, rows: Int64s) -> None:
        if len(ids):
            call_unforced("assign_ids", self.slots, ids, rows, SALT)


def distinct(ids: Int64s) -> tuple[Int64s, Int64s]:
    """The ids in the order of their last uses, and where each of the given ones is among those."""
    index, numbers = Index(len(ids)), np.arange(1, len(ids) + 1)
    index.assign(ids, numbers)
    last = index.find(ids)
    if (is_last := last == numbers).all():
        return ids, numbers - 1
    return ids[is_last], np.cumsum(is_last)[last - 1] - 1
