"""Cases and workloads of `find_ids` and `assign_ids`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.calls import call
from ...runtime.spec import Arguments, Case, Workload
from ...workloads.samples import failing

EXTREMES = np.array([0, -1, 1, -(2**63), 2**63 - 1, 2**32])


def _ids(rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    return rng.integers(-(2**63), 2**63, count)


def _holding(ids: NDArray[Any], count: int, salt: int = 0) -> NDArray[np.int64]:
    """Slots in which the ids have the rows from 1."""
    slots = np.zeros((count, 2), np.int64)
    call("assign_ids", slots, ids, np.arange(1, len(ids) + 1), salt, backend="numpy")
    return slots


def _forms(rng: np.random.Generator, full: bool) -> Iterator[tuple[str, NDArray[Any], int, int]]:
    """A name, ids, a number of slots and a salt. In crowded slots, runs go round the end."""
    for held, count in ((0, 1), (1, 1), (7, 7), (30, 31), (33, 64), (700, 1201)):
        yield f"{held} in {count} slots", _ids(rng, held), count, int(rng.integers(2**63))
    yield "extremes", EXTREMES, 9, 2**63 - 1
    yield "int32", np.arange(-40, 40, dtype=np.int32), 99, 1
    yield "uint64", _ids(rng, 50).view(np.uint64), 99, 0
    yield "multiples of 2**32", np.arange(200) << 32, 256, 0
    if full:
        yield "many", _ids(rng, 60_000), 100_000, 5


def _bad_slots(*others: Any) -> Iterator[Case]:
    yield failing("float slots", TypeError, "slots must be int64", np.zeros((4, 2)), *others)
    for shape in ((0, 2), (4, 3), (8,)):
        yield failing(f"{shape} slots", ValueError, "its shape", np.zeros(shape, np.int64), *others)
    yield failing("negative salt", ValueError, "salt", np.zeros((4, 2), np.int64), *others, -1)


def find_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    yield Case("literal", Arguments(_holding(EXTREMES, 8), [-1, 7, 0, 2**32]), result=[2, 0, 1, 6])
    for name, ids, count, salt in _forms(rng, full):
        asked = rng.permutation(np.concatenate([ids, _ids(rng, len(ids) + 3).astype(ids.dtype)]))
        yield Case(name, Arguments(_holding(ids, count, salt), asked, salt))
    for shape in ((), (0,), (2, 0), (3, 2, 11)):
        ids = np.asarray(rng.integers(-1, 3, shape))
        yield Case(f"shape {shape}", Arguments(_holding(EXTREMES, 8), ids))
    yield failing("floats", TypeError, "ids must hold integers", _holding(EXTREMES, 8), [1.5])
    yield from _bad_slots([1])


def assign_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    for name, ids, count, salt in _forms(rng, full):
        rows = rng.integers(1, 2**40, len(ids))
        yield Case(f"{name}, added", Arguments(_holding(ids[:0], count), ids, rows, salt))
        again = rng.choice(ids, 3 * len(ids))
        rows = rng.integers(0, 3, len(again), np.int32)
        yield Case(f"{name}, churned", Arguments(_holding(ids, count, salt), again, rows, salt))
    crowded = _holding(EXTREMES, len(EXTREMES))
    yield Case("taking out an absent id", Arguments(crowded, [7], [0]))
    yield failing("no slot is free", ValueError, "all 6 slots are in use", crowded, [7], [1])
    yield failing("too few rows", ValueError, "rows has shape", crowded, [0, 1], [1])
    shared = Arguments(crowded, crowded[0], [1, 2])
    yield Case("ids in the slots", shared, raises=ValueError, match="share memory", as_is=True)
    yield from _bad_slots([1], [1])


def _finding(rng: np.random.Generator) -> list[Arguments]:
    slots = _holding(ids := _ids(rng, 100_000), 200_000)
    return [Arguments(slots, rng.choice(ids, 8192)) for _ in range(8)]


def _assigning(rng: np.random.Generator) -> list[Arguments]:
    slots = np.zeros((200_000, 2), np.int64)
    return [Arguments(slots, _ids(rng, 8192), np.arange(1, 8193)) for _ in range(8)]


FIND_WORKLOADS = [Workload("8,192 of 100,000 ids", _finding)]
ASSIGN_WORKLOADS = [Workload("8,192 ids in 200,000 slots", _assigning)]
