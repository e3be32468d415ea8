"""The pool of GPU memory, for programs that share the GPU with other libraries."""

import contextlib
import sys
from typing import NamedTuple

from .native import library


class Usage(NamedTuple):
    """Bytes that arrays hold, and bytes that are kept for reuse."""

    in_use: int
    cached: int


def usage() -> Usage:
    return Usage(*library.pool_usage()) if library.is_started() else Usage(0, 0)


def release_cached() -> None:
    """Give the memory that no array holds back to the driver."""
    if library.is_started():
        library.empty_pool()


def empty_other_pools() -> None:
    """The native allocator's last resort: PyTorch and CuPy keep all that they have ever freed."""
    # One that cannot do it now, as during another thread's capture, leaves us a MemoryError.
    if torch := sys.modules.get("torch"):
        with contextlib.suppress(RuntimeError):
            torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        with contextlib.suppress(RuntimeError):
            cupy.get_default_memory_pool().free_all_blocks()
