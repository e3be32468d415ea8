"""`find_ids`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays.holders import Array
from ...runtime.operands import Values
from ...runtime.recipes import ALL_AXES, FIRST_AXIS, Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Operands, OpSpec, Prepared, Work
from ..definition import Examples, core_op
from .slots import (
    EMPTY,
    ID,
    ROW,
    SLOT_OPTIONS,
    Slots,
    as_slots_and_ids,
    describing,
    home_of,
    unsigned,
)


class FindOperands(NamedTuple):
    """`ids` is contiguous int32 or int64, of any shape. No slot need be empty."""

    slots: Slots
    ids: Values
    salt: int


def prepare(
    slots: Slots, ids: Values, salt: int = 0, *, out: Array = None, backend: str | None = None
) -> Prepared:
    """The int64 row that `assign_ids` gave each of `ids`, which are any 64 bits, or else 0."""
    key, *operands = as_slots_and_ids(slots, ids, salt)
    return key, tuple(operands)


def guard(call: Recipe, slots: Array, ids: Array, salt: int) -> Operands:
    return call.passed("slots", slots, FIRST_AXIS), call.batched("ids", ids, ALL_AXES), salt


def reference(signature: Signature, slots: Array, ids: Array, salt: int) -> Array:
    flat = ids.reshape(-1)
    rows, open_ = np.zeros(len(flat), np.int64), np.arange(len(flat))
    places = home_of(unsigned(flat), salt, len(slots)).astype(np.int64)
    for _ in range(len(slots)):
        if not len(open_):
            break
        met = slots[places]
        is_found = met[:, ID] == flat[open_]
        rows[open_[is_found]] = met[is_found, ROW]
        goes_on = ~is_found & (met[:, ROW] != EMPTY)
        open_, places = open_[goes_on], (places[goes_on] + 1) % len(slots)
    return rows.reshape(ids.shape)


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name="find_ids",
    prepare=prepare,
    operands=FindOperands,
    options=SLOT_OPTIONS,
    guard=guard,
    describe=describing("find_ids"),
    result=lambda signature, slots, ids, salt: (ids.shape, np.int64),
    reference=reference,
    reference_cost=lambda signature, threads: 60 + 0.15 * signature["ids"],
    work=lambda signature, slots, ids, salt: Work(ids.nbytes + 24 * ids.size),
    cases=EXAMPLES.find_cases,
    workloads=EXAMPLES.FIND_WORKLOADS,
)
find_ids = core_op(SPEC, prepare, NDArray[np.int64])
