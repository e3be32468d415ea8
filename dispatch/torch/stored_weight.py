"""A weight that looks like the float tensor that it was, but is stored as another type."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..tables.table import Table
from .calls import KERNEL, PLAIN_TENSORS, Wrapper, type_name, way_for
from .layouts import FLOATS, Layout, Rows, data_of, owning_group, parsed, rows_of
from .ops import BAGS, rows_at
from .private import become, new_wrapper

OWN_ATTRIBUTES = ("stored", "rows", "stored_layout")


class Place(NamedTuple):
    """Where a view lies in its table, as if that were a contiguous float matrix."""

    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


class StoredView(Wrapper):
    """Some of a table's values. An op decodes the rows that it reads, and encodes those it writes.

    `stored` is the table's data, and `rows` says how to read it.
    """

    stored: Tensor
    rows: Rows
    stored_layout: str
    # It takes an op and its arguments. `stored_ops.py` has it.
    run_op: Callable[..., Any]

    @property
    def table_shape(self) -> tuple[int, int]:
        return self.stored.shape[0], self.rows.dim or self.stored.shape[1]

    @property
    def stored_type(self) -> str:
        return self.rows.dtype or type_name(self.stored.dtype)

    @property
    def place(self) -> Place:
        return Place(self.shape, self.stride(), self.storage_offset())

    def decoded(self, ids: Tensor) -> Tensor:
        """The table's rows at flat ids."""
        stored, layout, ids = self.stored, self.stored_layout, ids.contiguous()
        if way_for(stored, ids) is KERNEL:
            return rows_at(stored, layout, ids, self.dtype)
        offsets = torch.arange(ids.shape[0] + 1, device=ids.device)
        return BAGS(
            stored, ids, offsets, None, layout, "none", True, None, self.dtype, False, False
        )

    def _set_requires_grad(self, requires_grad: bool) -> None:
        if requires_grad and self.rows.dtype:
            raise RuntimeError(
                f"a weight that is stored as {self.rows.dtype} cannot require a gradient; train its"
                " clone(), or call dispatch.torch.restore(model)"
            )
        Tensor.requires_grad.__set__(self, requires_grad)

    requires_grad = property(Tensor.requires_grad.__get__, _set_requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    def _set_data(self, value: Tensor) -> None:
        """As in PyTorch, it has other memory from now on. Floats are stored as its own were."""
        if type(self) is not StoredWeight:
            raise RuntimeError("a view of a stored weight cannot be given other data; use copy_")
        other = value if type(value) is StoredWeight else self.storing(value)
        if other.rows.dtype and self.requires_grad:
            raise RuntimeError(f"a weight that requires a gradient cannot be {other.rows.dtype}")
        Tensor.data.__set__(self, other)
        self.stored, self.rows, self.stored_layout = other.stored, other.rows, other.stored_layout

    data = property(Tensor.data.__get__, _set_data)

    def storing(self, values: Tensor) -> StoredWeight:
        """Another weight, which holds `values` as this one holds its own."""
        if not values.is_floating_point():
            raise TypeError(f"a table's values must be floats, not {values.dtype}")
        table = Table.from_array(values.detach(), self.stored_type, self.rows.layout)
        return weight_over(table, values.dtype)

    def share_memory_(self) -> Tensor:
        self.stored.share_memory_()
        return self

    def is_shared(self) -> bool:
        return bool(self.stored.is_shared())

    def __repr__(self) -> str:
        if self.stored.is_meta or type(self.stored) is not Tensor:
            return f"{type(self).__name__}({self.stored_type}, size={tuple(self.shape)})"
        return f"{self.__dispatch_values__()!r}, stored as {self.stored_type}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        place = None if type(self) is StoredWeight else tuple(map(_plain, self.place))
        others = {name: value for name, value in vars(self).items() if name not in OWN_ATTRIBUTES}
        form = tuple(self.rows), self.dtype, place
        return unpickle, (self.stored, *form, self.requires_grad, others)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return unpickle(*copy.deepcopy(self.__reduce_ex__(None)[1], memo))

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        offset = None if type(self) is StoredWeight else self.storage_offset()
        return ["stored"], (self.rows, self.dtype, offset)

    @staticmethod
    def __tensor_unflatten__(inner: Any, facts: Any, shape: Any, strides: Any) -> Tensor:
        rows, dtype, offset = facts
        place = None if offset is None else Place(shape, strides, offset)
        return wrapped(inner["stored"], rows, dtype, place)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return StoredView.run_op(op, args, kwargs or {})


class StoredWeight(StoredView):
    """The view of a whole table, which the kernels read as it is stored."""

    is_table = True

    @property
    def table(self) -> Table:
        return owning_group([self.stored], self.stored_layout).tables[0]

    def __dispatch_table__(self) -> Table:
        return self.table


READABLE = (*PLAIN_TENSORS, StoredWeight)


def wrapped(stored: Tensor, rows: Rows, dtype: torch.dtype, place: Place | None = None) -> Any:
    """The whole table, or with `place` a view of it."""
    dim = rows.dim or stored.shape[1]
    kind = StoredWeight if place is None else StoredView
    place = place or Place((stored.shape[0], dim), (dim or 1, 1), 0)
    weight = new_wrapper(kind, *place, dtype=dtype, device=stored.device)
    weight.stored, weight.rows, weight.stored_layout = stored, rows, _layout_of(rows)
    return weight


def weight_over(table: Table, dtype: torch.dtype) -> StoredWeight:
    weight: StoredWeight = wrapped(data_of(table), rows_of(table), dtype)
    return weight


def unpickle(
    stored: Tensor, rows: Any, dtype: torch.dtype, place: Any, requires_grad: bool, others: Any
) -> Any:
    """Pickles name this function: keep it here, with these parameters."""
    weight = wrapped(stored, Rows(*rows), dtype, place and Place(*place))
    vars(weight).update(others)
    return weight.requires_grad_(requires_grad)


def store(weight: Tensor, other: Any) -> None:
    """Make `weight` what `other` was. A quantized one is frozen, and remembers if it was before."""
    trains = weight.requires_grad or vars(weight).get("was_trained", False)
    for name in (*OWN_ATTRIBUTES, "was_trained"):
        vars(weight).pop(name, None)
    if type(other) is StoredWeight and other.rows.dtype:
        other.was_trained = trains
    else:
        other.requires_grad_(trains)
    become(weight, other)


def stored_in(weight: Tensor) -> Tensor:
    """The plain tensor that holds a table."""
    return weight.stored if type(weight) is StoredWeight else weight


def unwrapped(tensors: Sequence[Tensor], layout: str) -> tuple[Sequence[Tensor], str]:
    """The same tables as plain tensors, and their layout."""
    if StoredWeight not in map(type, tensors):
        return tensors, layout
    formats = tuple([t.rows if type(t) is StoredWeight else None for t in tensors])
    return [*map(stored_in, tensors)], _with_formats(layout, formats)


@functools.lru_cache(maxsize=1024)
def _with_formats(text: str, formats: tuple[Rows | None, ...]) -> str:
    layout = parsed(text)
    pairs = zip(layout.tables, formats, strict=False)
    tables = tuple(rows if stored is None else rows.stored_as(stored) for rows, stored in pairs)
    return layout._replace(tables=tables).text()


@functools.lru_cache(maxsize=1024)
def _layout_of(rows: Rows) -> str:
    return Layout((rows,)).text() if rows.dtype else FLOATS


def _plain(value: Any) -> Any:
    return value if isinstance(value, int) else tuple(value)


torch.serialization.add_safe_globals([unpickle])
