"""Huge pages for tables that PyTorch allocated, which spare a large table most TLB misses."""

from __future__ import annotations

import ctypes
import mmap
import sys

import numpy as np
from torch import Tensor

from ..tables.storage import HUGE_PAGE

MADV_COLLAPSE = 25  # Linux 6.1. Unlike MADV_HUGEPAGE, it serves memory that is already in use.
IS_MAPPED_ONCE = 1 << 56  # In a page's entry of /proc/self/pagemap.


def ask_for_huge_pages(tensor: Tensor) -> None:
    """The tensor keeps its address and values, so all its views do. Linux may decline."""
    if sys.platform != "linux" or not tensor.is_cpu or not tensor.is_contiguous():
        return
    start = tensor.data_ptr() + -tensor.data_ptr() % HUGE_PAGE
    size = (tensor.data_ptr() + tensor.nbytes - start) // HUGE_PAGE * HUGE_PAGE
    if size > 0 and _is_ours_alone(start, size):
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), MADV_COLLAPSE)


def _is_ours_alone(start: int, size: int) -> bool:
    """Collapsing copies pages, which would end their sharing with a forked process."""
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pages:
            pages.seek(8 * (start // mmap.PAGESIZE))
            entries = np.frombuffer(pages.read(8 * (size // mmap.PAGESIZE)), np.uint64)
    except OSError:
        return False
    return bool((entries & np.uint64(IS_MAPPED_ONCE)).all())
