"""A table's gradient as the look-ups that caused it, and the sums of such parts."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .calls import HALVES, call, counting, summed_type, type_name
from .layouts import Layout
from .private import sparse_ids, sparse_values, storage_at


class Part(NamedTuple):
    """Bags of one table, and a row of `grad` for each. An id outside the table is left out.

    Without `offsets`, which end with the count, each id is a bag. Under `is_summed`, the ids are
    sorted, unique and inside the table. Nothing ever writes to a part's tensors.
    """

    ids: Tensor
    grad: Tensor
    offsets: Tensor | None = None
    weights: Tensor | None = None
    mode: str = "sum"
    is_summed: bool = False

    def edges(self) -> Tensor:
        if self.offsets is None:
            return torch.arange(self.ids.shape[0] + 1, device=self.ids.device)
        return self.offsets

    def summed(self, rows: int, table: Any = None) -> Part:
        """One gradient for each row that was used. Only mode "max" needs the table."""
        if self.is_summed:
            used_here(self.ids, self.grad)
            return self
        table = _of_shape(rows, self.grad) if table is None else table
        ids, sums = self._call("embedding_bag_backward", table, per_sample_weights=self.weights)
        return Part(ids, sums, is_summed=True)

    def for_weights(self, table: Any) -> Tensor:
        return self._call("per_sample_weights_backward", table)

    def as_sum(self) -> Part:
        """The same gradient, with a mean's divisors applied."""
        if self.mode != "mean":
            return self
        edges = self.edges()
        kept = torch.nn.functional.pad((self.ids >= 0).cumsum(0), (1, 0))[edges.long()]
        return self._replace(grad=self.grad / kept.diff().clamp(min=1)[:, None], mode="sum")

    def _call(self, op: str, table: Any, **options: Any) -> Any:
        ids, offsets = self.ids, self.offsets
        used_here(ids, offsets, self.weights, self.grad)
        args = table, ids, counting(ids.shape[0] + 1, ids) if offsets is None else offsets
        options |= {"mode": self.mode, "include_last_offset": True, "bounds": "skip"}
        return call(op, ids, (*args, self.grad.contiguous()), options)


class Batch:
    """One call on a group, and its result's gradient. A step can take it whole."""

    def __init__(
        self, bags: Part, layout: Layout, dims: Sequence[int], remappings: Sequence[Any]
    ) -> None:
        self.bags, self.layout, self.dims, self.remappings = bags, layout, dims, remappings

    @functools.cached_property
    def features(self) -> list[tuple[int, Part]]:
        """Each feature's table and part. Finding them waits for a GPU."""
        (ids, grad, offsets, weights, *_), modes = self.bags, self.layout.modes
        assert offsets is not None
        used_here(ids, offsets, weights, grad)
        size = (len(offsets) - 1) // len(modes)
        edges = offsets[::size].tolist() if size else [0] * (len(modes) + 1)
        columns = list(itertools.accumulate(self.dims, initial=0))
        found = []
        for at, (table, mode) in enumerate(zip(self.layout.features, modes, strict=True)):
            own = slice(edges[at], edges[at + 1])
            if mode == "none":
                part = Part(ids[own], grad[own])
            else:
                part = Part(
                    ids[own],
                    grad[:, columns[at] : columns[at + 1]],
                    offsets[at * size : (at + 1) * size + 1] - edges[at],
                    None if weights is None else weights[own],
                    mode,
                )
            remapping = self.remappings[table]
            found.append((table, part if remapping is None else _remapped(part, remapping)))
        return found


class Share(NamedTuple):
    """What a batch gives one of its tables."""

    batch: Batch
    table: int


def part_of_sparse(grad: Tensor) -> Part:
    """Over the memory of a tensor that is sparse in its rows."""
    values = sparse_values(grad)
    return Part(sparse_ids(grad)[0], values.float() if values.dtype in HALVES else values)


def without_row(ids: Tensor, row: int) -> Tensor:
    """Ids for a part that leaves the padding row out."""
    ids = ids.long()
    return ids.masked_fill(ids == row, -1)


def listed(parts: Sequence[Part | Share]) -> list[Part]:
    found: list[Part] = []
    for part in parts:
        if isinstance(part, Part):
            found.append(part)
        else:
            found += (own for table, own in part.batch.features if table == part.table)
    return found


def joined(parts: Sequence[Part]) -> Part:
    """Several parts of one table as one, with their bags in turn."""
    if len(parts) == 1:
        return parts[0]
    for part in parts:
        used_here(*part[:4])
    parts = [part.as_sum() for part in parts]
    ids, grad = torch.cat([part.ids for part in parts]), torch.cat([part.grad for part in parts])
    return Part(ids, grad, offsets_in_turn(parts), weights_in_turn(parts))


def offsets_in_turn(parts: Sequence[Part]) -> Tensor | None:
    """Those of all the parts' bags, or None if each of them is one id."""
    if all(part.offsets is None for part in parts):
        return None
    starts = itertools.accumulate((part.ids.shape[0] for part in parts), initial=0)
    edges = [part.edges().long() + start for part, start in zip(parts, starts, strict=False)]
    return torch.cat([edges[0], *(each[1:] for each in edges[1:])])


def weights_in_turn(parts: Sequence[Part]) -> Tensor | None:
    if all(part.weights is None for part in parts):
        return None
    return torch.cat(
        [p.grad.new_ones(len(p.ids)) if p.weights is None else p.weights for p in parts]
    )


def dense(summed: Part, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    zeros = summed.grad.new_zeros(shape, dtype=dtype)
    return zeros.index_copy_(0, summed.ids, summed.grad.to(dtype))


def sparse(single: Part, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Of a part whose bags are single ids inside the table."""
    ids, values = single.ids.long()[None], single.grad.to(dtype)
    options: Any = {"is_coalesced": single.is_summed, "check_invariants": False}
    return torch.sparse_coo_tensor(ids, values, shape, device=values.device, **options)


def used_here(*tensors: Tensor | None) -> None:
    """They were made on a look-up's stream, whose allocator must wait for this one to free them."""
    for tensor in tensors:
        if tensor is not None and tensor.is_cuda:
            tensor.record_stream(torch.cuda.current_stream(tensor.device))


def _remapped(part: Part, remapping: Tensor) -> Part:
    """A pruned row is left out, but it counts in the mean and may be the maximum."""
    if part.mode == "max":
        raise NotImplementedError('mode="max" has no gradient through an index_remapping')
    ids = part.ids.clamp(0, len(remapping) - 1)  # A GPU has yet to report a bad one.
    return part.as_sum()._replace(ids=remapping[ids].masked_fill(ids != part.ids, -1))


def _of_shape(rows: int, grad: Tensor) -> Any:
    """Stands for a table of which an op needs only the shape. Nothing may read it."""
    if grad.is_cpu:
        return _zeros(rows, grad.shape[1], type_name(summed_type(grad)))
    memory = storage_at(grad.data_ptr(), grad.device, rows * grad.shape[1] * grad.itemsize)
    return grad.new_empty(0).set_(memory, 0, (rows, grad.shape[1]))


@functools.lru_cache(maxsize=1024)
def _zeros(rows: int, dim: int, dtype: str) -> Any:
    return np.broadcast_to(np.zeros(dim, dtype), (rows, dim))
