"""Tables as a list of tensors and a text that says how to read them, which an op can carry."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays.convert import FLOAT_NAMES
from ..arrays.holders import Array
from ..arrays.shapes import ArrayShape
from ..runtime.calls import spec_of
from ..tables.fixed import tensors_to_watch
from ..tables.formats import QUANTIZED_BITS, row_format
from ..tables.group import TableGroup
from ..tables.table import Table, packed_table, wrap
from .calls import type_name
from .memory import owned, remembered, tensor_over, unowned

TBE_BITS = {**QUANTIZED_BITS, "float16": 16, "float32": 32}


class Rows(NamedTuple):
    """How one table is stored. Without `dtype`, as floats of its tensor's type and width."""

    dtype: str = ""
    layout: str = "plain"
    dim: int = 0
    is_remapped: bool = False
    has_sparse_gradient: bool = False

    def stored_as(self, other: Rows) -> Rows:
        return Rows(*other[:3], *self[3:])


class Layout(NamedTuple):
    """The tensors are each table's rows, and then in turn their scales and remappings, if any.

    Exported programs hold its text, so fields may only be added, last and with defaults.
    """

    tables: tuple[Rows, ...]
    features: tuple[int, ...] = (0,)
    modes: tuple[str, ...] = ("sum",)
    names: tuple[str, ...] = ()

    def text(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @property
    def mode(self) -> str | tuple[str, ...]:
        """As the ops take it."""
        return self.modes[0] if self.modes.count(self.modes[0]) == len(self.modes) else self.modes

    def extras(self, tensors: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Each table's scales and remapping, or None for what it lacks."""
        rest = iter(tensors[len(self.tables) :])
        return [
            (next(rest) if t.layout == "split" else None, next(rest) if t.is_remapped else None)
            for t in self.tables
        ]


FLOATS = Layout((Rows(),)).text()


@functools.lru_cache(maxsize=1024)
def parsed(text: str) -> Layout:
    tables, *others = json.loads(text)
    return Layout(tuple(Rows(*rows) for rows in tables), *map(tuple, others))


def with_sparse(text: str, are_sparse: Sequence[bool]) -> str:
    """The same layout, but for which tables get a sparse gradient."""
    pairs = zip(parsed(text).tables, are_sparse, strict=True)
    tables = tuple(rows._replace(has_sparse_gradient=is_sparse) for rows, is_sparse in pairs)
    return parsed(text)._replace(tables=tables).text()


def rows_of(table: Table) -> Rows:
    return Rows() if table.dtype in FLOAT_NAMES else Rows(table.dtype, table.layout, table.dim)


def group_over(tensors: Sequence[Tensor], layout: str) -> TableGroup:
    """The tables in these tensors. It keeps none alive, so it is good only for this call."""
    group: TableGroup = remembered(tensors, layout, unowned_group)
    return group


def unowned_group(tensors: Sequence[Tensor], layout: str) -> TableGroup:
    return _assembled(tensors, layout, unowned)


def table_over(weight: Tensor, layout: str) -> Tensor | Table:
    """What the ops take for one table, and is good for as long as `group_over`'s result."""
    return weight if layout == FLOATS else group_over((weight,), layout).tables[0]


def owning_group(tensors: Sequence[Tensor], layout: str) -> TableGroup:
    """A group that is safe to keep: it holds the tensors, and notices when they move."""
    group = _assembled(tensors, layout, owned)
    watched = [each for tensor in tensors for each in tensors_to_watch(tensor, "a module's table")]
    tables = [table.watching(data=watched) for table in group.tables]
    return TableGroup(tables, group.feature_table_map, group.index_remapping, group.feature_names)


def result_width(op: str, tensors: Sequence[Tensor], layout: str, **options: Any) -> int:
    """The columns of an op's result, as its spec gives them. Sizes may be symbolic, so it is asked
    about one index in one sample."""
    group = _assembled(tensors, layout, _shape_only)
    ids, offsets = ArrayShape((1,), np.int64), ArrayShape((len(group.dims) + 1,), np.int64)
    subject = group.tables[0] if op == "embedding_bag" else group
    return int(spec_of(op).result_of(subject, ids, offsets, **options)[0][1])


def data_of(table: Table) -> Tensor:
    tensor = tensor_over(table.data)
    return tensor.view(torch.bfloat16) if table.dtype == "bfloat16" else tensor


def _assembled(tensors: Sequence[Tensor], text: str, view: Callable[[Tensor], Array]) -> TableGroup:
    layout, tables, remappings = parsed(text), [], []
    for rows, tensor, extras in zip(layout.tables, tensors, layout.extras(tensors), strict=False):
        scales, remapping = (None if extra is None else view(extra) for extra in extras)
        tables.append(_table(rows, tensor, view, *([] if scales is None else [scales])))
        remappings.append(remapping)
    return TableGroup(tables, layout.features, remappings, layout.names or None)


def _table(rows: Rows, tensor: Tensor, view: Callable[[Tensor], Array], *scales: Array) -> Table:
    held = type_name(tensor.dtype)
    if tensor.dim() != 2 or not (rows.dtype or held in FLOAT_NAMES):
        raise TypeError(f"a table must be a 2-D float tensor, not {held}{list(tensor.shape)}")
    data = view(tensor)
    if rows.layout == "tbe" and rows.dtype in FLOAT_NAMES:
        if isinstance(data, ArrayShape):
            return wrap(row_format(rows.dtype), rows.dim, data)
        return packed_table(data, "weight", TBE_BITS[rows.dtype], rows.dim, "tbe")
    row = row_format(rows.dtype or held, rows.layout)
    dim = rows.dim if rows.dtype else data.shape[1]
    stored, needed = [a.dtype.name for a in (data, *scales)], [row.stored, row.params]
    if stored != needed[: len(stored)]:
        raise TypeError(f"{row.dtype} rows in the {row.layout} layout cannot be held as {stored}")
    row.check(dim, "weight", data, *scales)
    return wrap(row, dim, data, *scales)


def _shape_only(tensor: Tensor) -> ArrayShape:
    dtype = "uint16" if tensor.dtype is torch.bfloat16 else type_name(tensor.dtype)
    return ArrayShape((1, *map(int, tensor.shape[1:])), dtype)
