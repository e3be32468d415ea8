"""The front of `table_batched_update`. It notes new ids only once the step has succeeded."""

from __future__ import annotations

import contextlib
import operator
from typing import Any

import numpy as np

from ..arrays.holders import Array
from ..arrays.reading import as_array
from ..ops.training.table_batched_update import as_optimizer, check_trainable
from ..optim import Optimizer
from ..runtime.fronts import Named
from ..runtime.interrupts import uninterrupted
from ..runtime.patches import writing
from ..tables.encoding import encoded
from ..tables.group import as_group
from ..tables.storage import allocate, own_copy
from .admission import first_values
from .directory import Placement
from .group import KeyedGroup
from .index import NONE, Int64s
from .look_ups import FeatureBags, Run
from .table import KeyedTable


def table_batched_update(named: Named, run: Run) -> None:
    group: Any = as_group(named["group"])
    optimizer = as_optimizer(named["optimizer"])
    check_trainable(group.plain_format)
    first: dict[int, int] = {}
    for t, table in group.keyed().items():
        if (same := first.setdefault(id(table.directory), t)) != t:
            raise ValueError(
                f"tables {same} and {t} are one keyed table; list it once and name it twice in"
                " feature_table_map"
            )
    bags = FeatureBags(group, named)
    with writing(group.locks()):
        uninterrupted(_step)(group, bags, optimizer, lambda: run(bags.restated(named, group)))


def starting_rows(table: KeyedTable, ids: Int64s) -> Array:
    """As a float table stores them."""
    values = first_values(ids, table.dim, table.std, table.seed)
    return encoded(values, table.storage.format.row, "a new id's row")[0]


def _step(group: KeyedGroup, bags: FeatureBags, optimizer: Optimizer, run: Any) -> None:
    tables, is_lazy = group.keyed(), optimizer.facts[1]
    placements = {t: _placed(table, bags, bags.parts[t]) for t, table in tables.items()}
    with contextlib.ExitStack() as undo:

        def put(array: Array, rows: Int64s, values: Any) -> None:
            undo.callback(operator.setitem, array, rows, array[rows])
            array[rows] = values

        if optimizer.slots:
            undo.callback(vars(optimizer).update, state=optimizer.state, births=optimizer.births)
            _fit_state(optimizer, group)
        for t, table in tables.items():
            rows, new_ids, new_rows, *_ = placements[t]
            if len(new_ids):
                put(table.storage.data, new_rows, starting_rows(table, new_ids))
            if optimizer.slots:
                born, births = table.directory.born, optimizer.births[t]
                moving = rows if is_lazy else np.arange(table.directory.top)
                stale = moving[births[moving] != born[moving]]
                fresh = np.concatenate([stale, new_rows])
                start = optimizer.settings().get("initial_accumulator_value", 0)
                for array in optimizer.state[t]:
                    put(array, fresh, start)
                put(births, fresh, born[fresh])
                births[new_rows] = table.version + 1
        run()
        undo.pop_all()
    for t, table in tables.items():
        table.storage.data[0] = 0  # It took the gradient of the ids that were not admitted.
        table.directory.commit(placements[t], writes_all=not is_lazy)


def _placed(table: KeyedTable, bags: FeatureBags, parts: list[slice]) -> Placement:
    ids = np.concatenate([NONE, *(bags.ids[part] for part in parts)])
    placement, start = table.directory.placement(ids, counts_uses=True), 0
    table.make_room(placement)
    for part in parts:
        bags.rows[part] = placement.rows[start : (start := start + part.stop - part.start)]
    return placement


def _fit_state(optimizer: Optimizer, group: KeyedGroup) -> None:
    """Give each keyed table's state the height of its storage, in arrays that a step writes."""
    state = list(optimizer.state or optimizer.initial_state(group.plain()))
    births = dict(optimizer.births) if optimizer.state else {}
    if len(state) != len(group.tables):
        optimizer.begin(group.plain())  # For its error.
    for t, table in group.keyed().items():
        height = table.storage.rows
        if not all(_is_ready(array, height) for array in state[t]):
            given = [as_array(array, "state") for array in state[t]]
            (fresh,) = optimizer.initial_state(table.storage)
            if [array.shape[1:] for array in given] != [array.shape[1:] for array in fresh]:
                optimizer.begin(group.plain())
            state[t] = tuple(map(_starting_with, fresh, given))
        if t not in births:  # State that was assigned belongs to the ids that are there.
            births[t] = own_copy(table.directory.born)
        if len(births[t]) != height:
            births[t] = _starting_with(allocate((height,), np.int64), births[t])
    if not optimizer.state or not all(map(operator.is_, state, optimizer.state)):
        optimizer.state = tuple(state)
    optimizer.births = births


def _is_ready(array: Any, height: int) -> bool:
    is_own = isinstance(array, np.ndarray) and array.dtype == np.float32 and array.flags.carray
    return is_own and array.shape[:1] == (height,)


def _starting_with(target: Array, source: Array) -> Array:
    target[: len(source)] = source[: len(target)]
    return target
