"""Reordering and regrouping the columns of pooled embeddings."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...calls import call
from .defining import composite, linear, step

Names = Sequence[Sequence[str]]
Widths = Sequence[Sequence[int]]
_GROUPS = "str[][] keys, int[][] lengths, str[][] groups"


@functools.lru_cache(maxsize=256)
def _blocks(edges: tuple[int, ...], order: tuple[int, ...], *inverse: tuple[int, ...]) -> Any:
    """The kernel's `dims` and `permutation`, checked against the inverse that the gradient uses."""
    widths = [end - start for start, end in itertools.pairwise(edges)]
    if sorted(order) != list(range(len(widths))):
        raise ValueError(f"permute_list must name each of {len(widths)} blocks once: {order}")
    moved = tuple(itertools.accumulate((widths[block] for block in order), initial=0))
    if edges[0] or inverse != (moved, tuple(sorted(order, key=order.__getitem__))):
        raise ValueError(
            "offset_dim_list must start at 0, and inv_offset_dim_list and inv_permute_list must"
            " undo the permutation"
        )
    return np.array(widths, np.int64), np.array(order, np.int64)


@step(lambda pooled, *_: pooled.new_empty(pooled.shape))
def _permuted_columns(
    pooled: Tensor, edges: Tensor, order: Tensor, inverse_edges: Tensor, inverse_order: Tensor
) -> Tensor:
    lists = [tuple(each.tolist()) for each in (edges, order, inverse_edges, inverse_order)]
    permuted: Tensor = call("permute_pooled_embeddings", pooled, (pooled, *_blocks(*lists)), {})
    return permuted


_permute = linear(
    _permuted_columns,
    lambda gradient, _, *lists: _permuted_columns(gradient, *lists[2:], *lists[:2]),
)
for _suffix in ("", "_split"):
    composite(
        f"permute_pooled_embs_auto_grad{_suffix}(Tensor pooled_embs, Tensor offset_dim_list,"
        " Tensor permute_list, Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor"
    )(_permute)


class Move(NamedTuple):
    """A block of columns, from one of the inputs to one of the results."""

    source: int
    target: int
    source_start: int
    target_start: int
    width: int


def _moves(keys: Names, lengths: Widths, groups: Names) -> tuple[list[Move], list[int]]:
    """Also the width of each result."""
    blocks = {}
    for source, (names, widths) in enumerate(zip(keys, lengths, strict=True)):
        starts = itertools.accumulate(widths, initial=0)
        for name, width in zip(names, widths, strict=True):
            blocks[name] = (source, next(starts), width)
    moves, totals = [], [0] * len(groups)
    for target, names in enumerate(groups):
        for name in names:
            if name not in blocks:
                raise ValueError(f"groups has {name!r}, which is not among the keys")
            source, start, width = blocks[name]
            moves.append(Move(source, target, start, totals[target], width))
            totals[target] += width
    return moves, totals


@composite(f"kt_regroup_arguments(Tensor embs, {_GROUPS}) -> (Tensor, Tensor, Tensor, int[])")
def regroup_arguments(beside: Tensor, keys: Names, lengths: Widths, groups: Names) -> Any:
    """The moves, and the widths before and after. Models store them, so they are FBGEMM's.

    A move's last number chains those of one block. It is the row of the next, or else the number
    of rows, and is negated after the first. A block that moves once has 0.
    """
    moves, totals = _moves(keys, lengths, groups)
    rows, latest = [[*move, 0] for move in moves], dict[tuple[int, int], int]()
    for at, move in enumerate(moves):
        if (before := latest.get((move.source, move.source_start))) is not None:
            rows[before][-1], rows[at][-1] = -at if rows[before][-1] else at, -len(moves)
        latest[move.source, move.source_start] = at
    table, *widths = (
        torch.tensor(numbers, dtype=torch.int32, device=beside.device)
        for numbers in (rows, [*map(sum, lengths)], totals)
    )
    return table.view(len(rows), 6), *widths, totals


def _summed_shapes(inputs: list[Tensor], *others: Any) -> list[Tensor]:
    return [inputs[0].new_empty((inputs[0].shape[0], width)) for width in others[-1]]


@step(_summed_shapes)
def _moved_columns(
    inputs: list[Tensor], table: Tensor, before: Tensor, after: Tensor, widths: list[int]
) -> list[Tensor]:
    """Columns that several moves reach get their sum, so this is its own gradient."""
    height, given = inputs[0].shape[0], [tuple(each.shape) for each in inputs]
    if given != [(height, width) for width in before.tolist()] or after.tolist() != widths:
        raise ValueError(
            f"the embeddings have the shapes {given} and out_lengths is {widths},"
            f" but in_shapes is {before.tolist()} and out_shapes is {after.tolist()}"
        )
    if len({each.dtype for each in inputs}) > 1:
        raise TypeError("the embeddings must have one dtype")
    moves = [Move(*row[:5]) for row in table.tolist()]
    blocks: list[list[tuple[int, Tensor]]] = [[] for _ in widths]
    for move in moves:
        if min(move) < 0 or move.source >= len(inputs) or move.target >= len(widths):
            raise ValueError(f"permutes has the row {list(move)}, which is out of range")
        block = inputs[move.source].narrow(1, move.source_start, move.width)
        blocks[move.target].append((move.target_start, block))
    return [_joined(inputs[0], *each) for each in zip(blocks, widths, strict=True)]


def _joined(model: Tensor, blocks: list[tuple[int, Tensor]], width: int) -> Tensor:
    blocks.sort(key=lambda each: each[0])
    edges = list(itertools.accumulate((block.shape[1] for _, block in blocks), initial=0))
    if blocks and edges == [*(start for start, _ in blocks), width]:
        return torch.cat([block for _, block in blocks], 1)
    joined = model.new_zeros((model.shape[0], width))
    for start, block in blocks:
        joined.narrow(1, start, block.shape[1]).add_(block)
    return joined


class _Regrouping(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, widths: list[int], *tensors: Tensor) -> tuple[Tensor, ...]:
        table, before, after, *pooled = tensors
        context.save_for_backward(table, before, after)
        context.widths = [each.shape[-1] for each in pooled]
        return tuple(_moved_columns(pooled, table, before, after, widths))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        table, before, after = context.saved_tensors
        back = torch.stack([table[:, column] for column in (1, 0, 3, 2, 4)], 1)
        return *[None] * 4, *_moved_columns(list(gradients), back, after, before, context.widths)


@composite(
    "permute_multi_embedding(Tensor[] pooled_embs, Tensor permutes, Tensor in_shapes,"
    " Tensor out_shapes, SymInt[] out_lengths) -> Tensor[]"
)
def permute_multi_embedding(
    pooled: list[Tensor], table: Tensor, before: Tensor, after: Tensor, widths: list[int]
) -> list[Tensor]:
    if not pooled:
        raise ValueError("pooled_embs is empty")
    return list(_Regrouping.apply(widths, table, before, after, *pooled))


@composite(f"regroup_keyed_tensor(Tensor[] pooled_embs, {_GROUPS}) -> Tensor[]")
def regroup_keyed_tensor(pooled: list[Tensor], *names: Any) -> list[Tensor]:
    if not pooled:
        raise ValueError("pooled_embs is empty")
    return permute_multi_embedding(pooled, *regroup_arguments(pooled[0], *names))
