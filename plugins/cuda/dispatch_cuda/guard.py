"""What the guard makes of plain arguments on a GPU."""

from __future__ import annotations

import functools

import numpy as np

import dispatch
from dispatch.plugin import GuardSupport, as_table, current_settings

from .adoption import array_over
from .arrays import CudaArray, multiples, run_ordered
from .native import BACKEND, library


def _flat(array: CudaArray) -> CudaArray:
    return array.reshape((array.size,))


def _sums(lengths: CudaArray) -> CudaArray:
    if current_settings().checks == "deferred":
        offsets: CudaArray = dispatch.call("lengths_to_offsets", _flat(lengths), backend=BACKEND)
        return offsets
    # Bad lengths make bad offsets, so a call that waits for its own checks need not wait here.
    library.refuse_capture("it waits for its checks")
    offsets = CudaArray.empty((lengths.size + 1,), np.int64)
    run_ordered([lengths], [offsets], library.unchecked_offsets, lengths, offsets)
    return offsets


GUARD = GuardSupport(
    functools.partial(library.make_guard, CudaArray, array_over),
    {
        "table": functools.partial(as_table, name="weight"),
        "flat": _flat,
        "sums": _sums,
        "multiples": multiples,
    },
)
