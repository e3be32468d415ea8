"""Deciding which rank holds which rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..tables.table import Table


class Shard(NamedTuple):
    """Rows [start, stop) of a table, and the rank that holds them."""

    table: int
    rank: int
    start: int
    stop: int


def place(tables: Mapping[int, Table], ranks: int, max_table_bytes: int | None) -> list[Shard]:
    """Cut each table above the limit into one block to a rank. Deal the rest out, largest first.

    The default limit is one rank's even share of all the bytes.
    """
    if max_table_bytes is None:
        max_table_bytes = -(-sum(table.nbytes for table in tables.values()) // ranks)
    loads = [0] * ranks
    shards = []
    for position, table in sorted(tables.items(), key=lambda item: -item[1].nbytes):
        if table.nbytes > max_table_bytes:
            block = -(-table.rows // ranks)
            for rank, start in enumerate(range(0, table.rows, block)):
                shards.append(Shard(position, rank, start, min(start + block, table.rows)))
                loads[rank] += table.nbytes * (shards[-1].stop - start) // table.rows
        else:
            rank = loads.index(min(loads))
            shards.append(Shard(position, rank, 0, table.rows))
            loads[rank] += table.nbytes
    return sorted(shards)
