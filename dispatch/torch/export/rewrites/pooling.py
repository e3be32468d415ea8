"""A look-up and its sum or masked mean, as one bag."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..building import bags, expand, reshape, unshaped
from ..graph import Node
from ..sizes import product

# The ways to keep a count from 0, each with the most that leaves any other count as it is.
RAISED_BY = {"maximum": 1, "add": 2**-25}


def as_bags(node: Node) -> Node | None:
    if node.kind == "embedding_bag":
        return _evenly_cut(node)
    if node.kind == "sum" and node.args[1] == (node.args[0].ndim - 2,):
        return _sum(node.args[0], node)
    return _mean(node) if node.kind == "divide" else None


def single_ids(node: Node) -> Node | None:
    """The ids of a look-up whose bags are each just a row."""
    if node.kind != "embedding_bag":
        return None
    _, ids, offsets, weights, _, padding, _ = node.args
    is_plain = offsets is None and weights is None and padding is None
    return ids if is_plain and ids.shape[1] == 1 else None


def _evenly_cut(bag: Node) -> Node | None:
    """PyTorch flattens 2-D ids, and gives them offsets."""
    table, ids, offsets, weights, mode, padding, _ = bag.args
    match offsets and offsets.form:
        case "arange", _:
            length = 1
        case "multiply", Node(kind="arange"), Node(is_constant=True, shape=()) as step:
            length = int(step.value)
        case _:
            return None
    shape = (bag.shape[0], length)
    if product(shape) != ids.shape[0]:
        return None
    return bags(
        table, reshape(ids, shape), None, weights and reshape(weights, shape), mode, padding
    )


def _sum(x: Node, total: Node) -> Node | None:
    if x.uses > 1:
        return None
    shape = (product(x.shape[:-2]), x.shape[-2])
    for rows, weights, mask in _readings(x):
        bag = unshaped(rows)
        if (ids := single_ids(bag)) is None or max(rows.uses, bag.uses) > 1:
            continue
        if rows.shape != x.shape or rows.shape[-1] != bag.shape[1]:
            continue
        table = bag.args[0]
        padding = mask and _padding(_for_rows(mask[0], x), mask[1], ids)
        if padding is not None and _can_skip(table, padding):
            pooled = bags(table, reshape(ids, shape), padding=padding)
        elif not mask or (weights := weights and _for_rows(weights, x)):
            pooled = bags(table, reshape(ids, shape), weights=weights and reshape(weights, shape))
        else:
            continue
        pooled.module = bag.module
        return reshape(pooled, total.shape)
    return None


def _readings(x: Node) -> list[tuple[Node, Any, Any]]:
    """What may be the rows, their weights, and a mask with the value for which it keeps a row."""
    match x.form:
        case "multiply", a, b:
            return [(a, b, (b, True)), (b, a, (a, True))]
        case "where", mask, zero, rows if _is(zero, 0):
            return [(rows, None, (mask, False))]
        case "where", mask, rows, zero if _is(zero, 0):
            return [(rows, None, (mask, True))]
    return [(x, None, None)]


def _for_rows(values: Node, x: Node) -> Node | None:
    """With one value for each row of `x`, if all of a row's columns get the same."""
    repeated = unshaped(values)
    if repeated.kind == "expand" and values.shape == x.shape:
        source = repeated.args[0]
        if source.shape == (*repeated.shape[:-1], 1) and repeated.shape[-1] == x.shape[-1]:
            return reshape(source, (*x.shape[:-1], 1))
    return expand(values, (*x.shape[:-1], 1)) if values.shape[-1:] in ((), (1,)) else None


def _padding(mask: Node | None, keeps: bool, ids: Node) -> int | None:
    """The one id that the mask leaves out."""
    while mask and mask.kind in ("reshape", "cast", "logical_not", "invert"):
        keeps ^= mask.kind in ("logical_not", "invert")
        if mask.kind == "invert" and mask.dtype != bool:
            return None
        mask = mask.args[0]
    if mask is None or mask.kind != ("not_equal" if keeps else "equal"):
        return None
    compared, padding = mask.args
    is_by_id = unshaped(compared) is unshaped(ids) and padding.is_constant and padding.shape == ()
    return int(padding.value) if is_by_id else None


def _can_skip(table: Node, padding: int) -> bool:
    """A mask would leave NaN of a row that is not finite."""
    if not table.is_constant or not 0 <= padding < table.shape[0]:
        return False
    return bool(np.isfinite((table.value if table.table is None else table.table)[padding]).all())


def _mean(quotient: Node) -> Node | None:
    total, count = quotient.args
    bag = unshaped(total)
    if bag.kind != "embedding_bag" or max(total.uses, bag.uses) > 1:
        return None
    table, ids, offsets, weights, mode, padding, _ = bag.args
    if offsets or weights or mode != "sum" or total.shape != quotient.shape:
        return None
    if padding is None and not (_is(count, ids.shape[1]) and ids.shape[1]):
        return None
    if padding is not None and not _counts_ids(count, total, bag):
        return None
    return reshape(bag.with_args(table, ids, None, None, "mean", padding, False), quotient.shape)


def _counts_ids(count: Node, total: Node, bag: Node) -> bool:
    """Whether it is each bag's count, raised above 0 so that an empty bag gives zeros."""
    _, ids, *_, padding, _ = bag.args
    if count.shape != (*total.shape[:-1], 1) or total.shape[-1] != bag.shape[1]:
        return False
    if (most := RAISED_BY.get((count := _bare(count)).kind)) is None:
        return False
    count, least = _bare(count.args[0]), count.args[1]
    if count.kind != "sum" or not least.is_constant or product(least.shape) != 1:
        return False
    if not 0 < least.value.item() <= most:
        return False
    mask, axes = count.args
    is_along_bags = product(mask.shape[axes[0] :]) == mask.shape[axes[0]] == ids.shape[1]
    is_exact = count.dtype.itemsize >= 4
    return bool(is_along_bags and is_exact and _padding(mask, True, ids) == padding)


def _bare(x: Node) -> Node:
    while x.kind == "reshape" or (
        x.kind == "cast" and x.dtype.itemsize >= 4 and x.dtype.kind == "f"
    ):
        x = x.args[0]
    return x


def _is(x: Node, number: Any) -> bool:
    return x.is_constant and type(number) is int and bool((x.value == number).all())
