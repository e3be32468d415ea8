"""A concatenation of neighbouring columns of one matrix, as a view of them all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..building import concatenate, narrow, reshape, take, unshaped
from ..graph import Node, constant
from ..sizes import is_static, product

# From this many pieces of one matrix, one step that takes their columns is faster.
MANY_PIECES = 4


class Piece(NamedTuple):
    """Columns of `source`, which is seen as a matrix of `width` columns."""

    source: Node
    width: int
    start: int
    stop: int

    def matrix(self, rows: Any) -> Node:
        whole = reshape(self.source, (rows, self.width))
        return narrow(whole, 1, self.start, self.stop - self.start)


def merged(node: Node) -> Node | None:
    if (found := pieces_in(node)) is None:
        return None
    rows, pieces = found
    if len(merge(pieces)) == len(pieces):
        return None
    return reshape(side_by_side(rows, pieces), node.shape)


def pieces_in(node: Node) -> tuple[Any, list[Piece]] | None:
    """A concatenation's rows and pieces, with the axes from its own on as the columns."""
    if node.kind != "concatenate":
        return None
    axis, *parts = node.args
    if not axis or not is_static(*(size for part in parts for size in part.shape[axis:])):
        return None
    rows = product(node.shape[:axis])
    return rows, [piece_of(part, rows, product(part.shape[axis:])) for part in parts]


def piece_of(x: Node, rows: Any, width: int) -> Piece:
    x = unshaped(x)
    match x.form:
        case ("select", source, axis, start) | ("slice", source, axis, start, _, None) if product(
            source.shape[:axis]
        ) == rows and is_static(start, *source.shape[axis:]):
            outer = piece_of(source, rows, product(source.shape[axis:]))
            first = outer.start + start * product(source.shape[axis + 1 :])
            return outer._replace(start=first, stop=first + width)
    return Piece(x, width, 0, width)


def merge(pieces: Sequence[Piece]) -> list[Piece]:
    joined = [pieces[0]]
    for piece in pieces[1:]:
        if piece.source is joined[-1].source and piece.start == joined[-1].stop:
            joined[-1] = joined[-1]._replace(stop=piece.stop)
        else:
            joined.append(piece)
    return joined


def side_by_side(rows: Any, pieces: Sequence[Piece]) -> Node:
    pieces = merge(pieces)
    source, width, *_ = pieces[0]
    if len(pieces) >= MANY_PIECES and all(piece.source is source for piece in pieces):
        columns = np.concatenate([np.arange(piece.start, piece.stop) for piece in pieces])
        if len(columns) < MANY_PIECES * len(pieces):
            return take(reshape(source, (rows, width)), constant(columns), 1)
    return concatenate([piece.matrix(rows) for piece in pieces], 1)
