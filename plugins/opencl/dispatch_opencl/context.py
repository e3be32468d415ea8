"""An open OpenCL device: its queue, its buffers and its errors. It knows nothing of arrays."""

from __future__ import annotations

import ctypes
import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from dispatch.plugin import BackendError

from .buffers import BufferPool, Memory, rounded_up
from .faults import Faults
from .pending_copies import PendingCopies
from .probe import features_of, kind_of

T = TypeVar("T")
SPARE_SHARE = 8  # Spare buffers hold at most an eighth of the memory.
_NO_ROOM = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)


class Context:
    """All threads share one in-order queue."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.name: str = handle.name.strip()
        self.kind = kind_of(handle)
        self.features = features_of(handle)
        self.memory_bytes: int = handle.global_mem_size
        self.largest_buffer_bytes: int = handle.max_mem_alloc_size
        self.context = cl.Context([handle])
        self.queue = cl.CommandQueue(
            self.context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )
        self.buffers = BufferPool(self.memory_bytes // SPARE_SHARE)
        self.pending_copies = PendingCopies(self.queue)
        self.faults = Faults(self.pending_copies)
        # The simulator finds an overrun only if the buffer ends with the array.
        self._rounds_sizes = handle.platform.name != "Oclgrind"
        self.is_forked = False
        os.register_at_fork(after_in_child=self._forked)

    @property
    def used_bytes(self) -> int:
        return self.buffers.used_bytes

    def download(self, buffer: Any, copy: NDArray[Any]) -> NDArray[Any]:
        if copy.nbytes:
            self.call_driver(lambda: cl.enqueue_copy(self.queue, bytes_of(copy), buffer))
            self.call_driver(self.pending_copies.latest_finished)
        return copy

    def synchronize(self) -> None:
        self.call_driver(self.queue.finish)
        self.call_driver(self.pending_copies.latest_finished)

    def call_driver(self, action: Callable[..., T], *arguments: Any, needed: int = 0) -> T:
        """Call the driver, and word its errors. `needed` is the size of a new buffer."""
        self.check_process()
        try:
            try:
                return action(*arguments)
            except cl.Error as error:
                if error.code not in _NO_ROOM:
                    raise
            self._reclaim()
            return action(*arguments)
        except cl.Error as error:
            if error.code in _NO_ROOM:
                raise MemoryError(f"{self._shortage(needed)} ({error})") from None
            raise BackendError(f"the OpenCL driver of {self.name} failed: {error}") from None

    def check_process(self) -> None:
        if self.is_forked:
            raise BackendError(
                "OpenCL was started before this process was forked, and its driver cannot be used"
                ' here; start workers with "spawn" or "forkserver", or before the first use'
            )

    def allocate(self, size: int, contents: NDArray[np.uint8] | None = None) -> Memory:
        """With `contents`, it is a new buffer of just that size, which is not reused."""
        self.check_process()
        if not size:
            return Memory(None)
        if size > self.largest_buffer_bytes:
            raise MemoryError(
                f"an array of {size:,} bytes is past the limit of {self.largest_buffer_bytes:,}"
                f" for one buffer on {self.name}; split it, or store it in fewer bits"
            )
        capacity = size
        if contents is None:
            if self._rounds_sizes:
                capacity = min(rounded_up(size), self.largest_buffer_bytes)
            if spare := self.buffers.take(capacity):
                return spare
        self._make_room(size, capacity)
        flags = cl.mem_flags.READ_WRITE | (0 if contents is None else cl.mem_flags.COPY_HOST_PTR)
        if self.kind == "cpu":
            # Allocates now. PoCL would wait for the first use, and abort if that fails.
            flags |= cl.mem_flags.ALLOC_HOST_PTR
        buffer = self.call_driver(cl.Buffer, self.context, flags, capacity, contents, needed=size)
        return self.buffers.add(buffer, capacity, is_reusable=contents is None)

    def _make_room(self, size: int, capacity: int) -> None:
        # Drivers promise more than they have and fail at first use, or get the process killed.
        if self.used_bytes + self.buffers.spare_bytes + capacity > self.memory_bytes:
            self._reclaim()
            if self.used_bytes + capacity > self.memory_bytes:
                raise MemoryError(self._shortage(size))

    def _reclaim(self) -> None:
        """Free the spare buffers, and those that only a reference cycle or pending work holds."""
        gc.collect()
        self.buffers.drop_spares()
        self.queue.finish()

    def _forked(self) -> None:
        self.is_forked = self.buffers.is_closed = True
        # Freeing its pending copies would wait for a driver that has no threads here.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _shortage(self, needed: int) -> str:
        request = f"{needed:,} more bytes do not fit, and " if needed else ""
        return (
            f"{self.name} is out of memory: {request}arrays hold"
            f" {self.used_bytes:,} of its {self.memory_bytes:,} bytes"
        )


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Types such as bfloat16 and datetime64 refuse the buffer protocol."""
    return array.reshape(-1).view(np.uint8)
