"""The gradients of the rows that bags used, with NumPy. No dense gradient is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...arrays.convert import as_flag, as_floats
from ...arrays.holders import Array
from ...arrays.reading import as_array
from ...runtime.errors import InvalidInput
from ...runtime.recipes import Recipe
from ...runtime.signature import Signature
from ...tables.formats import has_direct_rows
from ...tables.table import Table
from ..bags.faults import check_offsets, diagnose_indices, outside
from ..bags.forms import NO_PADDING, Bags, as_bags, as_padding, bag_edges
from ..bags.guarded import GuardedBags, guarded_bags, guarded_padding
from ..bags.pooling import Pooling
from ..bags.wrapping import wrapped


def as_grad(
    value: Any, shape: tuple[int, int], device: str, dtype: DTypeLike = np.float32
) -> Array:
    """A matrix with contiguous rows. A column slice of a larger gradient is not copied."""
    grad = as_array(value, "grad", device)
    if grad.shape != shape:
        raise ValueError(f"grad has shape {grad.shape}, but the look-up's result has shape {shape}")
    if grad.dtype == dtype and has_direct_rows(grad):
        return grad
    return as_floats(grad, "grad", device, dtype)


def as_gradient_inputs(
    table: Table, given: tuple[Any, ...], grad: Any, padding_idx: Any, bounds: str
) -> tuple[Bags, Array, int]:
    """`given` are a look-up's indices, offsets, lengths, weights and `include_last_offset`."""
    indices, offsets, lengths, weights, closed = given
    real = table.format.row.sum_type
    closed = as_flag(closed, "include_last_offset")
    bags = as_bags(indices, offsets, lengths, weights, closed, table.device, real, bounds)
    grad = as_grad(grad, (bags.count, table.dim), table.device, real)
    return bags, grad, NO_PADDING if padding_idx is None else as_padding(padding_idx, table.rows)


def guarded_gradient_inputs(call: Recipe, given: Any) -> tuple[GuardedBags, Any, Any]:
    """What `as_gradient_inputs` returns, for an op's `guard`."""
    bags = guarded_bags(call, Bags(given.indices, given.offsets, given.bag_count, given.weights))
    call.size("grad", equals=bags.batch)
    return bags, call.passed("grad", given.grad), guarded_padding(call, given.padding)


class Uses(NamedTuple):
    """Row `rows[i]` receives `factors[i] * grad[bags[i]]`."""

    rows: NDArray[np.int64]
    bags: NDArray[np.int64]
    factors: NDArray[np.float64]

    def where(self, kept: NDArray[Any]) -> Uses:
        return Uses(self.rows[kept], self.bags[kept], self.factors[kept])

    @staticmethod
    def joined(parts: Sequence[Uses]) -> Uses:
        return Uses(*map(np.concatenate, zip(*parts, strict=True)))


def uses_of(bags: Bags, mode: str, kept: NDArray[np.bool_]) -> Uses:
    """For checked bags. Entries that are not `kept` do not count in the mean either.

    With the mode "none", each entry is a bag of its own.
    """
    total = len(bags.indices)
    lengths = np.diff(bag_edges(bags.offsets, total, 0, bags.count))
    weights = np.ones(total) if bags.weights is None else bags.weights.astype(np.float64)
    owners = np.arange(total) if mode == "none" else np.repeat(np.arange(bags.count), lengths)
    uses = Uses(bags.indices.astype(np.int64), owners, weights).where(kept)
    if mode == "mean":
        return uses._replace(factors=uses.factors / np.bincount(uses.bags)[uses.bags])
    return uses


def checked_uses(signature: Signature, call: Any) -> tuple[Uses, NDArray[np.bool_]]:
    """For the operands of a gradient of one table: the uses, and which indices they are."""
    check_offsets(call.offsets, call.bag_count, len(call.indices))
    call = wrapped(signature, call, call.rows)
    invalid = outside(call.indices, call.rows)
    if not call.skip and invalid.any():
        raise InvalidInput
    kept = ~invalid & (call.indices != call.padding)
    bags = Bags(call.indices, call.offsets, call.bag_count, call.weights)
    return uses_of(bags, signature["mode"], kept), kept


def diagnose_uses(signature: Signature, call: Any) -> Any:
    """Raise the error for the first fault. After a mere warning, give operands for a retry."""
    check_offsets(call.offsets, call.bag_count, len(call.indices))
    is_warning = not call.skip and diagnose_indices(
        signature["bounds"], wrapped(signature, call, call.rows).indices, call.offsets, call.rows
    )
    return call._replace(skip=True) if is_warning else None


def summed_by_row(
    uses: Uses, grad: NDArray[Any], dtype: DTypeLike
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The sorted unique rows and their gradients: each row is a bag of the gradient's rows."""
    uses = uses.where(np.argsort(uses.rows, kind="stable"))
    starts = np.flatnonzero(np.diff(uses.rows, prepend=-1))
    sums = np.empty((len(starts), grad.shape[1]), dtype)
    bags = Bags(uses.bags, starts, len(starts), uses.factors.astype(dtype))
    Pooling(bags, "sum", len(grad)).run(lambda rows: grad[rows].astype(dtype, copy=False), sums)
    return uses.rows[starts], sums
