"""Sums as products. NumPy's sum is slow along short axes, and a sum of squares needs no copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..building import each, reshape, unshaped
from ..graph import Node, constant
from ..sizes import is_static, product

# Longer sums are left to NumPy, which adds in pairs and so loses less.
LONGEST = 4096


def as_products(node: Node) -> Node | None:
    if node.kind != "sum" or node.dtype.kind != "f":
        return None
    x, axes = node.args
    first, last = axes[0], axes[-1] + 1
    rows, terms, columns = map(product, (x.shape[:first], x.shape[first:last], x.shape[last:]))
    if len(axes) != last - first or not is_static(terms) or terms > LONGEST:
        return None
    if columns == 1 and (dots := _row_sums(x, rows, terms)):
        return reshape(dots, node.shape)
    ones = constant(np.ones(terms, x.dtype))
    if columns == 1:
        args, shape = (reshape(x, (rows, terms)), ones), [rows]
    else:
        args, shape = (ones, reshape(x, (rows, terms, columns))), [rows, columns]
    return reshape(Node("matmul", *args, shape=tuple(shape), dtype=x.dtype), node.shape)


def _row_sums(x: Node, rows: Any, terms: int) -> Node | None:
    """As dot products, if `x` as a matrix is made of products that nothing else needs."""
    if x.uses > 1 or (x := unshaped(x)).uses > 1:
        return None
    match x.form:
        case "square", a:
            b = a
        case "multiply", a, b if a.shape == b.shape:
            pass
        case "add" | "subtract", a, b if a.shape == b.shape:
            # As in a factorization machine.
            sums = _row_sums(a, rows, terms), _row_sums(b, rows, terms)
            return each(x.kind, *sums) if all(sums) else None
        case "matmul", ones, inner if ones.is_constant and (ones.value == 1).all():
            is_sum = ones.ndim == 1 and inner.ndim == 3 and inner.shape[0] == rows
            return _row_sums(inner, rows, terms * ones.shape[0]) if is_sum else None
        case _:
            return None
    return Node(
        "vecdot", *(reshape(y, (rows, terms)) for y in (a, b)), shape=(rows,), dtype=x.dtype
    )
