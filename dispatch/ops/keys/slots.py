"""Slots: an int64 [count, 2] array of ids and their rows, where row 0 marks an empty slot.

An id lies in the first slot that was free from its home on, going round at the end.
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from ...arrays.convert import as_indices, as_int
from ...arrays.holders import Array, device_of
from ...arrays.reading import as_array
from ...runtime.operands import Role
from ...tables.formats import has_direct_rows
from ..definition import keyed_by
from ..table_options import TABLE_OPTIONS

ID, ROW = 0, 1
EMPTY = 0
MOST_SLOTS = 2**32 - 1
ALL_BITS = 2**64 - 1
SLOT_OPTIONS = {"direct": TABLE_OPTIONS["direct"]}
Slots = Annotated[Array, Role.SLOTS]


def mixed(bits: Any) -> Any:
    """SplitMix64's finalizer, for a uint64 array or a Python integer."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & ALL_BITS
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & ALL_BITS
    return bits ^ bits >> 31


def unsigned(ids: Array) -> Array:
    return ids.astype(np.int64, copy=False).view(np.uint64)


def home_of(bits: Any, salt: int, slots: int) -> Any:
    """Every backend must use this very function."""
    return (mixed(bits ^ salt) >> 32) * slots >> 32


def as_slots_and_ids(slots: Any, ids: Any, salt: Any) -> tuple[tuple[Any, ...], Array, Array, int]:
    """A call's key, and these three as operands."""
    slots = as_array(slots, "slots", copy=False)
    ids = as_indices(ids, "ids", device := device_of(slots))
    if slots.dtype.name != "int64":
        raise TypeError(f"slots must be int64, not {slots.dtype}")
    if slots.shape[1:] != (2,) or not 0 < len(slots) <= MOST_SLOTS:
        raise ValueError(f"slots must be [1 to {MOST_SLOTS}, 2], but its shape is {slots.shape}")
    if not 0 <= (salt := as_int(salt, "salt")) < 2**63:
        raise ValueError(f"salt must be in [0, 2**63), not {salt}")
    key = device, has_direct_rows(slots), len(slots).bit_length(), ids.size.bit_length()
    return key, slots, ids, salt


def describing(op: str) -> Any:
    return keyed_by(op, ["direct"], ["slots", "ids"])
