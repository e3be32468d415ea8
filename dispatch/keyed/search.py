"""The front of `top_k`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays.convert import as_floats
from ..arrays.holders import Array
from ..arrays.jagged import Jagged, offsets_of
from ..ops.search.filters import Filters, as_flags, as_row_bags
from ..runtime.fronts import Named
from ..runtime.patches import reading
from .index import Index
from .look_ups import Run
from .table import KeyedTable

NO_ID = -1


def top_k(named: Named, run: Run) -> tuple[Array, Array]:
    """It searches the rows from 1, so a row's place there is one less."""
    table: KeyedTable = named["table"]
    directory, queries = table.directory, as_floats(named["queries"], "queries")
    bags = {
        name: as_row_bags(named[name], name, queries)
        for name in ("exclude", "candidates")
        if named.get(name) is not None
    }
    with reading([directory.lock]):
        top, count = directory.top, len(directory)
        searched = table.storage.map_arrays(lambda array: array[1:top])
        plain = named | {"table": searched, "queries": queries}
        plain |= {name: _places(directory.index, name, each) for name, each in bags.items()}
        if named.get("allowed") is not None:
            plain["allowed"] = allowed = np.zeros(top - 1, bool)
            flags = as_flags(named["allowed"], searched.map_arrays(lambda array: array[:count]))
            allowed[directory.written[1:top] > 0] = flags
        elif directory.free_count and "candidates" not in bags:
            plain["allowed"] = directory.written[1:top] > 0
        scores, places = run(plain)
        return scores, np.where(places < 0, NO_ID, directory.keys[places + 1])


def _places(index: Index, name: str, bags: Jagged) -> Jagged:
    """Without the unknown ids."""
    rows = index.find(bags.values)
    only: dict[str, Any] = {name: Jagged(rows, bags.offsets)}
    if fault := Filters(None, **only).fault(2**62):
        raise fault
    return Jagged(rows[rows > 0] - 1, offsets_of(rows > 0)[bags.offsets])
