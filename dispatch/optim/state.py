"""An optimizer's state arrays: making them ready for a kernel, and keeping them apart."""

from __future__ import annotations

import itertools
import operator
import weakref

import numpy as np

from ..arrays.device_api import DeviceArray
from ..arrays.holders import HOST, Array, device_of
from ..arrays.overlap import WrittenArrays
from ..arrays.reading import as_array
from ..arrays.transfers import download
from ..runtime.devices import to_device
from ..tables.aliases import aliased_pair
from ..tables.group import TableGroup
from ..tables.storage import own_copy

State = tuple[tuple[Array, ...], ...]


class ReadyState:
    """State of the right shapes, made fit for a step on one group.

    `kept` is for the optimizer, and may hold tensors. `arrays` views it, for a kernel, and
    `flat` lists those.
    """

    def __init__(self, state: State, slots: tuple[str, ...], group: TableGroup) -> None:
        device = group.device
        self.kept = tuple(tuple(_readied(array, device) for array in own) for own in state)
        self.arrays = viewed(self.kept)
        self.flat = flat = WrittenArrays(itertools.chain(*self.arrays))
        # A tensor is viewed anew at each step, since its memory may move.
        self._lasts = all(map(operator.is_, flat, itertools.chain(*self.kept)))
        self._group = weakref.ref(group)
        if flat and (pair := aliased_pair([*flat, *(t.data for t in group.tables)])):
            tables = [f"table {position}" for position in range(len(state))]
            names = [f"the optimizer's {slot} for {table}" for table in tables for slot in slots]
            first, second = ([*names, *tables][at] for at in pair)
            raise ValueError(f"{first} shares memory with {second}; give the state its own copy")

    def views(self, state: State) -> bool:
        return state is self.kept and self._lasts

    def serves(self, state: State, group: TableGroup) -> bool:
        return self.views(state) and self._group() is group and self.flat.are_writable()


def viewed(state: State) -> State:
    return tuple(tuple(as_array(array, "state") for array in arrays) for arrays in state)


def _readied(given: Array, device: str) -> Array:
    array = as_array(given, "state")
    is_in_place = array.dtype == np.float32 and device_of(array) == device
    if is_in_place and (isinstance(array, DeviceArray) or array.flags.carray):
        return given
    values = download(array).astype(np.float32, copy=False)
    return own_copy(values) if device == HOST else to_device(values, device)
