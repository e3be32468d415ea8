"""The buffers that arrays lie in, and keeping those of freed arrays for the next ones."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

SMALLEST_STEP, LARGEST_STEP = 256, 1 << 20


class Memory:
    """A buffer, which is released with the last array that uses it.

    A part of an `arena` starts `offset` bytes into it. `derived` holds what kernels computed from
    the contents, such as a reshaped copy; it is dropped when they are written.
    """

    __slots__ = ("arena", "buffer", "derived", "offset", "release")

    def __init__(
        self,
        buffer: Any,
        release: Callable[[], None] | None = None,
        arena: Memory | None = None,
        offset: int = 0,
    ) -> None:
        self.buffer = buffer
        self.release = release
        self.arena = arena
        self.offset = offset
        self.derived: dict[Hashable, Any] = {}

    def __del__(self) -> None:
        if self.release:
            self.release()


def rounded_up(size: int) -> int:
    """By about an eighth at most, so that batches of nearly one size share buffers."""
    step = min(max(1 << size.bit_length() >> 4, SMALLEST_STEP), LARGEST_STEP)
    return -(-size // step) * step


class BufferPool:
    """A spare may still be in use by queued work, which is safe since the queue runs in order.

    pyopencl's pool has no limit, and a driver may not refuse memory until it is too late.
    """

    def __init__(self, most_spare_bytes: int) -> None:
        self.most_spare_bytes = most_spare_bytes
        self.used_bytes = self.spare_bytes = 0
        self.is_closed = False  # In a forked child, which may have inherited the lock held.
        self._spares: dict[int, list[Any]] = {}
        # Reentrant, since the collector can free an array at any point.
        self._lock = threading.RLock()

    def take(self, capacity: int) -> Memory | None:
        with self._lock:
            if spares := self._spares.get(capacity):
                self.spare_bytes -= capacity
                self.used_bytes += capacity
                buffer = spares.pop()
                return Memory(buffer, partial(self._give_back, buffer, capacity))
        return None

    def add(self, buffer: Any, capacity: int, is_reusable: bool) -> Memory:
        """Count a new buffer. Spares that would leave it no room among them are freed."""
        with self._lock:
            self.used_bytes += capacity
            if self.spare_bytes + capacity > self.most_spare_bytes:
                self.drop_spares()
            kept = buffer if is_reusable else None
            return Memory(buffer, partial(self._give_back, kept, capacity))

    def _give_back(self, buffer: Any, capacity: int) -> None:
        if self.is_closed:
            return
        with self._lock:
            self.used_bytes -= capacity
            if buffer is not None and self.spare_bytes + capacity <= self.most_spare_bytes:
                self.spare_bytes += capacity
                self._spares.setdefault(capacity, []).append(buffer)

    def drop_spares(self) -> None:
        with self._lock:
            spares, self._spares, self.spare_bytes = self._spares, {}, 0
        spares.clear()
