"""An argument's form: its type, shape and layout, without its values.

Taking a form is on the recorded path, so it is a bare tuple. Words for it wait for the report.
"""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.convert import spelled_type, type_name
from ..arrays.device_api import DeviceArray
from ..arrays.holders import ArrayHolder
from ..arrays.jagged import Jagged
from ..arrays.reading import as_array, is_foreign_array
from ..runtime.fingerprints import plain_text
from ..runtime.options import is_option
from ..tables.group import TableGroup
from ..tables.table import Table
from ..workloads.call_schema import memory_order

# (dtype, shape, strides) for an array, (shape, layout) in words for other data, or (option,).
Form = tuple[Any, ...]
A_FLOAT: Form = ("a float",)
MAX_KNOWN_TYPES = 256
MAX_KNOWN_TABLES = 4096

takers: dict[type, Callable[[Any], Form]] = {}
# A table's summary takes a microsecond, and a group's takes one for each table.
_table_forms: dict[tuple[Any, ...], Form] = {}
_group_forms: weakref.WeakKeyDictionary[TableGroup, Form] = weakref.WeakKeyDictionary()


def form_of(value: Any) -> Form:
    taker = takers.get(type(value))
    if taker is None:
        if len(takers) >= MAX_KNOWN_TYPES:
            takers.clear()
        taker = takers[type(value)] = _taker(value)
    return taker(value)


def is_data(form: Form) -> bool:
    return len(form) > 1


def in_words(form: Form) -> tuple[str, str]:
    """The shape and the layout of data."""
    if len(form) == 2:
        return form
    dtype, shape, strides = form
    if not isinstance(dtype, np.dtype):
        return f"{spelled_type(dtype)}{list(shape)}", memory_order(shape, strides, 1)
    layout = "row-major" if strides is None else memory_order(shape, strides, dtype.itemsize)
    return f"{dtype.name}{list(shape)}", layout if dtype.isnative else f"{layout} byte-swapped"


def _taker(value: Any) -> Callable[[Any], Form]:
    torch = sys.modules.get("torch")
    if isinstance(value, Table):
        return _of_table
    if isinstance(value, TableGroup):
        return _of_group
    if isinstance(value, ArrayHolder):
        return type(value).summary
    if isinstance(value, np.ndarray):
        return _of_host_array
    if isinstance(value, DeviceArray):
        return lambda array: (array.dtype, array.shape, None)
    if isinstance(value, Jagged):
        return _of_bags
    if isinstance(value, list | tuple):
        return _of_list
    if torch is not None and isinstance(value, torch.Tensor):
        return lambda tensor: (tensor.dtype, tensor.shape, tensor.stride())
    if is_foreign_array(value):
        return lambda array: form_of(as_array(array, "an argument"))
    if isinstance(value, float | np.floating):
        return lambda number: A_FLOAT
    if value is None or isinstance(value, int | str | np.generic | np.dtype | type):
        return lambda option: (option,)
    if isinstance(value, range):
        return lambda numbers: (f"list[{len(numbers)}]", "list")
    return lambda other: (plain_text(type(other) if hasattr(other, "__len__") else other),)


def _of_table(table: Table) -> Form:
    data = table.data
    key = (table.format, data.shape, getattr(data, "strides", None))
    form = _table_forms.get(key)
    if form is None:
        if len(_table_forms) >= MAX_KNOWN_TABLES:
            _table_forms.clear()
        form = _table_forms[key] = table.summary()
    return form


def _of_group(group: TableGroup) -> Form:
    return _group_forms.get(group) or _group_forms.setdefault(group, group.summary())


def _of_host_array(array: Any) -> Form:
    return array.dtype, array.shape, array.strides


def _of_bags(bags: Jagged) -> Form:
    return f"{type_name(bags.values.dtype)}[{len(bags.values)}] in {bags.bag_count} bags", "bags"


def _of_list(items: Any) -> Form:
    if is_option(items):
        return (tuple(items),)
    try:
        entries = sum(map(len, items))
    except TypeError:
        entries = 0
    inside = f" lists of {entries} in all" if entries else ""
    return f"list[{len(items)}{inside}]", "list"
