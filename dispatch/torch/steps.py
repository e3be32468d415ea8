"""Stepping tables that share a rule, its settings and a step count, in as few calls as can be."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..optim import Optimizer
from .calls import call, counting
from .layouts import Layout, Rows, unowned_group
from .memory import remembered, unowned
from .parts import (
    Batch,
    Part,
    Share,
    joined,
    listed,
    offsets_in_turn,
    part_of_sparse,
    used_here,
    weights_in_turn,
)
from .row_gradient import RowGradient
from .stored_weight import stored_in

# A gradient of more values has a call of its own, since joining it to others would copy it.
MOST_JOINED = 1 << 20


class Update(NamedTuple):
    weight: Tensor
    parts: list[Part | Share]
    state: Sequence[Tensor]
    rate: float


class _Call(NamedTuple):
    updates: Sequence[Update]
    features: tuple[int, ...]
    bags: Part
    mode: Any
    remappings: Sequence[Tensor | None] = ()


def parts_of(grad: Any, *, every_row: bool) -> list[Part | Share]:
    """Of a dense tensor, `every_row`, or those that are not all zero."""
    if type(grad) is RowGradient:
        if grad.contents.dense is None:
            return grad.contents.parts or [grad.summed()]
        grad = grad.contents.dense
    if grad.is_sparse:
        if grad.sparse_dim() == 1:
            return [part_of_sparse(grad)]
        grad = grad.to_dense()
    if every_row:
        return [Part(torch.arange(len(grad), device=grad.device), grad)]
    rows = grad.ne(0).any(1).nonzero()[:, 0]
    return [Part(rows, grad[rows])]


def is_ready(state: Tensor, weight: Tensor) -> bool:
    """The op would step a copy of any other state, and the tensor would fall behind."""
    is_plain = type(state) is Tensor and state.dtype is torch.float32 and state.is_contiguous()
    return is_plain and state.device == weight.device


def step_tables(
    kind: type[Optimizer], settings: dict[str, Any], count: int, updates: list[Update]
) -> None:
    """Take the step after `count` others. The tables are on one device."""
    for own, features, bags, mode, remappings in _calls(updates):
        weights, _, states, rates = zip(*own, strict=True)
        tables = [*map(stored_in, weights)]
        is_remapped = tuple([each is not None for each in remappings]) or (False,) * len(own)
        tensors = tables + [each for each in remappings if each is not None]
        state = [*itertools.chain(*states)]
        key = kind, len(tensors), _layout(features, is_remapped)
        group, rule = remembered(tensors + state, key, functools.partial(_group_and_rule, settings))
        for name, value in settings.items():
            if getattr(rule, name) != value:
                setattr(rule, name, value)
        if rule.lr != (lr := rates if len(set(rates)) > 1 else rates[0]):
            rule.lr = lr
        rule.step = count
        used_here(bags.ids, bags.weights, bags.grad)
        args = group, bags.ids.contiguous(), bags.offsets, bags.grad.float().contiguous(), rule
        options = {"mode": mode, "per_sample_weights": bags.weights, "bounds": "skip"}
        call("table_batched_update", tables[0], args, options)
        torch.autograd.graph.increment_version(weights)


def _group_and_rule(settings: dict[str, Any], tensors: list[Tensor], key: Any) -> tuple[Any, Any]:
    kind, count, layout = key
    group, rule = unowned_group(tensors[:count], layout), kind(lr=0, **settings)
    state = map(unowned, tensors[count:])
    rule.state = [list(itertools.islice(state, len(kind.slots))) for _ in group.tables]
    return group, rule


@functools.lru_cache(maxsize=1024)
def _layout(features: tuple[int, ...], is_remapped: tuple[bool, ...]) -> str:
    return Layout(tuple(Rows(is_remapped=each) for each in is_remapped), features, ()).text()


def _calls(updates: list[Update]) -> Iterator[_Call]:
    batches: dict[Batch, dict[int, Update]] = collections.defaultdict(dict)
    loose: list[tuple[Update, Part]] = []
    for update in updates:
        parts = update.parts
        if len(parts) > 1:
            loose.append((update, joined(listed(parts))))
        elif isinstance(first := parts[0], Share):
            batches[first.batch][first.table] = update
        else:
            loose.append((update, first))
    for batch, shares in batches.items():
        if shares.keys() != set(batch.layout.features):
            loose += ((update, joined(listed(update.parts))) for update in shares.values())
            continue
        places = {table: at for at, table in enumerate(sorted(shares))}
        used_here(batch.bags.offsets)
        features = tuple([places[table] for table in batch.layout.features])
        remappings = [batch.remappings[table] for table in places]
        yield _Call(
            [*map(shares.__getitem__, places)], features, batch.bags, batch.layout.mode, remappings
        )
    for alike in _by_shape(loose):
        own, parts = zip(*alike, strict=True)
        yield _Call(own, tuple(range(len(own))), *_side_by_side(parts))


def _by_shape(pairs: list[tuple[Update, Part]]) -> list[list[tuple[Update, Part]]]:
    """A call takes tables with one number of bags, or single ids of tables with one width."""
    shapes = {part.grad.shape for _, part in pairs}
    has_one_batch = len({bags for bags, _ in shapes}) == 1
    if has_one_batch and max(shapes).numel() <= MOST_JOINED:
        return [pairs]
    found: dict[Hashable, list[tuple[Update, Part]]] = collections.defaultdict(list)
    for at, (update, part) in enumerate(pairs):
        bags, dim = part.grad.shape
        if bags * dim > MOST_JOINED:
            key = "alone", at
        else:
            key = ("width", dim) if part.offsets is None and not has_one_batch else ("bags", bags)
        found[key].append((update, part))
    return list(found.values())


def _side_by_side(parts: Sequence[Part]) -> tuple[Part, Any]:
    """The bags and mode of one call, in which each part is a feature."""
    ids, grads, edges, *_ = zip(*parts, strict=True)
    if not ids[0].is_cpu:
        for part in parts:
            used_here(*part[:4])
    are_single = all(each is None for each in edges)
    counts, dims = zip(*[grad.shape for grad in grads], strict=True)
    if are_single and len(set(dims)) == 1:
        offsets: Any = np.array([0, *itertools.accumulate(counts)])
        return Part(_cat(ids, 0), _cat(grads, 0), offsets), "none"
    flat, modes = _cat(ids, 0), tuple([part.mode for part in parts])
    if are_single:
        offsets = counting(flat.shape[0] + 1, flat)
    else:
        offsets = parts[0].offsets if len(parts) == 1 else offsets_in_turn(parts)
    bags = Part(flat, _cat(grads, 1), offsets, weights_in_turn(parts))
    return bags, modes[0] if len(set(modes)) == 1 else modes


def _cat(tensors: tuple[Tensor, ...], axis: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)
