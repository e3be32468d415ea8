"""The same values in memory that is awkward for a kernel, and surrounded by poison."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.holders import map_arrays
from ..runtime.spec import Arguments
from ..tables.mapping import call_libc

# NaN in every float type, and -1 as an index: a stray read shows in the result.
POISON = 0xFF
MARGIN = 3

Arrangement = Callable[[NDArray[Any]], NDArray[Any]]


def arranged(arguments: Arguments, arrangement: Arrangement) -> Arguments:
    """The arguments with each array copied and arranged. An array used twice stays one array."""
    copies: dict[int, NDArray[Any]] = {}

    def move(array: NDArray[Any]) -> NDArray[Any]:
        if id(array) not in copies:
            copies[id(array)] = copy = array if array.dtype.hasobject else arrangement(array)
            if isinstance(copy, np.ndarray) and not array.flags.writeable:
                copy.flags.writeable = False
        return copies[id(array)]

    kwargs = {name: map_arrays(value, move) for name, value in arguments.kwargs.items()}
    return Arguments(*map_arrays(arguments.args, move), **kwargs)


def before_a_guard_page(array: NDArray[Any]) -> NDArray[Any]:
    memory = _fenced(array.nbytes)
    return _filled(np.ndarray(array.shape, array.dtype, memory, len(memory) - array.nbytes), array)


def misaligned(array: NDArray[Any]) -> NDArray[Any]:
    """One byte after a guard page."""
    return _filled(np.ndarray(array.shape, array.dtype, _fenced(array.nbytes + 1), 1), array)


def strided(array: NDArray[Any]) -> NDArray[Any]:
    """Every other row and some of the columns of a larger array."""
    if array.ndim == 0:
        return array.copy()
    larger = [2 * len(array), *(length + MARGIN for length in array.shape[1:])]
    window = (slice(None, None, 2), *(slice(1, 1 + length) for length in array.shape[1:]))
    return _filled(poisoned(tuple(larger), array.dtype)[window], array)


def scattered(array: NDArray[Any]) -> NDArray[Any]:
    """Column-major, backwards and in the other byte order."""
    dtype = array.dtype.newbyteorder() if array.dtype.kind in "iuf" else array.dtype
    memory = poisoned(array.shape[::-1], dtype).T
    return _filled(memory[::-1] if array.ndim else memory, array)


def poisoned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(POISON)
    return array


def is_poison_outside(window: NDArray[Any]) -> bool:
    """For an array from one of these arrangements. It overwrites the array."""
    window[...] = poisoned((), window.dtype)
    memory = window
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    return bool((memory.reshape(-1).view(np.uint8) == POISON).all())


def _filled(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    target[...] = source
    return target


def _fenced(size: int) -> NDArray[np.uint8]:
    """At least `size` poisoned bytes between two unreadable pages."""
    page = mmap.PAGESIZE
    inner = (size // page + 1) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8, inner, page)
    memory.fill(POISON)
    if os.name == "posix":
        for address in (memory.ctypes.data - page, memory.ctypes.data + inner):
            call_libc("mprotect", address, page, 0)
    return memory
