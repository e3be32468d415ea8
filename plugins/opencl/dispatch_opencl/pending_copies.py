"""Copies between the host and the device that nobody waits for."""

from __future__ import annotations

import collections
import threading
from typing import Any

import pyopencl as cl

_COMPLETE = cl.command_execution_status.COMPLETE  # A failed command's status is lower.


class PendingCopies:
    """pyopencl waits for a copy when its event is freed, so events are kept until they are done."""

    def __init__(self, queue: Any) -> None:
        self.queue = queue
        # Also keeps a kernel's arguments, its launch and the reading of its fault together.
        self.lock = threading.RLock()
        self._events: collections.deque[tuple[Any, int]] = collections.deque()
        self._latest_finished = 0

    def write(self, buffer: Any, contents: bytes) -> None:
        self.copy(buffer, contents, 0)

    def copy(self, target: Any, source: Any, ticket: int) -> None:
        with self.lock:
            self.latest_finished()
            event = cl.enqueue_copy(self.queue, target, source, is_blocking=False)
            self._events.append((event, ticket))
        self.queue.flush()

    def latest_finished(self) -> int:
        """Let go of the finished copies, and give the latest ticket that any of them had."""
        with self.lock:
            events = self._events
            while events and events[0][0].command_execution_status <= _COMPLETE:
                self._latest_finished = events.popleft()[1] or self._latest_finished
            return self._latest_finished
