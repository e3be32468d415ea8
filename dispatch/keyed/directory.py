"""Which id has which row, since when, and what has gone. It holds no values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import as_flag, as_int
from .admission import MOST_COUNT, Counted, new_counters
from .eviction import Oldest
from .index import NONE, Index, Int64s, distinct, grown

MOST_ROWS = 2**30
FEWEST_REMEMBERED = 4096


class Changes(NamedTuple):
    """No id is in both. `removed` may have ids that came and went in between."""

    written: Int64s
    removed: Int64s


class Placement(NamedTuple):
    """A write that has not happened yet. `rows` has one for each id, or 0 if it is not admitted."""

    rows: Int64s
    new_ids: Int64s = NONE
    new_rows: Int64s = NONE
    evicted_rows: Int64s = NONE
    counted: Counted | None = None


class Directory:
    """Row 0 is no id's, and reads as zeros. An id keeps its row, and freed rows are used again.

    For each row below `top`, `keys` has its id, `born` the version in which that came and
    `written` that of its last write. Both are 0 for a free row.
    Callers take turns on `lock`, and hold signals back while they change it.
    """

    def __init__(self, max_rows: int, min_count: int, evict: bool) -> None:
        self.max_rows = _as_within(max_rows, "max_rows", MOST_ROWS)
        self.min_count = _as_within(min_count, "min_count", MOST_COUNT)
        self.evict = as_flag(evict, "evict")
        self.lock = np.zeros(1, np.uint8)
        self.version = 0
        self.all_written = 0  # The last version in which every row changed.
        self.horizon = 0  # Removals up to this version may be forgotten.
        self.top, self.free_count, self.removal_count = 1, 0, 0
        self.keys, self.born, self.written = (np.zeros(1, np.int64) for _ in range(3))
        self.free = NONE  # A stack of rows.
        self.removals = np.zeros((0, 2), np.int64)  # Each a version and an id.
        self.counters = new_counters(self.max_rows) if self.min_count > 1 else np.zeros(0, np.uint8)
        self.index = Index(0)
        self.pending_rows: Callable[[], Int64s] = NONE.copy  # Those that a gradient will reach.
        self._oldest = Oldest()

    def __len__(self) -> int:
        return self.top - 1 - self.free_count

    def used_rows(self) -> Int64s:
        return np.flatnonzero(self.written[: self.top])

    def arrays(self) -> tuple[NDArray[Any], ...]:
        by_row = self.keys, self.born, self.written
        return *by_row, self.free, self.removals, self.counters, self.index.slots, self.lock

    def placement(self, ids: Int64s, *, counts_uses: bool) -> Placement:
        """Where 1-D `ids` would go. It also makes room, so that `commit` needs little memory."""
        rows = self.index.find(ids)
        unknown = np.flatnonzero(rows == 0)
        if not len(unknown):
            return Placement(rows)
        candidates, which = distinct(ids if len(unknown) == len(ids) else ids[unknown])
        counted, admitted = None, slice(None)
        if counts_uses and self.min_count > 1:
            counted = Counted.of(self.counters, candidates, np.bincount(which), self.min_count)
            admitted = counted.counts >= self.min_count  # type: ignore[assignment]
        new_ids = candidates[admitted]
        added = min(len(new_ids), self.max_rows - len(self))
        evicted = self._evicted(len(new_ids), len(new_ids) - added, rows)
        reused = min(added, self.free_count)
        top = self.top + added - reused
        freed = self.free[self.free_count - reused : self.free_count]
        new_rows = np.concatenate([freed, np.arange(self.top, top), evicted])
        candidate_rows = np.zeros(len(candidates), np.int64)
        candidate_rows[admitted] = new_rows
        rows[unknown] = candidate_rows[which]
        self._reserve(top, len(self) + added, len(evicted))
        return Placement(rows, new_ids, new_rows, evicted, counted)

    def commit(self, placement: Placement, *, writes_all: bool = False) -> None:
        """As a new version."""
        rows, new_ids, new_rows, evicted, counted = placement
        self.version += 1
        self._forget(evicted)
        added = len(new_rows) - len(evicted)
        reused = min(added, self.free_count)
        self.free_count -= reused
        self.top += added - reused
        self.index.assign(new_ids, new_rows)
        self.keys[new_rows], self.born[new_rows] = new_ids, self.version
        self.written[rows] = self.version
        self.written[0] = 0
        if writes_all:
            self.all_written = self.version
        if counted:
            counted.record(self.counters)

    def rows_to_remove(self, ids: Int64s) -> Int64s:
        """Those of the ids that are here, each once. It also makes room for `remove`."""
        rows = self.index.find(ids)
        rows = distinct(rows[rows > 0])[0]
        for row in rows[np.isin(rows, self.pending_rows())]:
            raise ValueError(f"id {self.keys[row]} has a pending gradient; step or clear it first")
        self.free = grown(self.free, self.free_count + len(rows))
        self._reserve(0, 0, len(rows))
        return rows

    def remove(self, rows: Int64s) -> None:
        """As a new version."""
        self.version += 1
        self._forget(rows)
        self.keys[rows] = self.born[rows] = self.written[rows] = 0
        self.free[self.free_count : self.free_count + len(rows)] = rows
        self.free_count += len(rows)

    def changes(self, since: Any) -> Changes:
        if not 0 <= (since := as_int(since, "since")) <= self.version:
            raise ValueError(f"since is {since}, but the table's versions are 0 to {self.version}")
        if since < self.horizon:
            raise ValueError(
                f"since is {since}, but the table remembers only its changes after version"
                f" {self.horizon}; copy the whole table instead"
            )
        is_written = self.written[: self.top] > (0 if since < self.all_written else since)
        removals = self.removals[: self.removal_count]
        gone = distinct(removals[np.searchsorted(removals[:, 0], since, "right") :, 1].copy())[0]
        return Changes(self.keys[: self.top][is_written], gone[self.index.find(gone) == 0])

    def reindex(self, count: int) -> None:
        """With room for so many ids."""
        index, rows = Index(count), self.used_rows()
        index.assign(self.keys[rows], rows)
        self.index = index

    def _evicted(self, new: int, count: int, used: Int64s) -> Int64s:
        if not count:
            return NONE
        if self.evict:
            spared = np.concatenate([used, self.pending_rows()])
            if len(rows := self._oldest.rows(self.written[: self.top], count, spared)) == count:
                return rows
        advice = "make it with evict=True"
        if self.evict:
            advice = "use fewer ids at once, since those of this call or a pending gradient stay"
        raise ValueError(
            f"the table is full: it has {len(self):,} of at most {self.max_rows:,} ids, and"
            f" {new:,} are new; use resized(max_rows), or {advice}"
        )

    def _reserve(self, top: int, count: int, removals: int) -> None:
        by_row = self.keys, self.born, self.written
        self.keys, self.born, self.written = (grown(x, top, self.max_rows + 1) for x in by_row)
        self.removals = grown(self.removals, self.removal_count + removals)
        if count > self.index.room:
            self.reindex(min(max(count, 2 * len(self)), self.max_rows))

    def _forget(self, rows: Int64s) -> None:
        if not len(rows):
            return
        ids, end = self.keys[rows], self.removal_count + len(rows)
        self.index.assign(ids, np.zeros_like(rows))
        noted = self.removals[self.removal_count : end]
        noted[:, 0], noted[:, 1] = self.version, ids
        self.removal_count = end
        # Past a table's worth of removals, a copy of it is the smaller message.
        if end > 2 * (kept := max(self.top, FEWEST_REMEMBERED)):
            self.horizon = int(self.removals[end - kept - 1, 0])
            self.removals[:kept] = self.removals[end - kept : end]
            self.removal_count = kept


def _as_within(value: Any, name: str, most: int) -> int:
    if not 1 <= (number := as_int(value, name)) <= most:
        raise ValueError(f"{name} must be from 1 to {most:,}, not {number}")
    return number
