"""Loops that only touch memory, on one thread."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .native import compiled


def touch_rows(data: NDArray[Any], indices: NDArray[np.int64]) -> Callable[[], object]:
    arguments = (ctypes.c_int64(data.strides[0]), indices.ctypes, ctypes.c_int64(len(indices)))
    return functools.partial(compiled("touch.c").touch_rows, data.ctypes, *arguments)


def touch_bytes(array: NDArray[Any]) -> Callable[[], object]:
    touch = compiled("touch.c").touch_bytes
    return functools.partial(touch, array.ctypes, ctypes.c_int64(array.nbytes))
