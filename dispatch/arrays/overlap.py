"""Whether writing to an array is possible, and leaves other arrays alone."""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .device_api import DeviceArray
from .holders import Array

# With no more arrays than this, asking each is quicker than finding an address.
FEW_ARRAYS = 6
_is_writable = operator.attrgetter("flags.writeable")


class WrittenArrays(tuple[Array, ...]):
    """Arrays on one device that call after call writes. What a call asks of them is found once."""

    tensors: list[Any] | None = None  # Those behind them, once `mark_written` has looked.

    def are_writable(self) -> bool:
        return not self or type(self[0]) is not np.ndarray or all(map(_is_writable, self))

    def first_sharing(self, array: Array) -> int | None:
        """The position of the first that shares bytes with `array`."""
        if len(self) > FEW_ARRAYS:
            (starts, reaches), (low, high) = self._spans, span_of(array)
            if reaches[bisect.bisect_left(starts, high)] <= low:
                return None
        return next((at for at, own in enumerate(self) if share_bytes(array, own)), None)

    @functools.cached_property
    def _spans(self) -> tuple[tuple[int, ...], list[int]]:
        """Where they start, in order, and how far the first so many of them reach."""
        starts, ends = zip(*sorted(map(span_of, self)), strict=True)
        return starts, list(itertools.accumulate(ends, max, initial=0))


def check_writable(array: np.ndarray[Any, Any], name: str) -> None:
    flags = array.flags
    if not flags.writeable:
        raise ValueError(f"{name} is read-only")
    if flags.c_contiguous:
        return
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < extent:
            raise ValueError(f"{name} overlaps itself: its strides are {array.strides}")
        extent += stride * (length - 1)


def share_bytes(first: Array, second: Array) -> bool:
    # Tested as ndarray, since a test against an abstract class costs as much as the rest.
    if isinstance(first, np.ndarray):
        return isinstance(second, np.ndarray) and np.shares_memory(first, second)
    return isinstance(second, DeviceArray) and bool(first.overlaps(second))


def span_of(array: Array) -> tuple[int, int]:
    return byte_bounds(array) if isinstance(array, np.ndarray) else array.span()


def sharing_pair(arrays: Sequence[Array]) -> list[int] | None:
    """The positions of two matrices that share bytes. Only those whose spans meet are compared."""
    spans = [span_of(array) for array in arrays]
    pitch, *others = {getattr(array, "strides", (0,))[0] for array in arrays}
    first = min(spans)[0]
    if pitch > 0 and not others and max(spans)[0] < min(high for _, high in spans):
        # Columns of one matrix interleave, but their places within its rows do not.
        rows = [
            (at := (low - first) % pitch, at + high - low - (len(array) - 1) * pitch)
            for (low, high), array in zip(spans, arrays, strict=True)
        ]
        spans = rows if all(high <= pitch for _, high in rows) else spans
    reaching: list[int] = []
    for at in sorted(range(len(arrays)), key=spans.__getitem__):
        reaching = [other for other in reaching if spans[other][1] > spans[at][0]]
        for other in reaching:
            if share_bytes(arrays[other], arrays[at]):
                return sorted((other, at))
        reaching.append(at)
    return None
