"""Which rows a search may return: `allowed`, `exclude` and `candidates`."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays.bag_forms import Target, as_ids, bags_in, converted, rows_as_bags
from ...arrays.convert import entry
from ...arrays.holders import HOST, Array
from ...arrays.jagged import Jagged, place_of
from ...arrays.reading import as_array
from ...tables.table import Table

ROWS = Target(HOST, np.float32, wraps=False)


class Filters(NamedTuple):
    allowed: Array
    exclude: Jagged | None = None
    candidates: Jagged | None = None

    def admits(self, query: int, rows: Array) -> NDArray[np.bool_]:
        admitted = np.ones(len(rows), bool) if self.allowed is None else self.allowed[rows]
        if self.exclude is not None:
            admitted &= ~np.isin(rows, self.exclude.part(query, query + 1).values)
        if self.candidates is not None:
            admitted &= np.isin(rows, self.candidates.part(query, query + 1).values)
        return admitted

    def fault(self, table_rows: int) -> Exception | None:
        for name, bags in (("exclude", self.exclude), ("candidates", self.candidates)):
            if bags is None:
                continue
            rows, offsets, _ = bags
            if offsets[0] or offsets[-1] != len(rows) or (offsets[1:] < offsets[:-1]).any():
                return ValueError(f"the offsets of {name} must rise from 0 to {len(rows)}")
            for position in np.flatnonzero((rows < 0) | (rows >= table_rows)):
                row = entry(rows, int(position))
                return IndexError(
                    f"{name} has {row} at {place_of(position, offsets)},"
                    f" outside the range [0, {table_rows})"
                    + "; if it marks an empty place, leave it out of the bag"
                    * (row == -1)
                )
        return None


def as_flags(allowed: Any, table: Table) -> Array:
    flags = as_array(allowed, "allowed", table.device)
    if flags.dtype != np.bool_ and flags.size:
        raise TypeError(f"allowed must hold one boolean for each row, not {flags.dtype}")
    if flags.shape != (table.rows,):
        raise ValueError(f"allowed has shape {flags.shape}, but the table has {table.rows} rows")
    return flags if flags.dtype == np.bool_ else np.empty(0, np.bool_)


def as_row_bags(value: Any, name: str, queries: Array) -> Jagged:
    """A bag for each query. A 1-D query's may be plain rows. Any weights are ignored."""
    count, is_single = (len(queries), False) if queries.ndim == 2 else (1, True)
    value = list(value) if isinstance(value, Set) else value
    bags = bags_in(value, name)
    if bags is None or (is_single and not bags.bag_count):
        rows = as_ids(value, name, ROWS)
        if rows.ndim != 2 and not (rows.ndim == 1 and is_single):
            raise ValueError(
                f"{name} has shape {rows.shape}, but it needs a bag for each of the {count}"
                " queries, such as a list of lists or a 2-D array"
            )
        bags = rows_as_bags(rows if rows.ndim == 2 else rows[None])
    if bags.bag_count != count:
        raise ValueError(f"{name} has {bags.bag_count} bags, but there are {count} queries")
    return converted(Jagged(bags.values, bags.offsets), name, "", ROWS)
