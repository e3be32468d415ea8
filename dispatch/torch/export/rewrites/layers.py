"""A layer with its bias, its BatchNorm and its activation, as one `linear`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..building import reshape, unshaped
from ..graph import Node, constant
from ..sizes import product

ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid", "tanh")


def fused(node: Node) -> Node | None:
    if node.kind not in (*ACTIVATIONS, "add", "subtract", "multiply", "divide"):
        return None
    y, *others = node.args
    if y.is_constant and node.kind in ("add", "multiply"):
        y, *others = node.args[::-1]
    layer = unshaped(y)
    if layer.kind != "linear" or max(y.uses, layer.uses) > 1:
        return None
    x, weight, bias, activation = layer.args
    if activation or product(node.shape) != product(y.shape):
        return None
    if node.kind in ACTIVATIONS:
        return reshape(layer.with_args(x, weight, bias, node.kind), node.shape)
    if (values := _for_columns(others[0], y, layer.shape[-1])) is None:
        return None
    combine = getattr(np, node.kind)
    if node.kind in ("multiply", "divide"):
        # A table that is also looked up would be stored twice.
        if weight.is_looked_up or weight.table is not None or not values.all():
            return None
        weight = constant(combine(weight.value, values[:, None]), weight.module)
    bias = constant(combine(np.float32(0) if bias is None else bias.value, values))
    return reshape(layer.with_args(x, weight, bias if bias.value.any() else None, None), node.shape)


def _for_columns(operand: Node, y: Node, columns: int) -> Any:
    """A finite constant's value for each of the layer's columns, if that is what it has."""
    if not operand.is_constant or not np.isfinite(operand.value).all():
        return None
    if operand.value.size != 1:
        # Axes of 1 at the end do not move the columns.
        axis = max(at for at in range(-operand.ndim, 0) if operand.shape[at] != 1)
        is_per_column = operand.value.size == operand.shape[axis] == columns
        if not is_per_column or not product(y.shape[axis:]) == y.shape[axis] == columns:
            return None
    return np.broadcast_to(operand.value.ravel(), columns)
