"""The steps that are dispatched ops. Each is given the function that calls an op."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.holders import Array
from ..arrays.jagged import Jagged, offsets_of
from ..tables.group import TableGroup

Call = Callable[..., Any]
# Fewer pooled values are copied sooner than a place for them is made.
WORTH_NO_COPY = 8192


def linear(call: Call, x: Array, weight: Any, bias: Array, activation: str | None) -> Array:
    return call("linear", x, weight, bias, activation=activation)


def gemm(call: Call, a: Array, b: Array) -> Array:
    return call("gemm", a, b)


def top_k(call: Call, table: Any, queries: Array, k: int) -> Any:
    return call("top_k", table, queries, k)


def find_ids(call: Call, slots: Array, ids: Array, salt: int) -> Array:
    return call("find_ids", slots, ids, salt)


def jagged_to_padded_dense(
    call: Call, values: Array, offsets: Array, length: int, padding: Array
) -> Array:
    return call("jagged_to_padded_dense", values, offsets, length, padding.item())


def embedding_bag(
    call: Call,
    table: Any,
    ids: Array,
    offsets: Array,
    weights: Array,
    mode: str,
    padding: int | None,
    is_closed: bool,
) -> Array:
    """Without `offsets`, each row of `ids` is a bag."""
    return call(
        "embedding_bag",
        table,
        ids,
        offsets,
        per_sample_weights=weights,
        mode=mode,
        padding_idx=padding,
        include_last_offset=is_closed,
    )


def table_batched_embedding_bag(
    call: Call,
    group: TableGroup,
    ids: Array,
    offsets: Array,
    weights: Array,
    mode: Any,
    before: int,
    *beside: Array,
) -> Array:
    """Pools straight into a matrix with the columns of `beside`, `before` of which come first.

    Without `offsets` each bag has one id, and `ids` is [features * batch] or [batch, features].
    """
    if offsets is None:
        ids = ids.T.ravel()
        offsets = np.arange(len(ids) + 1)
    op, width = "table_batched_embedding_bag", group.format.width
    if not beside or len(beside[0]) * width < WORTH_NO_COPY:
        pooled = call(op, group, ids, offsets, per_sample_weights=weights, mode=mode)
        return np.concatenate((*beside[:before], pooled, *beside[before:]), 1) if beside else pooled
    widths = [part.shape[1] for part in beside]
    edges = [0, *itertools.accumulate([*widths[:before], width, *widths[before:]])]
    joined = np.empty((len(beside[0]), edges[-1]), np.float32)
    places = [joined[:, start:stop] for start, stop in itertools.pairwise(edges)]
    call(op, group, ids, offsets, per_sample_weights=weights, mode=mode, out=places.pop(before))
    for place, part in zip(places, beside, strict=True):
        place[...] = part
    return joined


def join_bags(*parts: Array) -> Jagged:
    """Each feature's ids and offsets, as `embedding_bag` takes them, in a group's layout."""
    ids, starts = parts[::2], []
    for values, offsets in zip(ids, parts[1::2], strict=True):
        starts.append(np.arange(len(values)) * values.shape[1] if offsets is None else offsets)
    edges, ends = np.array(starts, np.int64), offsets_of([values.size for values in ids])
    # The op sees only the first feature's first offset for what it is.
    if edges[:, :1].any():
        raise ValueError(f"offsets must start at 0, not at {edges[edges[:, 0] != 0][0, 0]}")
    edges += ends[:-1, None]
    return Jagged(np.concatenate(ids, axis=None), np.append(edges, ends[-1]))
