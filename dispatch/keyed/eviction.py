"""Finding the rows that were written longest ago, in amortized constant time for each."""

from __future__ import annotations

import numpy as np

from .index import NONE, Int64s, grown

SHARE_QUEUED = 8


class Oldest:
    """A queue of the oldest rows. It only saves time: the order is always by version, then row."""

    def __init__(self) -> None:
        self._rows, self._newest = NONE.copy(), 0
        self._is_spared = np.zeros(0, bool)  # All False between calls.

    def rows(self, written: Int64s, count: int, spared: Int64s) -> Int64s:
        """Up to `count` that are not `spared`. `written` is each row's version, or 0 if free."""
        self._is_spared = grown(self._is_spared, len(written))
        try:
            self._is_spared[spared] = True
            if len(found := self._queued(written, count)) == count:
                return found
            self._refill(written, count + len(spared))
            return self._queued(written, count)
        finally:
            self._is_spared[spared] = False

    def _refill(self, written: Int64s, fewest: int) -> None:
        if len(used := np.flatnonzero(written)):
            versions = written[used]
            last = min(len(used) - 1, fewest + len(used) // SHARE_QUEUED)
            newest = int(np.partition(versions, last)[last])
            old = used[versions <= newest]
            self._rows, self._newest = old[np.argsort(written[old], kind="stable")], newest

    def _queued(self, written: Int64s, count: int) -> Int64s:
        size = count
        while True:
            size *= 2
            head = self._rows[:size]
            versions = written[head]
            unchanged = head[(versions > 0) & (versions <= self._newest)]
            self._rows = self._rows[len(head) - len(unchanged) :]
            self._rows[: len(unchanged)] = unchanged
            found = unchanged[~self._is_spared[unchanged]]
            if len(found) >= count or len(unchanged) == len(self._rows):
                return found[:count]
