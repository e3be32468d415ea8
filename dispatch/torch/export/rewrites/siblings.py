"""The look-ups of a concatenation as one table-batched call, which writes straight into it."""

from __future__ import annotations

import collections
import posixpath
from collections.abc import Hashable
from typing import Any

from ..building import (
    BATCHED,
    FLOAT32,
    INT64,
    cast,
    concatenate,
    narrow,
    part,
    pooled_together,
    reshape,
    unshaped,
)
from ..graph import Node
from ..sizes import as_size
from .columns import piece_of, pieces_in, side_by_side
from .pooling import single_ids


def batched(node: Node) -> None:
    """Replaces the look-ups themselves, so that their other users read the same result."""
    rows, pieces = pieces_in(node) or (None, [])
    families: dict[Hashable, list[Node]] = collections.defaultdict(list)
    for bag in dict.fromkeys(piece.source for piece in pieces):
        if bag.kind == "embedding_bag" and bag.shape[0] == rows and (family := _family(bag)):
            families[family].append(bag)
    for bags in families.values():
        # One look-up may give the ids or weights of another.
        bags = [bag for bag in bags if not any(x.depends_on(bags) for x in bag.operands)]
        if len(bags) > 1:
            pooled, column = _one_call(bags), 0
            for bag in bags:
                bag.replace_with(narrow(pooled, 1, column, bag.shape[1]))
                column += bag.shape[1]


def into_concatenation(node: Node) -> Node | None:
    rows, pieces = pieces_in(node) or (None, [])
    for place, (pooled, width, start, stop) in enumerate(pieces):
        if pooled.kind != BATCHED or pooled.shape != (rows, stop - start) or pooled.args[6:]:
            continue
        others = [piece.matrix(rows) for piece in pieces[:place] + pieces[place + 1 :]]
        if any(other.depends_on([pooled]) for other in others):
            continue
        widths = [other.shape[1] for other in others]
        args = *pooled.args[:5], place, *others
        joined = Node(BATCHED, *args, shape=(rows, width + sum(widths)), dtype=FLOAT32)
        joined.module = pooled.module
        pooled.replace_with(narrow(joined, 1, sum(widths[:place]), width))
        return reshape(joined, node.shape)
    return None


def _family(bag: Node) -> Hashable:
    """Equal for look-ups whose bags can be passed together, and None for one that stays alone."""
    table, _, _, weights, _, padding, is_closed = bag.args
    if not table.is_constant or table.dtype != FLOAT32 or padding is not None:
        return None
    if single_ids(bag):
        return "single ids"
    if feature := _feature(bag):
        return feature.args[0], weights is None
    return None if weights or is_closed else "unweighted bags"


def _feature(bag: Node) -> Node | None:
    """The features step that gives all of a look-up's bags."""
    parts = [x for x in bag.args[1:4] if x is not None]
    source = parts[0].args[0] if parts[0].kind == "part" else None
    is_whole = all(x.form == ("part", source, at) for at, x in enumerate(parts))
    if not (source and is_whole and source.kind == "features" and bag.args[6]):
        return None
    return source if len(source.args[1]) == 1 else None


def _one_call(bags: list[Node]) -> Node:
    tables, ids, offsets, weights, modes, *_ = zip(*(bag.args for bag in bags), strict=True)
    rows, width = bags[0].shape[0], sum(bag.shape[1] for bag in bags)
    given: list[Any]
    if single_ids(bags[0]):
        given = [_one_id_each(rows, list(map(unshaped, ids))), None, None]
    else:
        if first := _feature(bags[0]):
            names = tuple(name for x in ids for name in x.args[0].args[1])
            jagged = Node("features", first.args[0], names)
        else:
            jagged = Node(
                "join_bags", *(x for pair in zip(ids, offsets, strict=True) for x in pair)
            )
        count = (as_size(sum(x.shape[0] for x in ids)),)
        given = [
            part(jagged, 0, count, None),
            part(jagged, 1, (len(bags) * rows + 1,), None),
            weights[0] and part(jagged, 2, count, FLOAT32),
        ]
    mode = modes[0] if len(set(modes)) == 1 else modes
    pooled = pooled_together(tables, given[0], given[1], given[2], mode, (rows, width))
    pooled.module = posixpath.commonpath([x.module.replace(".", "/") for x in bags]).replace(
        "/", "."
    )
    return pooled


def _one_id_each(rows: Any, ids: list[Node]) -> Node:
    """[batch, features] if they are columns, or else all of one feature's and then the next's."""
    kinds = {(x.args[0].dtype, x.dtype) if x.kind == "cast" else None for x in ids}
    if len(kinds) == 1 and None not in kinds:
        return cast(_one_id_each(rows, [unshaped(x.args[0]) for x in ids]), ids[0].dtype)
    if any(x.dtype is None or x.dtype != ids[0].dtype for x in ids):
        ids = [cast(x, INT64) for x in ids]
    pieces = [piece_of(x, rows, 1) for x in ids]
    if all(piece.width == 1 for piece in pieces):
        return concatenate([reshape(x, (rows,)) for x in ids], 0)
    return side_by_side(rows, pieces)
