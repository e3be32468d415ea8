"""One rank's part of a sharded optimizer step."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from ..ops.bags.table_batched_embedding_bag import MODES
from ..ops.training.table_batched_update import NAME, as_optimizer
from ..optim import Optimizer
from ..runtime.calls import call, explain
from ..runtime.spec import Arguments
from ..tables.group import TableGroup
from .exchange import Exchange


class LocalStep:
    """Making one checks all that can be wrong, so that ranks can vote before any of them writes.

    `held` are the positions of the local tables among the whole group's `tables`.
    """

    def __init__(
        self,
        local: TableGroup | None,
        held: Sequence[int],
        tables: int,
        optimizer: Optimizer,
        exchange: Exchange,
    ) -> None:
        self._optimizer, self._copy = as_optimizer(optimizer), copy.copy(optimizer)
        rates = optimizer.rates(tables)
        self._arguments = None
        if local is None:
            return
        if optimizer.has_lr_per_table:
            self._copy.lr = [rates[table] for table in held]
        self._arguments = given = _joined(local, exchange, self._copy)
        self._copy.state = optimizer.state or optimizer.initial_state(local)
        explain(NAME, *given.args, **given.kwargs)  # It checks the call and runs nothing.

    def run(self) -> None:
        if self._arguments:
            call(NAME, *self._arguments.args, **self._arguments.kwargs)
        else:
            self._copy.step += 1
        self._optimizer.state, self._optimizer.step = self._copy.state, self._copy.step


def _joined(local: TableGroup, exchange: Exchange, optimizer: Optimizer) -> Arguments:
    """One update whose batch is those of all ranks, in their order. Means are sums by now."""
    features = len(local.dims)
    asking = [(rank, *asked) for rank, asked in enumerate(exchange.asked) if asked[0].batch]
    unpooled = {MODES[modes[0]] == "none" for _, _, modes, *_ in asking}
    if len(unpooled) > 1:
        raise ValueError('mode="none" must be given on every rank that has a batch, or on none')
    pools = True not in unpooled
    width = sum(local.dims) if pools else local.dims[0]
    is_weighted = any(header.is_weighted for _, header, *_ in asking)
    empty = np.zeros(0, np.int64)
    lengths, owners, ids = [empty.reshape(features, 0)], [empty], [empty]
    weights, grads = [np.zeros(0, np.float32)], [np.zeros((0, width), np.float32)]
    for rank, header, _, own_lengths, rows, own_weights in asking:
        lengths.append(own_lengths.reshape(features, header.batch))
        owners.append(np.repeat(np.arange(features), lengths[-1].sum(axis=1)))
        ids.append(rows)
        weights.append(np.ones(len(rows), np.float32) if own_weights is None else own_weights)
        grads.append(exchange.answers[rank].reshape(header.batch if pools else len(rows), width))
    by_feature, grad = np.argsort(np.concatenate(owners), kind="stable"), np.concatenate(grads)
    return Arguments(
        local,
        np.concatenate(ids)[by_feature],
        None,
        grad if pools else grad[by_feature],
        optimizer,
        lengths=np.concatenate(lengths, axis=1),
        mode="sum" if pools else "none",
        per_sample_weights=np.concatenate(weights)[by_feature] if is_weighted else None,
    )
