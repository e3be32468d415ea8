"""Launching kernels that check values, and learning what they met. faults.cl is the other half."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl

from dispatch.plugin import Fault

from .pending_copies import PendingCopies

KINDS = (
    "index",
    "offset",
    "length",
    "remapping",
    "long_bag",
    "row",
    "scale",
    "zero_point",
    "range",
)
_RECORD_WORDS, _TICKET = 8, 1
_WAITING = -1
_stamp = struct.Struct("3q").pack

# Queues a kernel, given its last two arguments. Tickets never repeat, so nothing needs a reset.
Enqueue = Callable[[Any, bytes], None]


class Faults:
    def __init__(self, pending_copies: PendingCopies) -> None:
        self._pending_copies, self._queue = pending_copies, pending_copies.queue
        zeros, flags = np.zeros(_RECORD_WORDS, np.int64), cl.mem_flags.COPY_HOST_PTR
        self._record = cl.Buffer(self._queue.context, flags, hostbuf=zeros)
        # The record's copy is in pinned memory, since a driver may wait to read into any other.
        flags |= cl.mem_flags.ALLOC_HOST_PTR
        pinned = cl.Buffer(self._queue.context, flags, hostbuf=zeros)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        self._copy, _ = cl.enqueue_map_buffer(self._queue, pinned, access, 0, zeros.shape, np.int64)
        self._words = memoryview(self._copy)
        self._tickets = itertools.count(1)
        self._ops: dict[str, int] = {}
        self._taken = self._taken_ticket = 0

    def rejects(self, enqueue: Enqueue) -> bool:
        """Run a kernel, and say whether it met a bad value."""
        rejected = np.empty(1, np.int64)
        with self._pending_copies.lock:
            ticket = next(self._tickets)
            enqueue(self._record, _stamp(ticket, 0, _WAITING))
            reading = cl.enqueue_copy(self._queue, rejected, self._record, is_blocking=False)
        reading.wait()
        self._pending_copies.latest_finished()
        return bool(rejected.item() == ticket)

    def defer(self, enqueue: Enqueue, op: str) -> None:
        """Queue a kernel, and then a copy of the record for `take`."""
        with self._pending_copies.lock:
            ticket, number = next(self._tickets), self._ops.setdefault(op, len(self._ops))
            enqueue(self._record, _stamp(ticket, number, self._taken))
            self._pending_copies.copy(self._copy, self._record, ticket)

    def take(self) -> Fault | None:
        if self._words[_TICKET] == self._taken_ticket:
            return None
        with self._pending_copies.lock:
            # The copy is whole once that of the fault's own launch is. Later ones only repeat it.
            if (
                not self._taken_ticket
                < self._words[_TICKET]
                <= self._pending_copies.latest_finished()
            ):
                return None
            _, self._taken_ticket, op, kind, position, value, limit, _ = self._copy.tolist()
            self._taken += 1
        if KINDS[kind] == "scale":
            value, limit = np.array(value, f"i{limit}").view(f"f{limit}").item(), 0
        return Fault(list(self._ops)[op], KINDS[kind], position, value, limit)
