"""A product with a table and its `topk`, as `top_k`."""

from __future__ import annotations

import numpy as np

from ..building import part, reshape, unshaped
from ..graph import Node
from ..sizes import is_static, product

# For fewer rows to each result, sorting all the scores is as fast.
ROWS_TO_A_RESULT = 4


def as_top_k(node: Node) -> Node | None:
    if node.kind != "part" or (ranking := node.args[0]).kind != "sort":
        return None
    scores, axis, descending, k = ranking.args
    layer = unshaped(scores)
    if layer.kind != "linear" or max(scores.uses, layer.uses) > 1 or not descending:
        return None
    x, table, bias, activation = layer.args
    if bias or activation or (axis, scores.shape[-1]) != (scores.ndim - 1, table.shape[0]):
        return None
    if not is_static(k) or k * ROWS_TO_A_RESULT > table.shape[0]:
        return None
    # PyTorch ranks NaN first, and `top_k` never returns it.
    if table.table is None and not np.isfinite(table.value).all():
        return None
    count = product(x.shape[:-1])
    found = Node("top_k", table, reshape(x, (count, x.shape[-1])), k)
    return reshape(part(found, node.args[1], (count, k), node.dtype), node.shape)
