"""Loops that only touch memory, on one thread."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .native import compiled


def touch_rows(tables: Sequence[NDArray[Any]], indices: NDArray[Any]) -> Callable[[], object]:
    """The tables have one width, and take equal shares of the indices in turn."""
    starts = np.array([table.ctypes.data for table in tables])
    width = tables[0].strides[0]
    addresses = (
        starts[:, None] + indices.reshape(len(tables), -1).astype(np.int64) * width
    ).ravel()
    sizes = map(ctypes.c_int64, (len(addresses), width))
    return functools.partial(
        compiled("touch.c").touch_rows, addresses.ctypes.data_as(ctypes.c_void_p), *sizes
    )


def touch_bytes(array: NDArray[Any]) -> Callable[[], object]:
    touch = compiled("touch.c").touch_bytes
    return functools.partial(touch, array.ctypes, ctypes.c_int64(array.nbytes))
