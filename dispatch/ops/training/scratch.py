"""An update on copies of just the rows that it touches, for the tuner to race."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...arrays.holders import Array, map_arrays
from ...arrays.transfers import download
from ...runtime.devices import to_device
from ...runtime.signature import Signature
from ...runtime.spec import Operands
from ...tables.group import TableGroup
from ...tables.group_arguments import PRUNED
from ...tables.storage import own_copy
from ..bags.faults import outside
from ..bags.features import checked_features, remapped, wrapped_features


def scratch(signature: Signature, call: Any) -> Operands:
    index_type, call = call.indices.dtype, wrapped_features(signature, call)
    group, step, indices = call.group, call.step, download(call.indices).copy()
    is_lazy = signature["lazy"]  # Otherwise every row is touched.
    on_host = group.map_arrays(download)
    bags = {"indices": indices, "offsets": download(call.offsets), "weights": None}
    features = checked_features(call._replace(group=on_host, skip=True, **bags))
    tables, remappings, state = [], [], []
    by_table: list[list[Array]] = [[] for _ in group.tables]
    for feature in features:
        by_table[feature.table].append(feature.bags.indices)
    for position, (table, own) in enumerate(zip(on_host.tables, by_table, strict=True)):
        limit = group.id_limit(position)
        kept = [part[~outside(part, limit)] for part in own]
        ids = np.unique(np.concatenate([indices[:0], *kept])) if is_lazy else np.arange(limit)
        for part in own:
            part[:] = np.where(outside(part, limit), -1, np.searchsorted(ids, part))
        targets = remapped(on_host, position, ids)
        rows = np.unique(targets[targets != PRUNED]) if is_lazy else np.arange(table.rows)
        renumbered = np.where(targets == PRUNED, PRUNED, np.searchsorted(rows, targets))
        remappings.append(None if group.index_remapping[position] is None else renumbered)

        def used(array: Array, rows: Array = rows) -> Array:
            return own_copy(download(array)[rows])

        tables.append(table.map_arrays(used))
        state.append(map_arrays(step.state[position], used))
    compact = TableGroup(tables, group.feature_table_map, remappings)
    compact, moments = to_device((compact, tuple(state)), group.device)
    indices = indices.astype(index_type)
    return tuple(call._replace(group=compact, indices=indices, step=step.detached(moments)))
