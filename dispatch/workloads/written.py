"""Calls as people write them: `int4[1000, 64] fused, int64[900], int64[45], mode=mean`."""

import inspect
import math
import re
from typing import Any

import numpy as np

from ..runtime.errors import suggestion
from ..runtime.operands import Role
from ..runtime.spec import OpSpec
from ..tables.formats import QUANTIZED_BITS, ROW_FORMATS
from .call_schema import COUNTS, IDS, OFFSETS, PERMUTATION, Schema

TABLE_LAYOUTS = {row.layout for row in ROW_FORMATS.values() if row.params}
ORDERS = ("row-major", "column-major", "strided")
INDEX_TYPES = ("int16", "int32", "int64", "uint32", "uint64")
WORDS = {"true": True, "false": False, "none": None}
_AROUND = ' \xa0"'
_ARRAY = re.compile(r"(\w+)\s*\[([\d\s,;_]*)\]\s*([\w-]*)")


def lists_an_array(line: str) -> bool:
    return bool(re.search(r"[A-Za-z]\d+\s*\[", line))


def written_call(line: str, spec: OpSpec) -> Schema:
    items = [item.rpartition("=") for item in re.split(r"[,;\t](?![^\[]*\])", line)]
    values = [(name.strip(_AROUND), _written_value(text.strip(_AROUND))) for name, _, text in items]
    args = [value for name, value in values if not name]
    kwargs = {name: value for name, value in values if name}
    given, roles = inspect.signature(spec.prepare).bind(*args, **kwargs), spec.roles
    _fit_integers([(roles.get(n), x) for n, x in given.arguments.items() if isinstance(x, dict)])
    return {"args": args, "kwargs": kwargs}


def _fit_integers(arrays: list[tuple[Role | None, Schema]]) -> None:
    """Offsets and lengths cover the ids, or else the data. Other integers index the first array."""

    def length_of(*wanted: Role) -> int:
        found = [array for role in wanted for has, array in arrays if has is role]
        return int(((found or [arrays[0][1]])[0]["shape"] or [1])[0])

    for role, array in arrays:
        size, covered = math.prod(array["shape"]), length_of(Role.IDS, Role.VALUES)
        last = max(0, length_of(Role.TABLE) - 1)
        rows = {"kind": IDS, "low": min(1, last), "high": last}  # They may be sizes, so not 0.
        ways: dict[Role | None, Schema] = {
            Role.OFFSETS: {"kind": OFFSETS, "last": covered if size > 1 else 0},
            Role.LENGTHS: {"kind": COUNTS, "total": covered},
            Role.PERMUTATION: {"kind": PERMUTATION},
        }
        if size and array["dtype"] in INDEX_TYPES:
            array["values"] = ways.get(role, rows)


def _written_value(text: str) -> Any:
    if found := _ARRAY.fullmatch(text.lower()):
        dtype, extents, layout = found.groups()
        shape = [int(extent) for extent in re.split("[,;\t]", extents) if extent.strip()]
        if layout in TABLE_LAYOUTS or QUANTIZED_BITS.get(dtype, 8) < 8:
            if (dtype, layout or "fused") not in ROW_FORMATS or len(shape) != 2:
                raise ValueError(f"{text} is not a quantized table, such as int4[1000, 64] fused")
            return {"type": "table", "dtype": dtype, "layout": layout or "fused", "shape": shape}
        if dtype != "bfloat16":
            np.dtype(dtype)  # A TypeError now can still name the line.
        if layout not in ("", "packed", *ORDERS):
            hint = suggestion(layout, ["packed", *ORDERS, *TABLE_LAYOUTS])
            raise ValueError(f"there is no layout {layout!r}; {hint}")
        kind = "packed" if layout == "packed" else "array"
        order = layout if layout in ORDERS else "row-major"
        return {"type": kind, "dtype": dtype, "shape": shape, "order": order}
    if re.fullmatch(r"'?[A-Za-z]\w*'?", text):
        return WORDS.get(text.lower(), text.strip("'"))
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is no array like float32[8, 64], number or word") from None
