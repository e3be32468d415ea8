"""A call as JSON data: enough to make up a similar one, without the values in its arrays."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.device_api import DeviceArray
from ..arrays.holders import Array, device_of
from ..arrays.jagged import Jagged
from ..arrays.reading import as_array, is_foreign_array
from ..arrays.transfers import download
from ..optim import Optimizer
from ..runtime.operands import Role
from ..runtime.options import is_option
from ..runtime.spec import CALL_PARAMETERS, Arguments, OpSpec
from ..tables.group import TableGroup
from ..tables.packed import PackedMatrix
from ..tables.table import Table

Schema = dict[str, Any]
# How to draw an array of integers. Profiles hold these words.
OFFSETS, COUNTS, PERMUTATION, IDS, SLOTS = "offsets", "counts", "permutation", "ids", "slots"
_JSON_TYPES = (type(None), int, float, str, list, tuple, np.generic)


def memory_order(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> str:
    """A batch of column-major matrices counts as column-major."""
    axes = list(zip(shape, strides, strict=True))
    if 0 in shape or _is_dense(axes[::-1], itemsize):
        return "row-major"
    if _is_dense(axes, itemsize) or _is_dense([*axes[-2:], *axes[-3::-1]], itemsize):
        return "column-major"
    return "strided"


def call_schema(
    spec: OpSpec, prepare: Callable[..., Any], call: Arguments, facts: Mapping[str, Any]
) -> Schema:
    """A plan's options are the defaults of its `prepare`, and are written out.

    An option that JSON cannot hold, such as modes by name, is written as the call's fact.
    """
    bound = inspect.signature(prepare, follow_wrapped=False).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    for name in bound.arguments.keys() & spec.options.keys() & facts.keys():
        if is_option(value := bound.arguments[name]) and not isinstance(value, _JSON_TYPES):
            bound.arguments[name] = facts[name]
    args = list(map(_readable, bound.args))
    kwargs = {n: _readable(value) for n, value in bound.kwargs.items() if n not in CALL_PARAMETERS}

    def described(name: str, value: Any) -> Any:
        return _schema(value, spec.roles.get(name))

    names = itertools.chain(bound.arguments, itertools.repeat(""))
    return {
        "args": list(map(described, names, args)),
        "kwargs": {name: described(name, value) for name, value in kwargs.items()},
    }


def _is_dense(fastest_first: list[tuple[int, int]], step: int) -> bool:
    for length, stride in fastest_first:
        if length > 1 and stride != step:
            return False
        step *= length
    return True


def _readable(value: Any) -> Any:
    return as_array(value, "an argument") if is_foreign_array(value) else value


def _schema(value: Any, role: Role | None) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | DeviceArray):
        return _of_array(value, role)
    if isinstance(value, list | tuple) and is_option(value):
        return {"type": "items", "items": list(value)}
    if isinstance(value, Jagged):
        values, weights = _of_array(value.values, role), _schema(value.weights, role)
        return {"type": "bags", "count": value.bag_count, "values": values, "weights": weights}
    if isinstance(value, list | tuple | range):
        return _of_list(list(map(_readable, value)), role)
    if isinstance(value, Table):
        form = {"dtype": value.dtype, "layout": value.layout, "order": _order(value.data)}
        if value.layout == "tbe":  # Its padding counts in the table's size class.
            form["row_bytes"] = value.data.shape[1]
        return {"type": "table", **form, "shape": [value.rows, value.dim], "device": value.device}
    if isinstance(value, TableGroup):
        pruned = [0 if ids is None else _share(download(ids) < 0) for ids in value.index_remapping]
        return {
            "type": "group",
            "tables": [_schema(table, role) for table in value.tables],
            "features": list(value.feature_table_map),
            "remapped_ids": [None if ids is None else len(ids) for ids in value.index_remapping],
        } | ({"pruned": pruned} if any(pruned) else {})
    if isinstance(value, PackedMatrix):
        form = {"dtype": value.type_name, "device": value.device}
        return {"type": "packed", **form, "shape": list(value.shape)}
    if isinstance(value, Optimizer):
        settings = {n: list(v) if type(v) is tuple else v for n, v in value.settings().items()}
        return {"type": "optimizer", "rule": type(value).__name__, "settings": settings}
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    return {"type": "unknown", "name": type(value).__name__}


def _of_list(items: list[Any], role: Role | None) -> Schema:
    if any(isinstance(item, Table) or np.ndim(item) > 1 for item in items[:1]):
        return {"type": "items", "items": [_schema(item, role) for item in items]}
    is_nested = bool(items) and np.ndim(items[0]) == 1
    flat = [entry for item in items for entry in item] if is_nested else items
    rows = len(items) if is_nested else None
    return {"type": "list", "rows": rows, "entries": _of_array(as_array(flat, "a list"), role)}


def _of_array(array: Array, role: Role | None) -> Schema:
    schema = {
        "type": "array",
        "dtype": array.dtype.name if array.dtype.name == "bfloat16" else array.dtype.str,
        "shape": list(array.shape),
        "order": _order(array),
        "device": device_of(array),
    }
    # Bytes in several dimensions are quantized data, which would be slow to scan for nothing.
    if array.dtype.kind in "iu" and array.size and (array.itemsize > 1 or array.ndim == 1):
        schema["values"] = _of_integers(download(array), role)
    elif array.dtype.kind == "b":
        schema["true"] = _share(download(array))
    return schema


def _order(array: Array) -> str:
    if not isinstance(array, np.ndarray):
        return "row-major"
    order = memory_order(array.shape, array.strides, array.itemsize)
    return "padded" if order == "strided" and array.strides[-1] == array.itemsize else order


def _of_integers(values: NDArray[Any], role: Role | None) -> Schema:
    flat = values.reshape(-1)
    if role is Role.SLOTS:
        return {"kind": SLOTS}
    if role is Role.OFFSETS:
        return {"kind": OFFSETS, "last": int(flat[-1])}
    if role is Role.LENGTHS:
        return {"kind": COUNTS, "total": int(flat.sum())}
    # Some ops let positions repeat.
    if role is Role.PERMUTATION and np.array_equal(np.sort(flat), np.arange(len(flat))):
        return {"kind": PERMUTATION}
    return {"kind": IDS, "low": _rounded(int(flat.min())), "high": _rounded(int(flat.max()))}


def _share(flags: NDArray[np.bool_]) -> float:
    """Rows that a call leaves out cost it nothing, so their share decides what is fastest."""
    return float(f"{np.count_nonzero(flags) / max(1, flags.size):.2g}")


def _rounded(value: int) -> int:
    """Down to five significant bits, so that a profile gives no id away."""
    dropped = max(0, value.bit_length() - 5)
    return value >> dropped << dropped
