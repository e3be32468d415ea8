"""Reordering, selecting and thinning the bags of a batch."""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch import Tensor

from ...calls import call
from .defining import composite, opaque, resizable, step, unknown_size
from .offsets import check_ascending, complete_cumsum, require

Features = tuple[Tensor, Tensor, Tensor | None]
_OPTIONAL = "Tensor? weights=None, SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)"


def _permuted_shapes(
    values: Tensor, weights: Tensor | None, permute: Tensor, lengths: Tensor, total: int | None
) -> list[Tensor]:
    size = unknown_size() if total is None else total
    moved = [x.new_empty((size, *x.shape[1:])) for x in (values, weights) if x is not None]
    return [lengths.new_empty((permute.shape[0], lengths.shape[1])), *moved]


@step(_permuted_shapes)
def _permuted(
    values: Tensor, weights: Tensor | None, permute: Tensor, lengths: Tensor, total: int | None
) -> list[Tensor]:
    try:
        results = call("permute_sparse_features", values, (permute, lengths, values, weights), {})
    except ValueError:
        # A batch may lie at the start of longer buffers.
        if not 0 <= (used := int(lengths.sum())) < len(values):
            raise
        cut = (values[:used], None if weights is None else weights[:used])
        results = call("permute_sparse_features", values, (permute, lengths, *cut), {})
    if total is not None and total != results[1].shape[0]:
        raise ValueError(
            f"the permuted lengths were said to sum to {total}, but they sum to {len(results[1])}"
        )
    if weights is None and values.is_floating_point():  # Embeddings, which are costly to copy.
        return list(results[:2])
    return [resizable(result) for result in results if result is not None]


@composite(f"permute_2D_sparse_data(Tensor permute, Tensor lengths, Tensor values, {_OPTIONAL}")
def permute_2d(
    permute: Tensor, lengths: Tensor, values: Tensor, weights: Tensor | None, total: int | None
) -> Features:
    if lengths.ndim != 2:
        raise ValueError(f"lengths must be [features, batch], not {tuple(lengths.shape)}")
    if weights is not None and weights.shape[0] != values.shape[0]:
        raise ValueError(f"there are {weights.shape[0]} weights for {values.shape[0]} values")
    is_trained = values.requires_grad or (weights is not None and weights.requires_grad)
    if not (is_trained and torch.is_grad_enabled()):
        lengths, values, *rest = _permuted(values, weights, permute, lengths, total)
        return lengths, values, rest[0] if rest else None
    places = torch.arange(values.shape[0], device=values.device)
    lengths, sources = _permuted(places, None, permute, lengths, total)
    moved = None if weights is None else weights.index_select(0, sources)
    return lengths, values.index_select(0, sources), moved


@composite(
    "permute_2D_sparse_data_input1D(Tensor permute, Tensor lengths, Tensor values, SymInt stride,"
    f" {_OPTIONAL}"
)
def permute_flat_2d(
    permute: Tensor, lengths: Tensor, values: Tensor, stride: int, *others: Any
) -> Features:
    if stride == 0 and lengths.numel() == 0:  # Nothing says how many features there are.
        permute = permute[:0]
    features = _features_in(lengths, stride)
    lengths, values, weights = permute_2d(
        permute, lengths.reshape(features, stride), values, *others
    )
    return lengths.view(-1), values, weights


def _features_in(lengths: Tensor, batch_size: int) -> int:
    count = lengths.numel()
    if batch_size < 0 or (count % batch_size if batch_size else count):
        raise ValueError(f"{count} lengths are not a whole number of batches of {batch_size}")
    return count // batch_size if batch_size else 0


@composite(f"permute_1D_sparse_data(Tensor permute, Tensor lengths, Tensor values, {_OPTIONAL}")
def permute_1d(permute: Tensor, lengths: Tensor, values: Tensor, *others: Any) -> Features:
    return permute_flat_2d(permute, lengths, values, 1, *others)


@composite(
    "keyed_jagged_index_select_dim1(Tensor values, Tensor lengths, Tensor offsets, Tensor indices,"
    " SymInt batch_size, Tensor? weights=None, SymInt? selected_lengths_sum=None) -> Tensor[]"
)
def select_samples(
    values: Tensor, lengths: Tensor, offsets: Tensor, indices: Tensor, batch_size: int, *others: Any
) -> list[Tensor]:
    """The samples at `indices` of every feature, as values, lengths and any weights."""
    bags = _bags_of_samples(lengths, offsets, indices, batch_size)
    lengths, values, weights = permute_1d(bags, lengths, values, *others)
    return [values, lengths] if weights is None else [values, lengths, weights]


@step(
    lambda lengths, offsets, indices, batch_size: indices.new_empty(
        _features_in(lengths, batch_size) * indices.numel(), dtype=torch.int64
    )
)
def _bags_of_samples(lengths: Tensor, offsets: Tensor, indices: Tensor, batch_size: int) -> Tensor:
    count, features = lengths.numel(), _features_in(lengths, batch_size)
    if offsets.numel() != count + 1:
        raise ValueError(f"{count} lengths need {count + 1} offsets, not {offsets.numel()}")
    require((offsets == complete_cumsum(lengths)).all(), "offsets are not the sums of lengths")
    bags = torch.arange(count, device=lengths.device).view(features, batch_size)
    return bags.index_select(1, indices).view(-1)


def _unique_shapes(_: Tensor, __: Tensor, offsets: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    sizes = (offsets.numel() - 1, offsets.numel())
    return *map(offsets.new_empty, sizes), *map(indices.new_empty, (unknown_size(), indices.shape))


@opaque(
    "jagged_unique_indices(Tensor hash_size_cumsum, Tensor hash_size_offsets, Tensor offsets,"
    " Tensor indices) -> (Tensor, Tensor, Tensor, Tensor)",
    _unique_shapes,
)
def unique_indices(
    first_rows: Tensor, tables: Tensor, offsets: Tensor, indices: Tensor
) -> tuple[Tensor, ...]:
    """Each table's distinct ids, sorted and spread evenly over its bags, and where each id went.

    Neighbours in `tables` bound the features of one table, which share their `first_rows`.
    """
    features, bags = first_rows.numel() - 1, offsets.numel() - 1
    if features < 1 or bags < 0 or bags % features:
        raise ValueError(f"{bags} bags are not a whole number for each of {features} features")
    check_ascending(tables, "hash_size_offsets", features)
    check_ascending(offsets, "offsets", indices.numel())
    bounds, firsts, batch = sorted(set(tables.tolist())), first_rows.tolist(), bags // features
    edges = offsets[[batch * feature for feature in bounds]].tolist()
    if bounds[:1] + bounds[-1:] != [0, features] or edges[0] or edges[-1] != indices.numel():
        raise ValueError("hash_size_offsets must cover every feature, and offsets every id")
    lengths, distinct, places, seen = [], [], [], 0
    for (first, last), (start, end) in zip(*map(itertools.pairwise, (bounds, edges)), strict=True):
        if len(set(firsts[first:last])) != 1:
            raise ValueError(f"hash_size_cumsum differs among one table's features, from {first}")
        ids, place = indices[start:end].unique(return_inverse=True)
        slots = torch.arange((last - first) * batch, dtype=offsets.dtype, device=offsets.device)
        each, longer = divmod(len(ids), max(len(slots), 1))
        lengths.append((slots < longer).to(slots.dtype) + each)
        distinct.append(ids)
        places.append(place + seen)
        seen += len(ids)
    joined = torch.cat(lengths)
    return joined, complete_cumsum(joined), torch.cat(distinct), torch.cat(places).to(indices.dtype)
