"""`assign_ids`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...arrays.convert import as_indices, check_ndim
from ...arrays.holders import Array, device_of
from ...arrays.overlap import check_writable, share_bytes
from ...runtime.errors import InvalidInput
from ...runtime.operands import Values
from ...runtime.signature import Signature
from ...runtime.spec import OpSpec, Prepared, Work
from ..definition import Examples, core_op
from .slots import (
    ALL_BITS,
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


class AssignOperands(NamedTuple):
    """`ids` and `rows` are 1-D int32 or int64, and are taken in order.

    When an id is taken out, each later one of its run moves into the gap if its home allows, and
    the slot that is left becomes zeros. An id that finds no slot is `InvalidInput`.
    """

    slots: Slots
    ids: Values
    rows: Values
    salt: int


def prepare(
    slots: Slots, ids: Values, rows: Values, salt: int = 0, *, backend: str | None = None
) -> Prepared:
    """Give each of `ids` its row in a hash table, in place. Row 0 takes an id out.

    `slots` is int64 [count, 2], and starts as zeros. It is quick while at most 60% are in use. If
    they run out, that is a ValueError, and the earlier ids stay. `salt` chooses the hash function,
    so use the same in every call.
    """
    key, slots, ids, salt = as_slots_and_ids(slots, ids, salt)
    if isinstance(slots, np.ndarray):
        check_writable(slots, "slots")
    check_ndim(ids, "ids", 1)
    if (rows := as_indices(rows, "rows", device_of(slots))).shape != ids.shape:
        raise ValueError(f"rows has shape {rows.shape}, but ids has {ids.shape}")
    if share_bytes(slots, ids) or share_bytes(slots, rows):
        raise ValueError("ids and rows must not share memory with slots")
    return key, (slots, ids, rows, salt)


def reference(signature: Signature, slots: Array, ids: Array, rows: Array, salt: int) -> None:
    """One id at a time, since where each lands depends on those before."""
    own, count = np.require(slots, np.int64, ["C", "A"]), len(slots)
    cells, homes = own.data, home_of(unsigned(ids), salt, count).tolist()
    try:
        for key, row, home in zip(ids.tolist(), rows.tolist(), homes, strict=True):
            at = _slot_for(cells, key, home, count)
            if row != EMPTY:
                if at is None:
                    raise InvalidInput
                cells[at, ID], cells[at, ROW] = key, row
            elif at is not None and cells[at, ROW] != EMPTY:
                _take_out(cells, at, salt, count)
    finally:
        if own is not slots:
            slots[...] = own


def _slot_for(cells: Any, key: int, home: int, count: int) -> int | None:
    at = home
    while cells[at, ROW] != EMPTY and cells[at, ID] != key:
        if (at := (at + 1) % count) == home:
            return None
    return at


def _take_out(cells: Any, gap: int, salt: int, count: int) -> None:
    cells[gap, ID] = cells[gap, ROW] = EMPTY
    at = gap
    while cells[at := (at + 1) % count, ROW] != EMPTY:
        home = home_of(cells[at, ID] & ALL_BITS, salt, count)
        if (at - home) % count >= (at - gap) % count:
            cells[gap, ID], cells[gap, ROW] = cells[at, ID], cells[at, ROW]
            cells[at, ID] = cells[at, ROW] = EMPTY
            gap = at


def diagnose(signature: Signature, slots: Array, ids: Array, rows: Array, salt: int) -> None:
    if (slots[:, ROW] != EMPTY).all() and not np.isin(ids[rows != EMPTY], slots[:, ID]).all():
        raise ValueError(f"all {len(slots)} slots are in use; move the ids to more slots")


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name="assign_ids",
    prepare=prepare,
    operands=AssignOperands,
    options=SLOT_OPTIONS,
    describe=describing("assign_ids"),
    reference=reference,
    reference_cost=lambda signature, threads: 20 + 0.6 * signature["ids"],
    diagnose=diagnose,
    work=lambda signature, slots, ids, rows, salt: Work(ids.nbytes + rows.nbytes + 32 * len(ids)),
    writes=("slots",),
    scratch=lambda signature, slots, *others: (slots.copy(), *others),
    cases=EXAMPLES.assign_cases,
    workloads=EXAMPLES.ASSIGN_WORKLOADS,
)
assign_ids = core_op(SPEC, prepare, type(None))
