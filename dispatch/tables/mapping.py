"""Mapping files, and keeping little of a large one in the process.

These are the C library's maps: each of Python's holds a file open, and a model can have more
tables than a process may have open files.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

MREMAP_MAYMOVE = 1
MS_SYNC = 16 if sys.platform == "darwin" else 4
# Windows has no such library.
_libc = ctypes.CDLL(None, use_errno=True) if hasattr(mmap, "MAP_SHARED") else None


def call_libc(function: str, *arguments: int) -> int:
    native = getattr(_libc, function)
    native.restype = ctypes.c_ssize_t if function.endswith("map") else ctypes.c_int
    result: int = native(*map(ctypes.c_ssize_t, arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


class Target(NamedTuple):
    """The file that a writable map's changes go to."""

    path: str
    status: os.stat_result

    def is_at(self, path: str | os.PathLike[str]) -> bool:
        try:
            return os.path.samestat(os.stat(path), self.status)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def check_in_place(self) -> None:
        if not self.is_at(self.path):
            raise OSError(
                f"{self.path} was replaced, moved or deleted after it was mapped, so writes no"
                " longer reach it; load it again, or save these values"
            )


class MappedFile(NamedTuple):
    status: os.stat_result
    origin: int  # The address that its first byte has in one map, or would have.


class _Pages:
    """Part of a file in memory, for as long as an array uses it. Writable if it has a target."""

    def __init__(self, address: int, size: int, target: Target | None, is_shared: bool) -> None:
        self.address, self.size, self.target, self.is_shared = address, size, target, is_shared
        self.origin = address  # Of the whole file.
        data = (address, target is None)
        self.__array_interface__ = {"typestr": "|u1", "shape": (size,), "data": data}
        weakref.finalize(self, call_libc, "munmap", address, size).atexit = False


def map_file(file: BinaryIO) -> NDArray[np.uint8]:
    """The map is writable if the file is. Where nothing can be mapped, it is a read-only copy."""
    if _libc is None:
        if file.writable():
            raise ValueError('mmap="r+" needs a POSIX system')
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    status = os.fstat(file.fileno())
    target = Target(os.path.realpath(file.name), status) if file.writable() else None
    if target:
        _fill_holes(file, status)
    access = mmap.PROT_READ | mmap.PROT_WRITE * file.writable()
    # Some network and FUSE file systems allow only private maps, and some none.
    for kind in (mmap.MAP_SHARED, mmap.MAP_PRIVATE):
        try:
            address = call_libc("mmap", 0, status.st_size, access, kind, file.fileno(), 0)
            return np.asarray(_Pages(address, status.st_size, target, kind == mmap.MAP_SHARED))
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise OSError(error.errno, error.strerror, file.name) from None
            if target:
                fault = 'its file system has no shared maps, which mmap="r+" needs'
                raise OSError(errno.ENODEV, fault, file.name) from None
    file.seek(0)
    return np.frombuffer(file.read(), np.uint8)


def _fill_holes(file: BinaryIO, status: os.stat_result) -> None:
    """A write to a sparse file's hole on a full disk would kill the process with SIGBUS."""
    missing = status.st_size - 512 * status.st_blocks
    if missing <= 0 or not hasattr(os, "posix_fallocate"):
        return
    try:
        room = os.fstatvfs(file.fileno())
        if room.f_blocks and missing > room.f_bavail * room.f_frsize:  # Trying would fill the disk.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.posix_fallocate(file.fileno(), 0, status.st_size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):  # The file system has no such call.
            fault = (
                f'{error.strerror}: mmap="r+" needs {missing:,} bytes for a sparse file\'s holes'
            )
            raise OSError(error.errno, fault, file.name) from None


def targets_of(arrays: Iterable[Any]) -> tuple[Target, ...]:
    """The files that the writable maps among the arrays are of."""
    found = (pages.target for pages in map(_pages_under, arrays) if pages and pages.target)
    return tuple(dict.fromkeys(found))


def written_file(array: Any) -> MappedFile | None:
    pages = _pages_under(array)
    return MappedFile(pages.target.status, pages.origin) if pages and pages.target else None


def flush(arrays: Iterable[Any]) -> None:
    """Wait until the writable maps among the arrays are on disk."""
    maps = {pages: pages.target for pages in map(_pages_under, arrays) if pages and pages.target}
    if not maps:
        raise ValueError('there is no file to flush; load it with mmap="r+", or use save')
    for pages in maps:
        call_libc("msync", pages.address, pages.size, MS_SYNC)
    for target in maps.values():
        target.check_in_place()


def mapped_alone(array: NDArray[Any]) -> NDArray[Any]:
    """On Linux, a view of a mapped file as a map of just its own bytes. Others stay as they are."""
    if (whole := _pages_under(array)) is None or not (whole.is_shared and hasattr(_libc, "mremap")):
        return array
    if not array.size:
        return array.copy()
    low, high = byte_bounds(array)
    low -= low % mmap.PAGESIZE
    # With an old size of 0, this maps the same pages a second time.
    address = call_libc("mremap", low, 0, high - low, MREMAP_MAYMOVE)
    pages = _Pages(address, high - low, whole.target, is_shared=True)
    pages.origin -= low - whole.origin
    offset = array.ctypes.data - low
    return np.ndarray(array.shape, array.dtype, np.asarray(pages), offset, array.strides)


def release_pages(array: NDArray[Any]) -> None:
    """Drop a mapped file's pages from the process. They are read again when they are needed."""
    if pages := _pages_under(array):
        call_libc("madvise", pages.address, pages.size, mmap.MADV_DONTNEED)


def is_read_only_map(array: NDArray[Any]) -> bool:
    pages = _pages_under(array)
    return pages is not None and pages.target is None


def _pages_under(owner: Any) -> _Pages | None:
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, _Pages) else None
