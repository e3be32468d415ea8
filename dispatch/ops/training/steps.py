"""What an update makes of a table's rows and their state, with NumPy."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...optim import Step
from ...runtime.signature import Signature
from ...tables.decoding import read_rows
from ...tables.group_arguments import PRUNED
from ...tables.storage import row_chunks
from ...tables.table import Table
from ..bags.faults import outside
from ..bags.features import checked_features, remapped, wrapped_features
from ..bags.modes import feature_modes
from .gradients import Uses, summed_by_row, uses_of
from .stochastic import noise, rounded

SMALLEST_NORMAL = 2.0**-126
Gradients = tuple[NDArray[Any], NDArray[Any]]  # Sorted rows, and a gradient for each.


class Stepped(NamedTuple):
    """Some rows of the table at `position`. `values` is None if a rate of 0 keeps them."""

    position: int
    rows: NDArray[Any]
    values: NDArray[Any] | None
    moments: list[NDArray[Any]]


def stepped_rows(signature: Signature, call: Any, dtype: type) -> Iterator[Stepped]:
    """A few rows at a time, worked out in `dtype`. All input is checked before the first."""
    step, used = call.step, dict(_gradients(signature, call, dtype))
    for position, table in enumerate(call.group.tables):
        rows, sums = used.get(position) or (np.zeros(0, np.int64), np.zeros((0, table.dim), dtype))
        parts: Iterator[Gradients]
        if signature["lazy"]:
            parts = ((rows[part], sums[part]) for part in row_chunks(len(rows), 16 * table.dim))
        else:
            parts = _moving_rows(table, step.state[position], rows, sums, bool(step.weight_decay))
        for part, g in parts:
            w = read_rows(table, part, dtype)
            moments = [array[part].astype(dtype) for array in step.state[position]]
            with np.errstate(all="ignore"):
                direction = _direction(signature, step, w, g, moments)
                rate = step.rates[position]
                # 0 times an infinite direction would be NaN.
                values = w - rate * direction if np.float32(rate) else None
            yield Stepped(position, part, values, moments)


def stored(
    values: NDArray[Any], step: Step, position: int, table: Table, rows: NDArray[Any]
) -> NDArray[Any]:
    """New values of some rows, as their table holds them."""
    with np.errstate(all="ignore"):
        values = values.astype(np.float32, order="C")
        if table.dtype == "float32":
            return values
        return rounded(
            values, table.dtype, noise(step.seed, step.number, position, rows, table.dim)
        )


def _gradients(signature: Signature, call: Any, dtype: type) -> Iterator[tuple[int, Gradients]]:
    """For each table that a feature uses."""
    group, grad = call.group, call.grad
    features, modes = checked_features(wrapped_features(signature, call)), feature_modes(signature)
    table_of = operator.attrgetter("table")
    for table, same in itertools.groupby(sorted(features, key=table_of), table_of):
        parts, grads, earlier = [], [], 0
        for feature in same:
            valid = ~outside(feature.bags.indices, group.id_limit(table))
            uses = uses_of(feature.bags, modes[feature.number], valid)
            rows = remapped(group, table, uses.rows)
            parts.append(Uses(rows, uses.bags + earlier, uses.factors).where(rows != PRUNED))
            if signature["mode"] == "none":
                grads.append(grad[feature.start : feature.start + len(valid)])
            else:
                grads.append(grad[:, feature.columns])
            earlier += len(grads[-1])
        yield table, summed_by_row(Uses.joined(parts), np.concatenate(grads), dtype)


def _moving_rows(
    table: Table, state: tuple[Any, ...], used: NDArray[Any], sums: NDArray[Any], decays: bool
) -> Iterator[Gradients]:
    """The rows that have a gradient, any state or a decay."""
    for chunk in row_chunks(table.rows, 16 * table.dim):
        rows = np.arange(chunk.start, chunk.stop)
        own = slice(*np.searchsorted(used, (chunk.start, chunk.stop)))
        g = np.zeros((len(rows), table.dim), sums.dtype)
        g[used[own] - chunk.start] = sums[own]
        parts = (g, *(array[chunk] for array in state))
        moves = np.any([(part != 0).any(axis=1) for part in parts], axis=0) | decays
        yield rows[moves], g[moves]


def _direction(
    signature: Signature, step: Step, w: NDArray[Any], g: NDArray[Any], moments: list[NDArray[Any]]
) -> NDArray[Any]:
    """What the rate multiplies. It steps `moments` in place."""
    rule, decay = signature["optimizer"], step.weight_decay
    if rule == "sgd":
        return g
    if decay and (rule == "rowwise_adagrad" or signature["coupled_decay"]):
        g, decay = g + decay * w, 0
    if rule == "adagrad":
        moments[0] += g * g
        return _over_root(g, moments[0], step.eps)
    if rule == "rowwise_adagrad":
        moments[0] += (g * g).sum(axis=1) / max(w.shape[1], 1)
        return _over_root(g, moments[0][:, None], step.eps)
    m, v = moments
    m[...] = step.beta1 * m + (1 - step.beta1) * g
    v[...] = step.beta2 * v + (1 - step.beta2) * g * g
    for moment in () if signature["lazy"] else moments:
        # Or an unused row would never come to rest, and would step at subnormal speed.
        moment[np.abs(moment) < SMALLEST_NORMAL] = 0
    m_hat, v_hat = m / (1 - step.beta1**step.number), v / (1 - step.beta2**step.number)
    direction = _over_root(m_hat, v_hat, step.eps)
    return direction + decay * w if decay else direction


def _over_root(value: NDArray[Any], squares: NDArray[Any], eps: float) -> NDArray[Any]:
    """With an `eps` of 0 the divisor can be 0, and then nothing moves."""
    divisor = np.sqrt(squares) + eps
    return np.where(divisor == 0, 0, value / divisor)
