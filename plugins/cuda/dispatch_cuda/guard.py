"""What the guard makes of plain arguments on a GPU."""

from __future__ import annotations

import functools

import numpy as np

from dispatch.plugin import GuardSupport, as_table, current_settings

from .adoption import array_over
from .arrays import CudaArray, multiples, run_ordered
from .native import library

_DEFERRED = library.Caller("lengths_to_offsets", True)


def _flat(array: CudaArray) -> CudaArray:
    return array.reshape((array.size,))


def _sums(lengths: CudaArray) -> CudaArray:
    offsets = CudaArray.empty((lengths.size + 1,), np.int64)
    arrays = (lengths, offsets)
    if current_settings().checks == "deferred":
        _DEFERRED.run([lengths.memory], [offsets.memory], library.lengths_to_offsets, arrays, {})
    else:
        # Bad lengths make bad offsets, so a call that waits for its own checks need not wait here.
        library.refuse_capture("it waits for its checks")
        run_ordered([lengths], [offsets], library.unchecked_offsets, *arrays)
    return offsets


GUARD = GuardSupport(
    functools.partial(library.make_guard, (CudaArray, array_over)),
    {
        "table": functools.partial(as_table, name="weight"),
        "flat": _flat,
        "sums": _sums,
        "multiples": multiples,
        # None is kept: one that is made during a capture holds nothing until a replay.
        "few multiples": multiples,
    },
)
