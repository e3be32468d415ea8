"""A table's type and layout as options, so that a kernel gets only rows that it can read."""

from collections.abc import Callable

from ..runtime.options import FLAG, Option
from ..runtime.signature import Signature
from ..tables.formats import ROW_FORMATS
from ..tables.rows import RowFormat


def row_options(decodes: Callable[[RowFormat], bool]) -> tuple[str, ...]:
    """What a kernel declares to get the tables of every format for which `decodes` is true."""
    rows = list(filter(decodes, ROW_FORMATS.values()))
    options = [
        *(f"dtype={row.dtype}" for row in rows if row.dtype != TABLE_OPTIONS["dtype"].plain),
        *(f"layout={row.layout}" for row in rows if row.layout != TABLE_OPTIONS["layout"].plain),
        *(f"rows={row.name}" for row in rows if row.has_own_option),
    ]
    return tuple(dict.fromkeys(options))


def _own_options(signature: Signature) -> set[str]:
    tables = signature.facts.get("tables") or [(signature["dtype"], signature["layout"])]
    rows = (ROW_FORMATS[table[:2]] for table in tables)
    return {row.name for row in rows if row.has_own_option}


TABLE_OPTIONS = {
    "dtype": Option("float32"),
    "layout": Option("plain"),
    "direct": Option(
        True,
        meaning="the rows are not contiguous in native byte order; Table.from_array copies them",
    ),
    "rows": Option(None, values=_own_options),
}
GROUP_OPTIONS = {
    "dtype": TABLE_OPTIONS["dtype"]._replace(values=lambda s: {t for t, _, _ in s["tables"]}),
    "layout": TABLE_OPTIONS["layout"]._replace(values=lambda s: {t for _, t, _ in s["tables"]}),
    "direct": TABLE_OPTIONS["direct"],
    "rows": TABLE_OPTIONS["rows"],
    "remapped": FLAG,
}
