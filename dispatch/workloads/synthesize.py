"""Random arguments that fit a schema."""

import inspect
import math
import mmap
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import optim
from ..arrays.holders import HOST, Array, device_of
from ..arrays.jagged import Jagged
from ..arrays.reading import bfloat16
from ..arrays.transfers import download
from ..runtime.devices import to_device
from ..runtime.operands import Role
from ..runtime.spec import Arguments, OpSpec
from ..tables.group import TableGroup, as_group
from ..tables.packed import pack
from ..tables.panels import SCALED
from ..tables.storage import allocate
from .call_schema import COUNTS, OFFSETS, PERMUTATION, SLOTS, Schema
from .samples import random_table

# Drawing every value of a large array would take longer than its race. Primes hide the repeats.
DRAWN_VALUES, DRAWN_ROWS = 262_147, 1021


def synthesize(spec: OpSpec, schema: Schema) -> Arguments:
    rng = np.random.default_rng(0)
    try:
        args = [_value(each, rng) for each in schema["args"]]
        kwargs = {name: _value(each, rng) for name, each in schema["kwargs"].items()}
    except (AttributeError, KeyError) as error:
        raise ValueError(f"the description of its arguments is damaged ({error})") from None
    call, roles = inspect.signature(spec.prepare).bind(*args, **kwargs), spec.roles
    name_of = {roles.get(name): name for name in call.arguments}
    tables, ids = (call.arguments.get(name_of.get(role, "")) for role in (Role.TABLE, Role.IDS))
    if isinstance(ids, Jagged) and _is_group(tables):
        fitted = _fitted(ids.values, as_group(tables))
        call.arguments[name_of[Role.IDS]] = ids._replace(values=fitted)
    elif getattr(ids, "ndim", 0) == 1 and _is_group(tables):
        call.arguments[name_of[Role.IDS]] = _fitted(ids, as_group(tables))
    return Arguments(*call.args, **call.kwargs)


def like(model: Array, array: Array) -> Array:
    """A host array, moved to where `model` is."""
    return to_device(array, device_of(model))


def check_room(size: int, what: str = "an argument") -> None:
    """Memory is promised before it is there, so too much would end in a kill, not an error."""
    pages = os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    if size > pages * mmap.PAGESIZE // 2:
        raise MemoryError(f"{what} of {size:,} bytes would take over half of the memory")


def _is_group(value: Any) -> bool:
    is_list = isinstance(value, list) and bool(value) and hasattr(value[0], "dtype")
    return is_list or isinstance(value, TableGroup)


def _value(schema: Any, rng: np.random.Generator) -> Any:
    if not isinstance(schema, dict):
        return schema
    if schema["type"] not in _MAKERS:
        raise ValueError(f"a {schema['name']} cannot be made up; pass one to dispatch.tune")
    value = _MAKERS[schema["type"]](schema, rng)
    return value if schema.get("device", HOST) == HOST else to_device(value, schema["device"])


def _array(schema: Schema, rng: np.random.Generator) -> NDArray[Any]:
    dtype = bfloat16() if schema["dtype"] == "bfloat16" else np.dtype(schema["dtype"])
    shape = tuple(schema["shape"])
    size = math.prod(shape)
    check_room(size * dtype.itemsize)
    drawn = min(size, DRAWN_VALUES)
    values: NDArray[Any]
    if "values" in schema:
        values = _integers(schema["values"], size, rng)
    elif dtype.kind == "b":
        values = rng.random(drawn) < schema.get("true", 0.5)
    elif dtype == np.uint8:
        # These may be packed rows. Such bytes are an ordinary number in any float type.
        values = rng.integers(0x30, 0x40, drawn)
    elif dtype.kind in "iu":
        values = rng.integers(-128, 128, drawn)
    else:
        # A vector may hold scales, which must be positive.
        values = rng.uniform(0.25, 1, drawn) if len(shape) < 2 else rng.standard_normal(drawn)
    return _in_order(np.resize(values.astype(dtype), shape), schema.get("order", "row-major"))


def _integers(schema: Schema, size: int, rng: np.random.Generator) -> Any:
    if schema["kind"] == SLOTS:  # Random ones would all be in use, and a search would visit each.
        return np.zeros(size, np.int64)
    if schema["kind"] == PERMUTATION:
        return rng.permutation(size)
    if schema["kind"] == OFFSETS:
        return np.arange(size) * schema["last"] // max(1, size - 1)
    if schema["kind"] == COUNTS:
        return np.diff(np.arange(size + 1) * schema["total"] // size)
    dtype = np.uint64 if schema["high"] >= 2**63 else np.int64
    return rng.integers(schema["low"], schema["high"], size, dtype, endpoint=True)


def _fitted(ids: Any, group: TableGroup) -> Any:
    """Ids within each feature's table. Made-up bags are even, so features have equal shares."""
    values = download(ids)
    features = group.feature_table_map
    shares = np.diff(np.arange(len(features) + 1) * len(values) // len(features))
    limits = np.repeat([max(1, group.id_limit(table)) for table in features], shares)
    return like(ids, np.where(values < 0, values, values % limits).astype(values.dtype))


def _in_order(array: NDArray[Any], order: str) -> NDArray[Any]:
    if order == "row-major":
        return array
    if order == "column-major":
        return np.ascontiguousarray(array.mT).mT
    wide = np.empty((*array.shape[:-1], 2 * array.shape[-1]), array.dtype)
    view = wide[..., : array.shape[-1]] if order == "padded" else wide[..., ::2]
    view[...] = array
    return view


def _table(schema: Schema, rng: np.random.Generator) -> Any:
    rows, dim = schema["shape"]

    def repeated(array: NDArray[Any]) -> NDArray[Any]:
        width: int = schema.get("row_bytes") or array.shape[1]
        check_room(rows * width * array.itemsize)
        whole = allocate((rows, width), array.dtype)
        for start in range(0, rows, DRAWN_ROWS):
            whole[start : start + DRAWN_ROWS, : array.shape[1]] = array[: rows - start, :width]
        return _in_order(whole, schema.get("order", "row-major"))

    if schema["dtype"] == "float64":
        return repeated(rng.standard_normal((DRAWN_ROWS, dim)))
    drawn = random_table(rng, DRAWN_ROWS, dim, schema["dtype"], schema["layout"])
    table = drawn.map_arrays(repeated)
    table.format.row.check(dim, "the table", *table.arrays())
    return table


def _packed(schema: Schema, rng: np.random.Generator) -> Any:
    if schema["dtype"] not in ("bfloat16", SCALED.name):
        return pack(_array(schema, rng))
    return pack(_array({**schema, "dtype": "float32"}, rng), schema["dtype"].split()[-1])


def _group(schema: Schema, rng: np.random.Generator) -> Any:
    tables = [_value({**table, "device": HOST}, rng) for table in schema["tables"]]
    pruned = schema.get("pruned", [0] * len(tables))
    remappings = [
        ids and np.where(rng.random(ids) < share, -1, rng.integers(-1, table["shape"][0], ids))
        for ids, share, table in zip(schema["remapped_ids"], pruned, schema["tables"], strict=True)
    ]
    return to_device(
        TableGroup(tables, schema["features"], remappings), schema["tables"][0]["device"]
    )


def _list(schema: Schema, rng: np.random.Generator) -> Any:
    entries = _array(schema["entries"], rng)
    if schema["rows"] is None:
        return entries.tolist()
    return [row.tolist() for row in np.array_split(entries, schema["rows"])]


def _bags(schema: Schema, rng: np.random.Generator) -> Jagged:
    values, count = _value(schema["values"], rng), schema["count"]
    check_room(8 * count)
    offsets = _integers({"kind": OFFSETS, "last": len(values)}, count + 1, rng)
    return Jagged(values, offsets, _value(schema["weights"], rng))


def _optimizer(schema: Schema, rng: np.random.Generator) -> Any:
    rules = (optim.SGD, optim.Adagrad, optim.RowwiseAdagrad, optim.Adam)
    return {rule.__name__: rule for rule in rules}[schema["rule"]](**schema["settings"])


_MAKERS: dict[str, Any] = {
    "array": _array,
    "bags": _bags,
    "group": _group,
    "items": lambda schema, rng: [_value(item, rng) for item in schema["items"]],
    "list": _list,
    "optimizer": _optimizer,
    "packed": _packed,
    "table": _table,
}
