"""The fronts of look-ups and their gradients. Unknown ids get row 0, which is zeros."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..arrays.bag_forms import WEIGHTS
from ..arrays.convert import as_choice, as_flag, was_unsigned
from ..arrays.holders import HOST, Array
from ..ops.bags.faults import check_offsets
from ..ops.bags.features import as_feature_bags
from ..ops.bags.forms import BOUNDS, as_bags
from ..runtime.fronts import Named
from ..runtime.patches import reading
from ..tables.group import as_group
from .group import KeyedGroup
from .index import Int64s, as_key
from .table import KeyedTable

Run = Callable[[Named], Any]
SKIPPED = -1


def on_one_table(named: Named, run: Run) -> Any:
    table: KeyedTable = named["weight"]
    is_closed = as_flag(named.get("include_last_offset", False), "include_last_offset")
    given = named["indices"], named.get("offsets"), named.get("lengths"), named.get(WEIGHTS)
    ids, offsets, count, weights = as_bags(*given, is_closed, HOST)
    as_choice(named.get("bounds", "raise"), "bounds", BOUNDS)
    padding = named.get("padding_idx")
    plain = named | {"offsets": offsets, "include_last_offset": len(offsets) > count}
    plain |= {"lengths": None, "padding_idx": None, "bounds": "raise"}
    with reading([table.directory.lock]):
        rows = table.directory.index.find(ids)
        if padding is not None:
            rows[ids == as_key(padding, "padding_idx")] = SKIPPED
            plain["bounds"] = "skip"
        if weights is not None:
            plain[WEIGHTS] = _finite_where_unknown(weights, rows)
        return run(plain | {"weight": table.storage, "indices": rows})


def embedding_bag_backward(named: Named, run: Run) -> tuple[Array, Array]:
    """Sorted ids in place of rows. Unknown ones have no gradient."""
    directory = named["weight"].directory
    with reading([directory.lock]):
        rows, sums = on_one_table(named, run)
        known = np.flatnonzero(rows)
        ids = directory.keys[rows[known]]
    order = np.argsort(ids)
    return ids[order], sums[known[order]]


def per_sample_weights_backward(named: Named, run: Run) -> Array:
    """It takes no weights, though some forms of bags bring them."""
    return on_one_table(named, lambda plain: run({n: plain[n] for n in plain if n != WEIGHTS}))


class FeatureBags:
    """A group's bags. `rows` starts as a copy of `ids`, and each keyed table's `parts` are due."""

    def __init__(self, group: KeyedGroup, named: Named) -> None:
        # All that reading bags asks of a group.
        outline: Any = SimpleNamespace(
            format=group.plain_format,
            feature_names=group.feature_names,
            feature_table_map=group.feature_table_map,
            id_limit=group.id_limit,
        )
        given = map(named.get, ("indices", "offsets", "lengths", WEIGHTS, "bounds"))
        ids, self.offsets, batch, self.weights = as_feature_bags(outline, *given)
        self._is_unsigned = ids.dtype.kind == "u"
        self.ids = ids.view(np.int64) if self._is_unsigned else ids
        self.rows: Int64s = ids.astype(np.uint64 if was_unsigned(ids) else np.int64).view(np.int64)
        features = group.feature_table_map
        edges = self.offsets[::batch].tolist() if batch else [0] * (len(features) + 1)
        if edges[0] or edges[-1] != len(ids) or edges != sorted(edges):
            check_offsets(self.offsets, len(self.offsets) - 1, len(ids))
        self.parts: dict[int, list[slice]] = {t: [] for t in group.keyed()}
        for t, (start, stop) in zip(features, itertools.pairwise(edges), strict=True):
            self.parts.get(t, []).append(slice(start, stop))

    def restated(self, named: Named, group: KeyedGroup) -> Named:
        rows = self.rows.view(np.uint64) if self._is_unsigned else self.rows
        plain = named | {"group": group.plain(), "indices": rows, "offsets": self.offsets}
        if (weights := self.weights) is not None:
            is_known = np.ones(len(rows), bool)
            for part in itertools.chain(*self.parts.values()):
                is_known[part] = rows[part]
            plain[WEIGHTS] = _finite_where_unknown(weights, is_known)
        return plain | {"lengths": None}


def on_a_group(named: Named, run: Run) -> Any:
    group: Any = as_group(named["group"])
    bags = FeatureBags(group, named)
    with reading(group.locks()):
        for t, parts in bags.parts.items():
            for part in parts:
                group.tables[t].directory.index.find(bags.ids[part], bags.rows[part])
        return run(bags.restated(named, group))


def _finite_where_unknown(weights: Array, is_known: Array) -> Array:
    """Zeros times an infinite weight would be NaN."""
    return weights if np.isfinite(weights).all() else np.where(is_known, weights, 0)
