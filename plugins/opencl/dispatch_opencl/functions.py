"""Launching one kernel of a `.cl` file."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyopencl as cl

from dispatch.plugin import InvalidInput

from .arrays import Memory, OpenCLArray
from .device import OpenCLDevice
from .programs import program

LARGEST_GROUP = 256  # As in basics.cl.
# Kernels loop over any further items. Some drivers count work items in 32 bits.
MAX_GROUPS = 1 << 22

# An int arrives as a long, a NumPy scalar as its own type, and None as a null pointer.
Argument = OpenCLArray | Memory | int | np.generic | None


class Function:
    """A kernel with 1-D work groups of `group` items, a power of two."""

    def __init__(self, device: OpenCLDevice, kernel: Any, group: int) -> None:
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
        limit = min(group, limit, device.handle.max_work_item_sizes[0], LARGEST_GROUP)
        self.group = 1 << (int(limit).bit_length() - 1)
        self._device = device
        self._kernel = kernel
        self._knows_types = False

    def lane_bits(self, pieces: int) -> int:
        """The logarithm of how many neighbouring work items share a row of so many pieces."""
        return (min(max(pieces, 1), self.group) - 1).bit_length()

    def __call__(self, items: int, *arguments: Argument) -> None:
        """Queue at least `items` work items. It does not wait for them."""

        def launch() -> None:
            with self._device.launching:
                self._enqueue(items, arguments)
            self._device.queue.flush()

        if items:
            self._device.driver(launch)

    def checked(self, items: int, *arguments: Argument) -> None:
        """Run a kernel whose last parameter is FAULT, and raise InvalidInput if it reports one."""
        device = self._device
        reported = np.zeros(1, np.int64)

        def launch() -> bool:
            with device.launching:
                ticket = next(device.tickets)
                self._enqueue(max(items, 1), (*arguments, Memory(device.fault), ticket))
                reading = cl.enqueue_copy(device.queue, reported, device.fault, is_blocking=False)
            reading.wait()
            return bool(reported[0] == ticket)

        if device.driver(launch):
            raise InvalidInput

    def _enqueue(self, items: int, arguments: tuple[Argument, ...]) -> None:
        if not self._knows_types:
            self._kernel.set_scalar_arg_dtypes([_scalar_type(value) for value in arguments])
            self._knows_types = True
        groups = min(-(-items // self.group), MAX_GROUPS)
        values = [_for_driver(value) for value in arguments]
        self._kernel(self._device.queue, (groups * self.group,), (self.group,), *values)


def default_group(device: OpenCLDevice) -> int:
    return 128 if device.kind == "gpu" else 64


@functools.cache
def function(
    device: OpenCLDevice, file: str, name: str, group: int | None = None, **defines: Any
) -> Function:
    """The kernel `name` of `file`, built with these macros."""
    built = program(device, file, tuple(sorted(defines.items())))
    group = group or default_group(device)
    return device.driver(lambda: Function(device, cl.Kernel(built, name), group))


def _for_driver(value: Argument) -> Any:
    if type(value) is OpenCLArray:
        return value.memory.buffer
    return value.buffer if type(value) is Memory else value


def _scalar_type(value: Argument) -> Any:
    if isinstance(value, np.generic):
        return value.dtype
    return np.int64 if isinstance(value, int) else None
