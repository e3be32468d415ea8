"""Loops that only touch memory, on one thread. The best prefetch distance sets the limit."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dispatch.tuning.timing import Calls

from .native import compiled

ROWS_AHEAD = (8, 16, 32, 64, 128)
BYTES_AHEAD = (1024, 4096, 16_384)


def touch_rows(tables: Sequence[NDArray[Any]], batches: Sequence[NDArray[Any]]) -> list[Calls]:
    """The tables have one width, and take equal shares of each batch of indices in turn."""
    starts, width = np.array([[table.ctypes.data] for table in tables]), tables[0].strides[0]
    addresses = [starts + ids.reshape(len(tables), -1).astype(np.int64) * width for ids in batches]
    return [
        [_call("touch_rows", rows, rows.size, width, ahead) for rows in addresses]
        for ahead in ROWS_AHEAD
    ]


def touch_bytes(array: NDArray[Any]) -> list[Calls]:
    return [[_call("touch_bytes", array, array.nbytes, ahead)] for ahead in BYTES_AHEAD]


def _call(name: str, array: NDArray[Any], *sizes: int) -> functools.partial[object]:
    start = array.ctypes.data_as(ctypes.c_void_p)
    return functools.partial(compiled("touch.c")[name], start, *map(ctypes.c_int64, sizes))
