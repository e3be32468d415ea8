"""Autograd for the look-ups: one backward, behind eager calls and behind the ops."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.function import once_differentiable

from .calls import is_traced
from .gradients import (
    SUMMED_GRADIENTS,
    TABLE_GRADIENTS,
    WEIGHTS_GRADIENT,
    Call,
    for_tables,
    for_weights,
    one_table,
)
from .layouts import parsed
from .ops import BAGS, FEATURES, REORDERED_FEATURES
from .parts import Part, without_row
from .private import (
    TRACERS_TENSORS,
    active_modes,
    aten,
    backward_context,
    backward_pass,
    quick_apply,
)
from .row_gradient import Contents, gradient_like
from .stored_weight import stored_in


@functools.lru_cache(maxsize=1024)
def _used_tables(layout: str) -> tuple[list[int], bool]:
    """The positions of those that some feature uses, and whether their gradient reads them."""
    return sorted(set(parsed(layout).features)), "max" in parsed(layout).modes


def _remember(
    ctx: Any, call: Call, ids: Tensor, offsets: Any, weights: Any, tables: Sequence[Tensor]
) -> None:
    """Most gradients need only a table's shape, so it may change meanwhile, as by `max_norm`."""
    used, reads_tables = _used_tables(call.layout)
    ctx.look_up = call, tables, [at for at in used if tables[at].requires_grad]
    if not tables[0].is_cpu:
        ctx.context = contextvars.copy_context()
    if reads_tables or (weights is not None and weights.requires_grad):
        ctx.save_for_backward(ids, offsets, weights, *tables)
    else:
        ctx.save_for_backward(ids, offsets, weights)


def _in_graph(ctx: Any, table: Tensor, gradient: Tensor) -> Tensor | None:
    """Inductor takes the sum of two sparse tensors for a dense one, and fails.

    So a tracer's autograd gets only a table's first, and a hook adds the others with an op of ours.
    """
    if not (gradient.is_sparse and type(stored_in(table)) in TRACERS_TENSORS):
        return gradient
    if not (table.is_leaf or any(node is table.grad_fn for node, _ in ctx.next_functions)):
        # It has been written since, so a hook would come at the wrong place.
        zeros = torch.zeros(table.shape, dtype=gradient.dtype, device=table.device)
        return SUMMED_GRADIENTS(zeros, [gradient], False)
    this_pass, passes = backward_pass(), vars(table).setdefault("further_gradients", {})

    def add_others(total: Tensor) -> Tensor:
        others = passes[this_pass] if backward_pass() == this_pass else None
        return SUMMED_GRADIENTS(total, others, total.is_sparse) if others else total

    if this_pass not in passes:
        passes[this_pass] = []
        table.register_hook(add_others)
        return gradient
    passes[this_pass].append(gradient)
    return None


def _gradients(ctx: Any, grad: Tensor, keeps_rows: bool, *saved: Any) -> tuple[Any, ...]:
    """For the weights, and then for each tensor of the tables."""
    (call, tables, wanted), (ids, offsets, weights, *values) = ctx.look_up, saved
    tables, found, of_weights = values or tables, [], None
    needs_weights = weights is not None and bool(values) and weights.requires_grad
    # Only the ops pass offsets for single ids, and a mode has no need to see an eager backward.
    if offsets is not None and is_traced(grad):
        options = call._replace(order=list(call.order))
        if wanted:
            dtype = functools.reduce(torch.promote_types, (tables[at].dtype for at in wanted))
            found = TABLE_GRADIENTS(grad, *saved[:3], list(tables), wanted, dtype, *options)
            pairs = zip(wanted, found, strict=True)
            found = [_in_graph(ctx, tables[at], gradient) for at, gradient in pairs]
        if needs_weights:
            of_weights = WEIGHTS_GRADIENT(grad, ids, offsets, list(tables), *options)
    else:
        if wanted:
            found = for_tables(call, grad, saved[:3], tables, wanted, keeps_rows=keeps_rows)
        if needs_weights:
            of_weights = for_weights(call, grad, ids, offsets, tables)
    if len(found) < len(tables):
        by_table = dict(zip(wanted, found, strict=True))
        found = [by_table.get(at) for at in range(len(tables))]
    return of_weights, *found


# It refuses a second derivative only by the tensors that it sees as arguments.
_gradients_once = once_differentiable(_gradients)


def _backward(ctx: Any, grad: Tensor, keeps_rows: bool) -> Any:
    if is_grad_enabled():
        (call, tables, _), saved = ctx.look_up, ctx.saved_tensors
        if call.keys or parsed(call.layout).modes != ("none",):
            return _gradients_once(ctx, grad, False, *saved)
        # PyTorch's own gradient of single ids can be differentiated again.
        rows, is_sparse = tables[0].shape[0], parsed(call.layout).tables[0].has_sparse_gradient
        padding = -1 if call.padding_idx is None else call.padding_idx % rows
        options = rows, padding, call.by_frequency, is_sparse
        return None, aten.embedding_backward(grad, saved[0], *options)
    # On a GPU this is autograd's thread, which would not see the caller's `dispatch.using`.
    if not grad.is_cpu:
        context = ctx.context if (callers := backward_context()) is None else callers
        return context.copy().run(_gradients, ctx, grad, keeps_rows, *ctx.saved_tensors)
    return _gradients(ctx, grad, keeps_rows, *ctx.saved_tensors)


class LookUp(torch.autograd.Function):
    """Gives a finished result its place in the graph. `given` hides the other tensors from it."""

    @staticmethod
    def forward(ctx: Any, given: tuple[Any, ...], weights: Any, *tables: Tensor) -> Tensor:
        result, call, ids, offsets, ctx.keeps_rows = given
        _remember(ctx, call, ids, offsets, weights, tables)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_backward(ctx, grad, ctx.keeps_rows)


class SingleRows(torch.autograd.Function):
    """`LookUp` for plain single ids and a gradient that is held as rows, in a third of the time.

    It is given the result and (ids, table, padding row or -1). Nothing else holds those ids.
    """

    @staticmethod
    def forward(ctx: Any, given: tuple[Tensor, Any], table: Tensor) -> Tensor:
        rows, ctx.look_up = given
        return rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ids, table, padding = ctx.look_up
        if is_grad_enabled() or active_modes():  # PyTorch's own can be differentiated again.
            return None, aten.embedding_dense_backward(grad, ids, table.shape[0], padding, False)
        grad = grad.clone() if grad.is_contiguous() else grad.contiguous()
        if ids.ndim != 1:
            ids, grad = ids.flatten(), grad.view(ids.numel(), table.shape[1])
        if padding >= 0:
            ids = without_row(ids, padding)
        return None, gradient_like(table, Contents([Part(ids, grad)]))


with_gradient, with_row_gradient = quick_apply(LookUp), quick_apply(SingleRows)


def _remember_bags(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weight, ids, offsets, weights, layout, mode, is_closed, padding_idx, _, *others = inputs
    call = one_table(layout, mode, is_closed, padding_idx, *others)
    _remember(ctx, call, ids, offsets, weights, [weight])


def _bags_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    of_weights, of_table = _backward(ctx, grad, False)
    return of_table, None, None, of_weights, *[None] * 7


def _remember_features(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ids, offsets, weights, keys, order, layout, _, tables = inputs
    _remember(ctx, Call(layout, keys, order), ids, offsets, weights, tables)


def _features_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    of_weights, *of_tables = _backward(ctx, grad, False)
    # To PyTorch, an empty list is one of tensors.
    of_order: Any = None if ctx.look_up[0].order else []
    return None, None, of_weights, None, of_order, None, None, of_tables


BAGS.register_autograd(_bags_backward, setup_context=_remember_bags)
FEATURES.register_autograd(_features_backward, setup_context=_remember_features)
REORDERED_FEATURES.register_autograd(_features_backward, setup_context=_remember_features)
