"""When an id is admitted, and what its row starts from."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..ops.keys.slots import mixed, unsigned
from ..tables.storage import allocate, row_chunks
from .index import Int64s

MOST_COUNT = 255
COUNTERS_PER_ID, COUNTERS_PER_ROW = 3, 32
FEWEST_COUNTERS, MOST_COUNTERS = 1 << 12, 1 << 26
_GOLDEN = 0x9E3779B97F4A7C15


def new_counters(max_rows: int, earlier: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
    """A power of two of them, so that copies of fewer still bound every id's uses."""
    size = 1 << (COUNTERS_PER_ROW * max_rows - 1).bit_length()
    size = min(max(size, FEWEST_COUNTERS), MOST_COUNTERS)
    if earlier is None:
        return allocate((size,), np.uint8)
    return np.tile(earlier, max(1, size // len(earlier)))


class Counted(NamedTuple):
    """A count-min sketch's bounds on some ids' uses, and the counters that are to reach them."""

    places: NDArray[Any]
    counts: NDArray[np.uint8]

    @staticmethod
    def of(counters: NDArray[np.uint8], ids: Int64s, uses: Int64s, enough: int) -> Counted:
        places = (_streams(ids, 0, COUNTERS_PER_ID).T & len(counters) - 1).view(np.int64)
        counts = np.minimum(counters[places].min(axis=0) + uses, enough)
        return Counted(places, counts.astype(np.uint8))

    def record(self, counters: NDArray[np.uint8]) -> None:
        for places in self.places:
            np.maximum.at(counters, places, self.counts)


def first_values(ids: Int64s, dim: int, std: float, seed: int) -> NDArray[np.float32]:
    """Normal values that depend on nothing else, by Box and Muller's transform."""
    values = np.zeros((len(ids), dim), np.float32)
    for part in row_chunks(len(ids) if std else 0, 32 * dim):
        bits = _streams(ids[part], seed + 1, (dim + 1) // 2)
        radius = std * np.sqrt(-2 * np.log(((bits >> 32).view(np.int64) + 0.5) * 2.0**-32))
        angle = bits.astype(np.uint32) * (2 * np.pi * 2.0**-32)
        values[part, ::2] = radius * np.cos(angle)
        values[part, 1::2] = (radius * np.sin(angle))[:, : dim // 2]
    return values


def _streams(ids: Int64s, seed: int, length: int) -> NDArray[np.uint64]:
    """[len(ids), length] random bits. Saved counters depend on this function."""
    steps = np.arange(1, length + 1, dtype=np.uint64) * _GOLDEN
    bits: NDArray[np.uint64] = mixed(mixed(unsigned(ids) ^ mixed(seed))[:, None] + steps)
    return bits
