"""`ShardedTableGroup`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import as_int
from ..arrays.holders import HOST, Array
from ..ops.bags.table_batched_embedding_bag import MODES, NAME
from ..optim import Optimizer
from ..runtime.calls import call
from ..runtime.devices import to_device, to_host
from ..runtime.interrupts import uninterrupted
from ..runtime.spec import Arguments
from ..tables.fixed import Fixed
from ..tables.group import TableGroup, as_group
from ..tables.mapping import mapped_alone
from ..tables.storage import MapMode, is_mapped, own_copy
from ..tables.table import Table
from .exchange import Exchange, Header
from .placement import Shard, place
from .ranks import together, world
from .requests import Request
from .updates import LocalStep


class ShardedTableGroup(Fixed):
    """A group spread over the ranks of an MPI communicator. Making and using it are collective.

    source: the path of a saved group, a list of tables or of their paths, or a `TableGroup`. It
        must describe the same tables on every rank.
    comm: by default `MPI.COMM_WORLD`.
    max_table_bytes: a larger table is cut by rows over all ranks. By default, one rank's even
        share of the whole group.
    mmap: if False, this rank copies its shard into own storage. With "r+", `local` is writable.
    device: an accelerator to hold this rank's shard.

    `shards` lists where every row is, and `local` is this rank's part, or None.
    """

    __slots__ = ("__weakref__", "_by_table", "_outline", "_ranks", "comm", "local", "shards")

    def __init__(
        self,
        source: Any,
        comm: Any = None,
        *,
        max_table_bytes: int | None = None,
        mmap: MapMode = True,
        device: str | None = None,
    ) -> None:
        self.comm = world() if comm is None else comm
        self._ranks: int = self.comm.Get_size()
        with together(self.comm):
            group = _opened(source, mmap or True)
            limit = None if max_table_bytes is None else as_int(max_table_bytes, "max_table_bytes")
            if limit is not None and limit < 0:
                raise ValueError(f"max_table_bytes must not be negative, but it is {limit}")
            used = {table: group.tables[table] for table in sorted(set(group.feature_table_map))}
            self.shards = tuple(place(used, self._ranks, limit))
            by_table = itertools.groupby(self.shards, lambda shard: shard.table)
            self._by_table = {table: list(shards) for table, shards in by_table}
            self._outline = _outline(group)
            self.local = self._local_part(group, is_mapped(mmap), device)
        ids = [group.id_limit(table) for table in used]
        features = group.feature_table_map, group.feature_names
        views = self.comm.allgather((group.format.facts["tables"], features, ids, self.shards))
        for rank, view in enumerate(views):
            if view != views[0]:
                raise ValueError(f"rank {rank} was given other tables or limits than rank 0")

    @property
    def dims(self) -> tuple[int, ...]:
        """Each feature's width."""
        return self._outline.dims

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._outline.feature_names

    @property
    def columns(self) -> Mapping[str | int, slice]:
        """As in `TableGroup`."""
        return self._outline.columns

    def embedding_bag(
        self,
        indices: Array,
        offsets: Array = None,
        *,
        lengths: Array = None,
        mode: Literal["sum", "mean", "max", "none"] | Sequence[str] | Mapping[Any, str] = "sum",
        per_sample_weights: Array = None,
        bounds: Literal["raise", "skip", "warn", "wrap"] = "raise",
        out_dtype: Any = None,
    ) -> NDArray[Any]:
        """`table_batched_embedding_bag` on this rank's own batch, which may be empty.

        Every rank must call it, each with its own options. An error on one rank is raised on all.
        """
        options = {"mode": mode, "per_sample_weights": per_sample_weights, "bounds": bounds}
        arguments = Arguments(indices, offsets, lengths=lengths, out_dtype=out_dtype, **options)
        with together(self.comm):
            return self._look_up(arguments)

    def update(
        self,
        indices: Array,
        offsets: Array,
        grad: Array,
        optimizer: Optimizer,
        *,
        lengths: Array = None,
        mode: Literal["sum", "mean", "none"] | Sequence[str] | Mapping[Any, str] = "sum",
        per_sample_weights: Array = None,
        bounds: Literal["raise", "skip", "warn", "wrap"] = "raise",
    ) -> None:
        """One step of `table_batched_update` on the batches of all ranks together.

        Every rank must call it, each with an optimizer of its own, which keeps the state of
        `local`. A list of rates has one for each table of the whole group. Bad input on one rank
        is raised on all, and then nothing has changed on any.
        """
        options = {"mode": mode, "per_sample_weights": per_sample_weights, "bounds": bounds}
        with together(self.comm):
            self._update(Arguments(indices, offsets, lengths=lengths, **options), grad, optimizer)

    # Ctrl-C waits for the end of these two, so that no rank leaves an exchange or misses a step.
    @uninterrupted
    def _look_up(self, arguments: Arguments) -> NDArray[Any]:
        comm = self.comm
        with together(comm):
            request = Request(self._outline, self._by_table, self._ranks, arguments)
            exchange = Exchange(request)
        exchange.send_ids(comm, len(self.local.dims) if self.local else 0)
        with together(comm):
            for rank, asked in enumerate(exchange.asked):
                if asked[0].answer_size:
                    self._answer(*asked, exchange.answers[rank])
        exchange.answers.send_to(exchange.replies, comm)
        return request.combined([exchange.replies[rank] for rank in range(self._ranks)])

    @uninterrupted
    def _update(self, arguments: Arguments, grad: Array, optimizer: Optimizer) -> None:
        comm = self.comm
        with together(comm):
            request = Request(self._outline, self._by_table, self._ranks, arguments)
            exchange = Exchange(request)
            request.spread(grad, [exchange.replies[rank] for rank in range(self._ranks)])
        exchange.send_ids(comm, len(self.local.dims) if self.local else 0)
        exchange.replies.send_to(exchange.answers, comm)
        with together(comm):
            held = [shard.table for shard in self.shards if shard.rank == comm.Get_rank()]
            step = LocalStep(self.local, held, len(self._outline.tables), optimizer, exchange)
        step.run()

    def _answer(
        self, header: Header, modes: Array, lengths: Array, rows: Array, weights: Array, out: Array
    ) -> None:
        assert self.local is not None
        # The asker divides for a mean: only it knows a bag's whole count.
        named = [MODES[mode].replace("mean", "sum") for mode in modes.tolist()]
        mode = named if len(set(named)) > 1 else named[0]
        out = out.reshape(header.lookups if mode == "none" else header.batch, -1)
        options = {"lengths": lengths, "mode": mode, "per_sample_weights": weights}
        if self.local.device == HOST:
            call(NAME, self.local, rows, out=out, **options)
        else:
            out[...] = to_host(call(NAME, self.local, rows, **options))

    def _local_part(self, group: TableGroup, mmap: bool, device: str | None) -> TableGroup | None:
        own = {s.table: s for s in self.shards if s.rank == self.comm.Get_rank()}
        if not own:
            return None
        tables = [_rows_of(group.tables[table], shard, mmap) for table, shard in own.items()]
        numbers = {table: number for number, table in enumerate(own)}
        local = TableGroup(tables, [numbers[t] for t in group.feature_table_map if t in own])
        return local if device is None else to_device(local, device)


def _opened(source: Any, mmap: MapMode) -> TableGroup:
    if isinstance(source, str | os.PathLike):
        return TableGroup.load(source, mmap)
    if isinstance(source, list | tuple):
        source = [
            Table.load(t, mmap=mmap) if isinstance(t, str | os.PathLike) else t for t in source
        ]
    group = as_group(source)
    group.on_host("sharded")
    if group.format.sum_type != np.float32:
        raise TypeError("a float64 table cannot be sharded; Table.from_array makes a float32 one")
    return group


def _outline(group: TableGroup) -> TableGroup:
    """A group of the same shapes that holds no rows, to check batches against."""
    blanks = [np.broadcast_to(np.float32(0), (table.rows, table.dim)) for table in group.tables]
    remappings = [None if r is None else mapped_alone(r) for r in group.index_remapping]
    outline = TableGroup(blanks, group.feature_table_map, remappings, group.feature_names)
    return outline.watching(index_remapping=group.watched.get("index_remapping", []))


def _rows_of(table: Table, shard: Shard, mmap: bool) -> Table:
    keep = mapped_alone if mmap else own_copy
    return table.map_arrays(lambda array: keep(array[shard.start : shard.stop]))
