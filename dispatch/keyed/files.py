"""The keyed tables in a file, for the commands."""

from __future__ import annotations

from ..tables.saved import Saved
from ..tables.table import Table
from .group import KeyedGroup
from .table import KeyedTable, keyed_table_in


def members_in(saved: Saved) -> dict[str, KeyedTable | Table]:
    """By their prefixes. There are none unless the file is a keyed table or a group with one."""
    if saved.kind == "keyed group":
        return {f"{t}.": table for t, table in enumerate(KeyedGroup.read(saved, True).tables)}
    return {"": keyed_table_in(saved, True)} if saved.kind == "keyed table" else {}
