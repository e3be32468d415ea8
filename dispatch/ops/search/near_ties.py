"""Whether a result of `top_k` is right. Rows whose scores nearly tie may trade places."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays.holders import Array
from ...tables.table import Table
from .filters import Filters
from .scores import SIGNS, Reals, bounds_of, precision_of, scores_of


class Judge(NamedTuple):
    """Called with a result, it gives its first fault or None. `best` is the true result."""

    metric: str
    table: Table
    queries: Array
    filters: Filters
    best: tuple[NDArray[np.float32], NDArray[np.int64]]

    @np.errstate(all="ignore")
    def __call__(self, result: Any) -> str | None:
        forms = [(np.dtype(array.dtype.name), array.shape) for array in self.best]
        arrays = result if isinstance(result, tuple) else ()
        if [(getattr(array, "dtype", None), np.shape(array)) for array in arrays] != forms:
            return f"is not a tuple of float32 scores and int64 rows of shape {forms[0][1]}"
        parts = map(np.atleast_2d, (self.queries.astype(np.float64), *result, self.best[1]))
        for number, (query, scores, rows, best) in enumerate(zip(*parts, strict=True)):
            if fault := self._fault(number, query, scores, rows, best[best >= 0]):
                return f"{fault}, for query {number}"
        return None

    def _fault(
        self, number: int, query: Reals, scores: Array, rows: Array, best: Array
    ) -> str | None:
        sign, count = SIGNS[self.metric], len(best)
        if (rows[count:] != -1).any() or (sign * scores[count:] != -np.inf).any():
            return f"does not have row -1 and the worst infinity from place {count} on"
        scores, rows = scores[:count], rows[:count]
        if ((rows < 0) | (rows >= self.table.rows)).any() or len(np.unique(rows)) < count:
            return f"does not start with {count} different rows of the table"
        if not (admitted := self.filters.admits(number, rows)).all():
            return f"has row {rows[~admitted][0]}, which is not allowed"
        true, bounds = self._true(query, rows)
        if (
            wrong := (scores != true.astype(np.float32)) & ~(np.abs(scores - true) <= bounds)
        ).any():
            at = wrong.argmax()
            return f"scores row {rows[at]} as {scores[at]}, not {true[at]} within {bounds[at]:.3g}"
        # Scores that are equal as float32 may have differed when they were ranked.
        ties = rows if precision_of(self.table) is np.float32 else np.arange(count)
        if (np.lexsort((ties, -sign * scores)) != np.arange(count)).any():
            return "is not best first, with equal scores in the order of their rows"
        if len(left_out := np.setdiff1d(best, rows)):
            theirs, their_bounds = self._true(query, left_out)
            at_least, at_most = sign * theirs - their_bounds, sign * true + bounds
            if at_least.max() > at_most.min():
                return (
                    f"leaves out row {left_out[at_least.argmax()]},"
                    f" which beats its row {rows[at_most.argmin()]}"
                )
        return None

    def _true(self, query: Reals, rows: Array) -> tuple[Reals, Reals]:
        scores = scores_of(self.metric, query[None], self.table, rows)[0]
        return scores.astype(np.float64), bounds_of(self.metric, query, self.table, rows)
