"""Mapping files, and keeping little of a large one in the process."""

from __future__ import annotations

import mmap
import os
import weakref
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray


class _FileMap(mmap.mmap):
    """A whole file, with a descriptor that still names it after it is renamed or replaced."""

    descriptor: int


def map_file(file: BinaryIO) -> NDArray[np.uint8]:
    pages = _FileMap(file.fileno(), 0, access=mmap.ACCESS_READ)
    pages.descriptor = os.dup(file.fileno())
    weakref.finalize(pages, os.close, pages.descriptor)
    return np.ndarray(len(pages), np.uint8, pages)


def mapped_alone(array: NDArray[Any]) -> NDArray[Any]:
    """A view of a mapped file as a map of just its own bytes. Any other array as it is."""
    whole = _map_under(array)
    if whole is None or not array.size:
        return array if whole is None else array.copy()
    base = np.ndarray(len(whole), np.uint8, whole).ctypes.data
    low, high = (address - base for address in byte_bounds(array))
    start = low - low % mmap.ALLOCATIONGRANULARITY
    pages = mmap.mmap(whole.descriptor, high - start, access=mmap.ACCESS_READ, offset=start)
    return np.ndarray(
        array.shape, array.dtype, pages, array.ctypes.data - base - start, array.strides
    )


def release_pages(array: NDArray[Any]) -> None:
    """Drop a mapped file's pages from the process. They are read again when they are needed."""
    whole = _map_under(array)
    if whole is not None and hasattr(mmap, "MADV_DONTNEED"):
        whole.madvise(mmap.MADV_DONTNEED)


def _map_under(array: NDArray[Any]) -> _FileMap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, _FileMap) else None
