"""Sending each rank the ids that it holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays.holders import Array
from ..ops.bags.table_batched_embedding_bag import MODES
from .ranks import Parcels, together
from .requests import Piece, Request


class Header(NamedTuple):
    """What one rank tells another before it sends its ids."""

    batch: int
    lookups: int
    is_weighted: int
    answer_size: int

    def size(self, features: int) -> int:
        """Of the message, in int64 words: modes, lengths, ids, and weights two to a word."""
        weights = self.is_weighted * (self.lookups + 1) // 2
        return features * (1 + self.batch) + self.lookups + weights

    def parts(self, message: NDArray[Any], features: int) -> tuple[Array, Array, Array, Array]:
        bags = features * (1 + self.batch)
        weights = message[bags + self.lookups :].view(np.float32)[: self.lookups]
        return (
            message[:features],
            message[features:bags],
            message[bags : bags + self.lookups],
            weights if self.is_weighted else None,
        )


class Exchange:
    """Making one does not communicate. After `send_ids`, `asked[rank]` is what that rank asked.

    `answers` then has room for the rows that this rank owes each, and `replies` for those that it
    is owed. Gradients go the other way in the same buffers.
    """

    def __init__(self, request: Request) -> None:
        self._headers, self._questions = _questions(request)
        self.replies = Parcels(map(request.answer_size, range(len(request.pieces))), np.float32)

    def send_ids(self, comm: Any, features: int) -> None:
        told = np.empty_like(self._headers)
        comm.Alltoall(self._headers, told)
        with together(comm):
            headers = [Header(*row) for row in told.tolist()]
            received = Parcels([header.size(features) for header in headers], np.int64)
            self.answers = Parcels([header.answer_size for header in headers], np.float32)
        self._questions.send_to(received, comm)
        self.asked = [
            (header, *header.parts(received[rank], features)) for rank, header in enumerate(headers)
        ]


def _questions(request: Request) -> tuple[NDArray[np.int64], Parcels]:
    headers = [
        Header(
            request.batch,
            request.lookups_at(rank),
            request.is_weighted,
            request.answer_size(rank),
        )
        for rank in range(len(request.pieces))
    ]
    asked: list[tuple[Header, Sequence[Piece]]] = list(zip(headers, request.pieces, strict=True))
    questions = Parcels([header.size(len(pieces)) for header, pieces in asked], np.int64)
    for rank, (header, pieces) in enumerate(asked):
        modes, *parts = header.parts(questions[rank], len(pieces))
        modes[:] = [MODES.index(request.modes[piece.feature]) for piece in pieces]
        for name, part in zip(("lengths", "rows", "weights"), parts, strict=True):
            if pieces and part is not None:
                np.concatenate([getattr(piece, name) for piece in pieces], out=part)
    return np.array(headers, np.int64), questions
