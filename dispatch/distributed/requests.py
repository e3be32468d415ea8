"""One rank's batch: cut into a piece for each shard, and put together from the answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays.holders import HOST, Array
from ..ops.bags.faults import outside
from ..ops.bags.features import diagnose_features, features_of, remapped, wrapped_features
from ..ops.bags.modes import feature_modes
from ..ops.bags.rounding import result_type
from ..ops.bags.table_batched_embedding_bag import SPEC, GroupOperands
from ..ops.training.gradients import as_grad
from ..runtime.calls import call_unforced
from ..runtime.spec import Arguments
from ..tables.group import TableGroup
from ..tables.group_arguments import PRUNED
from .placement import Shard


class Piece(NamedTuple):
    """The part of a feature's bags that one shard holds, in the shard's own row numbers.

    `positions` are the ids' places in the whole batch, kept only when nothing is pooled.
    """

    feature: int
    lengths: NDArray[Any]
    rows: NDArray[Any]
    weights: NDArray[Any] | None
    positions: NDArray[Any] | None


class Request:
    """Checks a batch as the one-process op would. `pieces[rank]` is what that rank is asked."""

    def __init__(
        self,
        outline: TableGroup,
        shards: Mapping[int, Sequence[Shard]],
        ranks: int,
        arguments: Arguments,
    ) -> None:
        signature, operands = SPEC.examine(Arguments(outline, *arguments.args, **arguments.kwargs))
        assert signature.device == HOST
        call = wrapped_features(signature, GroupOperands(*operands))
        _, indices, offsets, batch, weights, skip = call
        self.modes = feature_modes(signature)
        self._pools = signature["mode"] != "none"
        self._result_type = result_type(signature)
        self.batch: int = batch
        self.is_weighted = weights is not None
        self.pieces: list[list[Piece]] = [[] for _ in range(ranks)]
        self._dims, self._lookups = outline.dims, len(indices)
        self._features = list(features_of(call))
        lengths = np.diff(offsets).astype(np.int64).reshape(len(self._dims), batch)
        limits = [outline.id_limit(table) for table in outline.feature_table_map]
        invalid = outside(indices, np.repeat(limits, lengths.sum(axis=1)))
        has_invalid = bool(invalid.any())
        if has_invalid and not skip:
            diagnose_features(signature, call)
        # For each feature, how many entries of each bag count, and how many are real rows.
        self._counted, self._found = lengths, lengths.copy()
        for table, bags, start, _, number in self._features:
            stop = start + len(bags.indices)
            positions = None if self._pools else np.arange(start, stop)
            piece = Piece(number, lengths[number], bags.indices, bags.weights, positions)
            if has_invalid:
                piece = _keeping(piece, ~invalid[start:stop])
                self._counted[number] = piece.lengths
            if outline.index_remapping[table] is not None:
                rows = remapped(outline, table, piece.rows)
                piece = _keeping(piece._replace(rows=rows), rows != PRUNED)
            self._found[number] = piece.lengths
            for shard, part in zip(shards[table], _split(piece, shards[table]), strict=True):
                self.pieces[shard.rank].append(part)

    def lookups_at(self, rank: int) -> int:
        return sum(len(piece.rows) for piece in self.pieces[rank])

    def answer_size(self, rank: int) -> int:
        if not self._pools:
            return self.lookups_at(rank) * self._dims[0]
        return self.batch * sum(self._dims[piece.feature] for piece in self.pieces[rank])

    def combined(self, answers: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """The result, from each rank's sums, maxima or rows. Ranks are taken in order."""
        if not self._pools:
            rows = np.zeros((self._lookups, self._dims[0]), self._result_type)
            for pieces, answer in zip(self.pieces, answers, strict=True):
                if answer.size:
                    places = np.concatenate([piece.positions for piece in pieces])
                    with np.errstate(all="ignore"):
                        rows[places] = answer.reshape(len(places), -1)
            return rows
        pooled = np.empty((self.batch, sum(self._dims)), self._result_type)
        blocks: dict[int, NDArray[Any]] = {}
        with np.errstate(all="ignore"):
            for pieces, answer in zip(self.pieces, answers, strict=True):
                parts, column = answer.reshape(self.batch, len(answer) // max(self.batch, 1)), 0
                for piece in pieces if self.batch else ():
                    part = parts[:, column : (column := column + self._dims[piece.feature])]
                    self._merge(blocks.setdefault(piece.feature, part), part, piece)
            for feature, block in blocks.items():
                self._finish(block, feature)
                pooled[:, self._features[feature].columns] = block
        return pooled

    def spread(self, grad: Any, parts: Sequence[NDArray[Any]]) -> None:
        """Write each rank's part of the result's gradient, laid out as its answer would be."""
        if "max" in self.modes:
            raise ValueError("an update's mode must be 'sum', 'mean' or 'none', not 'max'")
        shape = (self.batch, sum(self._dims)) if self._pools else (self._lookups, self._dims[0])
        grad = as_grad(grad, shape, HOST)
        for pieces, part in zip(self.pieces, parts, strict=True):
            if part.size:
                blocks = [self._gradient_of(piece, grad) for piece in pieces]
                rows = part.reshape(self.batch, -1) if self._pools else part.reshape(-1, shape[1])
                np.concatenate(blocks, axis=int(self._pools), out=rows)

    def _gradient_of(self, piece: Piece, grad: Array) -> Array:
        if not self._pools:
            return grad[piece.positions]
        block = grad[:, self._features[piece.feature].columns]
        if self.modes[piece.feature] != "mean":
            return block
        with np.errstate(all="ignore"):
            return block / np.maximum(self._counted[piece.feature], 1).astype(np.float32)[:, None]

    def _merge(self, block: NDArray[Any], part: NDArray[Any], piece: Piece) -> None:
        """`block` is the feature's first answer, into which the others go."""
        is_max = self.modes[piece.feature] == "max"
        if is_max:
            part[piece.lengths == 0] = -np.inf
        if part is not block:
            (np.maximum if is_max else np.add)(block, part, out=block)

    def _finish(self, block: NDArray[Any], feature: int) -> None:
        mode, counted, found = self.modes[feature], self._counted[feature], self._found[feature]
        if mode == "mean":
            block /= np.maximum(counted, 1).astype(np.float32)[:, None]
        elif mode == "max":  # A pruned row reads as zeros, and so does an empty bag.
            np.maximum(block, 0, out=block, where=((found < counted) | (counted == 0))[:, None])


def _keeping(piece: Piece, kept: NDArray[np.bool_]) -> Piece:
    kept_before = np.concatenate([[0], np.cumsum(kept)])
    lengths = np.diff(kept_before[np.concatenate([[0], np.cumsum(piece.lengths)])])
    return Piece(piece.feature, lengths, *(None if a is None else a[kept] for a in piece[2:]))  # type: ignore[arg-type]


def _split(piece: Piece, shards: Sequence[Shard]) -> list[Piece]:
    if len(shards) == 1:
        return [piece]
    # Weights and positions never come together, so either can travel as the companion.
    companion = piece.positions if piece.weights is None else piece.weights
    lengths, rows, moved, _ = call_unforced(
        "block_bucketize", piece.lengths[None], piece.rows, [shards[0].stop], len(shards), companion
    )
    parts, start = [], 0
    for own in lengths[:, 0]:
        part = slice(start, start := start + int(own.sum()))
        extras = (None if array is None else moved[part] for array in piece[3:])
        parts.append(Piece(piece.feature, own, rows[part], *extras))
    return parts
