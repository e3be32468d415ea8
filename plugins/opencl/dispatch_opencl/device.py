"""The device as the core and the kernels see it: making arrays, and timing."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike, NDArray

from dispatch.plugin import Device, Fault, Probe

from .arrays import OpenCLArray
from .buffers import Memory
from .context import Context, bytes_of
from .probe import device_at

# How many buffers of tables one launch can read. More arrays than this are uploaded into arenas.
TABLE_BUFFERS = 32
# A larger array goes straight into a new buffer, with no second copy on the host.
LARGEST_QUEUED_UPLOAD = 1 << 26


class OpenCLDevice(Context, Device):
    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> OpenCLArray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return OpenCLArray(self, self.allocate(size), shape, dtype)

    def output(
        self, out: OpenCLArray | None, shape: tuple[int, ...], dtype: DTypeLike
    ) -> OpenCLArray:
        """Where a result goes: the caller's array, or a new one."""
        if out is None:
            return self.empty(shape, dtype)
        out.memory.derived.clear()
        return out

    def upload(self, array: NDArray[Any]) -> OpenCLArray:
        if 0 < array.nbytes <= LARGEST_QUEUED_UPLOAD:
            memory = self.allocate(array.nbytes)
            # Of a copy, since the array may change before the queue gets there.
            self.call_driver(self.pending_copies.write, memory.buffer, bytes_of(array).tobytes())
        else:
            memory = self.allocate(array.nbytes, bytes_of(array))
        return OpenCLArray(self, memory, array.shape, array.dtype)

    def upload_together(self, arrays: Sequence[NDArray[Any]]) -> list[OpenCLArray]:
        if len(arrays) <= TABLE_BUFFERS:
            return [self.upload(array) for array in arrays]
        alignment = self.handle.mem_base_addr_align // 8
        copies: list[OpenCLArray] = []
        while len(copies) < len(arrays):
            rest = arrays[len(copies) :]
            spans = (-(-array.nbytes // alignment) * alignment for array in rest)
            starts = [0, *itertools.accumulate(spans)]
            fitting = sum(end <= self.largest_buffer_bytes for end in starts[1:])
            if not fitting:
                copies.append(self.upload(rest[0]))
                continue
            arena = self.allocate(starts[fitting])
            copies += map(functools.partial(self._upload_into, arena), starts, rest[:fitting])
        return copies

    def take_fault(self) -> Fault | None:
        self.check_process()
        return self.faults.take()

    def mark(self) -> Any:
        return self.call_driver(lambda: cl.enqueue_marker(self.queue))

    def elapsed_us(self, start: Any, end: Any) -> float:
        self.call_driver(end.wait)
        return float(end.profile.end - start.profile.end) / 1000

    def _upload_into(self, arena: Memory, start: int, array: NDArray[Any]) -> OpenCLArray:
        if not array.nbytes:
            return self.upload(array)
        part = self.call_driver(lambda: arena.buffer.get_sub_region(start, array.nbytes))
        contents = bytes_of(array)
        self.call_driver(
            lambda: cl.enqueue_copy(self.queue, arena.buffer, contents, dst_offset=start)
        )
        return OpenCLArray(self, Memory(part, arena=arena, offset=start), array.shape, array.dtype)


def opened(probe: Probe) -> OpenCLDevice:
    assert probe.details is not None
    return _opened(probe.details["chosen"])


@functools.cache
def _opened(identifier: str) -> OpenCLDevice:
    return OpenCLDevice(device_at(identifier))
