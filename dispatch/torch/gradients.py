"""The gradients of a look-up, for its tables and its weights, as functions and as ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .calls import registered, summed_type
from .layouts import Layout, group_over, parsed
from .ops import in_order
from .parts import Batch, Part, Share, dense, joined, listed, sparse, without_row
from .row_gradient import Contents, gradient_like
from .stored_weight import unwrapped


class Call(NamedTuple):
    """A look-up, but for its tensors. `keys` and `order` are as for the table-batched op.

    With no `keys` it is a call on one table, whose offsets may be open.
    """

    layout: str
    keys: int = 0
    order: Sequence[int] = ()
    is_closed: bool = True
    padding_idx: int | None = None
    by_frequency: bool = False


@functools.lru_cache(maxsize=1024)
def one_table(
    layout: str, mode: str, is_closed: bool, padding_idx: Any, by_frequency: bool, sparse: bool
) -> Call:
    rows = parsed(layout).tables[0]._replace(has_sparse_gradient=sparse)
    return Call(Layout((rows,), modes=(mode,)).text(), 0, (), is_closed, padding_idx, by_frequency)


def for_tables(
    call: Call,
    grad: Tensor,
    bags: Sequence[Any],
    tables: Sequence[Tensor],
    wanted: Sequence[int],
    *,
    keeps_rows: bool = False,
    dtype: torch.dtype | None = None,
) -> list[Tensor]:
    """For the tables at the positions `wanted`. With `keeps_rows`, dense ones are held as rows."""
    layout, found = parsed(call.layout), []
    uses = _uses(call, layout, grad, bags, tables, copy=keeps_rows or dtype is not None)
    for at in wanted:
        table, is_sparse = tables[at], layout.tables[at].has_sparse_gradient
        parts: Any = [Share(uses, at) if isinstance(uses, Batch) else uses]
        if "max" in layout.modes:
            values = _readable(call, tables)[at]
            parts = [part.summed(values.rows, values) for part in listed(parts)]
        if call.by_frequency:
            parts = [_by_frequency(parts[0], table.shape[0])]
        if keeps_rows and not is_sparse:
            found.append(gradient_like(table, Contents(parts)))
            continue
        part, own_type = joined(listed(parts)), dtype or table.dtype
        # As in PyTorch, the sparse gradient of single ids lists each use.
        if not is_sparse or call.keys or part.offsets is not None or call.padding_idx is not None:
            part = part.summed(table.shape[0])
        found.append((sparse if is_sparse else dense)(part, table.shape, own_type))
    return found


def for_weights(
    call: Call, grad: Tensor, ids: Tensor, offsets: Tensor, tables: Sequence[Tensor]
) -> Tensor:
    total = grad.new_zeros(len(ids), dtype=summed_type(grad))
    places = torch.arange(len(ids), device=ids.device)
    ids, offsets, places = in_order(ids, offsets, places, call.keys, call.order)
    uses = _uses(call._replace(order=()), parsed(call.layout), grad, (ids, offsets, None), tables)
    values = _readable(call, tables)
    features = uses.features if isinstance(uses, Batch) else [(0, uses)]
    terms = torch.cat([part.for_weights(values[table]) for table, part in features])
    return total.index_add_(0, places, terms.to(total.dtype))


def _uses(
    call: Call,
    layout: Layout,
    grad: Tensor,
    bags: Sequence[Any],
    tables: Sequence[Tensor],
    *,
    copy: bool = False,
) -> Part | Batch:
    """With `copy`, the result outlives any change to the tensors that it was made of."""
    (ids, offsets, weights), real = bags, summed_type(grad)
    grad = grad.to(real, copy=copy, memory_format=torch.contiguous_format)
    if weights is not None:
        weights = weights.detach().to(real, copy=copy).contiguous()
    if copy:
        ids, offsets = ids.clone(), None if offsets is None else offsets.clone()
    if call.keys:
        ids, offsets, weights = in_order(ids, offsets, weights, call.keys, call.order)
        dims = [layout.tables[at].dim or tables[at].shape[1] for at in layout.features]
        remappings = [remapping for _, remapping in layout.extras(tables)]
        return Batch(Part(ids, grad, offsets, weights), layout, dims, remappings)
    if call.padding_idx is not None:
        ids = without_row(ids, call.padding_idx % tables[0].shape[0])
    if (mode := layout.modes[0]) == "none":
        return Part(ids, grad if grad.dim() == 2 else grad.reshape(ids.shape[0], grad.shape[-1]))
    if not call.is_closed:
        offsets = torch.cat([offsets, offsets.new_full((1,), ids.shape[0])])
    return Part(ids.contiguous(), grad, offsets.contiguous(), weights, mode)


def _readable(call: Call, tables: Sequence[Tensor]) -> Any:
    return group_over(*unwrapped(tables, call.layout)).tables


def _by_frequency(part: Part, rows: int) -> Part:
    ids, part = part.ids.long().sort().values, part.summed(rows)
    counts = torch.searchsorted(ids, part.ids, right=True) - torch.searchsorted(ids, part.ids)
    return part._replace(grad=part.grad / counts[:, None])


def table_gradients(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    tables: list[Tensor],
    wanted: list[int],
    dtype: torch.dtype,
    layout: str,
    keys: int,
    order: list[int],
    is_closed: bool,
    padding_idx: int | None,
    by_frequency: bool,
) -> list[Tensor]:
    call = Call(layout, keys, order, is_closed, padding_idx, by_frequency)
    return for_tables(call, grad, (indices, offsets, weights), tables, wanted, dtype=dtype)


def weights_gradient(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    tables: list[Tensor],
    layout: str,
    keys: int,
    order: list[int],
    is_closed: bool,
    padding_idx: int | None,
    by_frequency: bool,
) -> Tensor:
    call = Call(layout, keys, order, is_closed, padding_idx, by_frequency)
    return for_weights(call, grad, indices, offsets, tables)


def summed_gradients(total: Tensor, others: list[Tensor], is_sparse: bool) -> Tensor:
    """Whether `total` `is_sparse` is given, since Inductor forgets that."""
    return sum((other.to(total.dtype) for other in others), total)


def _table_shapes(*inputs: Any) -> list[Tensor]:
    tables, wanted, dtype, layout = inputs[4:8]
    kinds = [
        torch.sparse_coo if rows.has_sparse_gradient else torch.strided
        for rows in parsed(layout).tables
    ]
    return [tables[at].new_empty(tables[at].shape, dtype=dtype, layout=kinds[at]) for at in wanted]


def _weights_shape(grad: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return grad.new_empty(indices.shape, dtype=summed_type(grad))


def _sum_shape(total: Tensor, others: list[Tensor], is_sparse: bool) -> Tensor:
    return total.new_empty(total.shape, layout=torch.sparse_coo if is_sparse else torch.strided)


TABLE_GRADIENTS = registered(table_gradients, _table_shapes, waits=True)
WEIGHTS_GRADIENT = registered(weights_gradient, _weights_shape, waits=True)
SUMMED_GRADIENTS = registered(summed_gradients, _sum_shape, waits=True)
