"""The pool of GPU memory, for programs that share the GPU with other libraries."""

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
