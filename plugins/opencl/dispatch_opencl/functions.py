"""Launching one kernel of a `.cl` file."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyopencl as cl

from dispatch.plugin import DeviceArray, InvalidInput

from .context import Context
from .programs import program

LARGEST_GROUP = 256  # As in basics.cl.
# Kernels loop over any further items. Some drivers count work items in 32 bits.
MAX_GROUPS = 1 << 22

# An array arrives as its buffer, an int as a long, a NumPy scalar as its own type, bytes as a
# struct, and None as a null pointer. The driver's own buffers pass as they are.
Argument: TypeAlias = DeviceArray | int | np.generic | bytes | cl.Buffer | None


class Checks(NamedTuple):
    """Whose checks a kernel makes, and whether their outcome is left for later."""

    op: str
    defer: bool = False


class Function:
    """A kernel with 1-D work groups of `group` items, a power of two."""

    def __init__(self, device: Context, kernel: Any, group: int) -> None:
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
        limit = min(group, limit, device.handle.max_work_item_sizes[0], LARGEST_GROUP)
        self.group = 1 << (int(limit).bit_length() - 1)
        self._device = device
        self._kernel = kernel
        self._knows_types = False

    def lane_bits(self, pieces: int) -> int:
        """The logarithm of how many neighbouring work items share a row of so many pieces."""
        return (min(max(pieces, 1), self.group) - 1).bit_length()

    def covers(self, items: int) -> bool:
        """Whether one grid has a work item for each."""
        return items <= MAX_GROUPS * self.group

    def __call__(self, items: int, *arguments: Argument) -> None:
        """Queue at least `items` work items. It does not wait for them."""

        def launch() -> None:
            with self._device.pending_copies.lock:
                self._enqueue(items, 1, arguments)
            self._device.queue.flush()

        if items:
            self._device.call_driver(launch)

    def checked(self, checks: Checks, items: int, *arguments: Argument, layers: int = 1) -> None:
        """Launch a kernel whose last parameter is FAULT. `layers` is its grid's second dimension.

        Unless `checks` defer, it waits, and raises InvalidInput if the kernel reports a fault.
        """

        def enqueue(record: Any, stamp: bytes) -> None:
            self._enqueue(items or 1, layers, (*arguments, record, stamp))

        device = self._device
        if checks.defer:
            device.call_driver(device.faults.defer, enqueue, checks.op)
        elif device.call_driver(device.faults.rejects, enqueue):
            raise InvalidInput

    def _enqueue(self, items: int, layers: int, arguments: tuple[Argument, ...]) -> None:
        if not self._knows_types:
            self._kernel.set_scalar_arg_dtypes([_scalar_type(value) for value in arguments])
            self._knows_types = True
        group = self.group
        size = min(-(-items // group), MAX_GROUPS) * group
        values = [getattr(value, "buffer", value) for value in arguments]
        self._kernel(self._device.queue, (size, layers), (group, 1), *values)


def default_group(device: Context) -> int:
    return 128 if device.kind == "gpu" else 64


@functools.cache
def function(
    device: Context, file: str, name: str, group: int | None = None, **defines: Any
) -> Function:
    """The kernel `name` of `file`, built with these macros."""
    built = program(device, file, tuple(sorted(defines.items())))
    group = group or default_group(device)
    return device.call_driver(lambda: Function(device, cl.Kernel(built, name), group))


def _scalar_type(value: Argument) -> Any:
    if isinstance(value, np.generic):
        return value.dtype
    if isinstance(value, bytes):
        return np.dtype((np.void, len(value)))
    return np.int64 if isinstance(value, int) else None
