"""`KeyedEmbeddingBag`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..arrays.convert import as_choice, as_flag
from ..arrays.tensors import untraced
from ..keyed.admission import new_counters
from ..keyed.index import SALT, Int64s, as_key, as_keys
from ..keyed.stored import ARRAYS, NUMBERS, SETTINGS, directory_of, parts_of
from ..keyed.table import KeyedTable, keyed_over
from ..keyed.updates import starting_rows
from ..optim import Optimizer
from ..runtime.interrupts import uninterrupted
from ..runtime.patches import reading, writing
from ..tables.storage import allocate
from .calls import PYTORCH, call, registered, way_for
from .functions import MODES, check_weights, flattened, pooled_rows
from .fused import FusedOptimizer
from .keyed_steps import Training
from .layouts import FLOATS, group_over
from .memory import tensor_over
from .modules import Holder, TableModule


def find_ids(slots: Tensor, ids: Tensor, salt: int) -> Tensor:
    return call("find_ids", ids, (slots, ids.contiguous(), salt), {})


FIND_IDS = registered(find_ids, lambda slots, ids, salt: ids.new_empty(ids.shape, dtype=torch.long))


class KeyedEmbeddingBag(TableModule, Holder):
    """`EmbeddingBag` for raw ids of any 64 bits, on the CPU. An unknown id reads as zeros.

    It admits ids in training mode, while gradients are enabled. `min_count`, `evict`, `std` and
    `seed` are as in `KeyedTable`. `weight` has `max_rows + 1` rows, and any optimizer can step it,
    as can `optimizer`, a rule from `dispatch.optim`. `padding_idx` is an id.
    """

    __module__ = "dispatch.torch"

    def __init__(
        self,
        dim: int,
        max_rows: int,
        mode: str = "mean",
        *,
        min_count: int = 1,
        evict: bool = False,
        std: float = 0.01,
        seed: int = 0,
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        optimizer: Optimizer | None = None,
    ) -> None:
        super().__init__()
        empty = KeyedTable(dim, max_rows, min_count=min_count, evict=evict, std=std, seed=seed)
        self.embedding_dim, self.std, self.seed = empty.dim, empty.std, empty.seed
        self.mode, self.sparse = as_choice(mode, "mode", MODES), as_flag(sparse, "sparse")
        self.include_last_offset = as_flag(include_last_offset, "include_last_offset")
        self.padding_idx = None if padding_idx is None else as_key(padding_idx, "padding_idx")
        # Its pages take no memory until their rows are used.
        rows = allocate((empty.max_rows + 1, empty.dim), np.float32)
        self.weight = nn.Parameter(tensor_over(rows))
        self.directory = empty.directory
        self._training = Training(self, stepped=0)
        if optimizer is not None:
            self.set_rule(FusedOptimizer(optimizer, [self.weight], FLOATS))

    @property
    def table(self) -> KeyedTable:  # type: ignore[override]
        """The ids and their rows, over the module's memory."""
        self._check_on_host()
        storage = super().table
        for array in storage.arrays():
            array[0] = 0  # An initializer may have filled it.
        return keyed_over(self.directory, storage, self.std, self.seed)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights, is_closed = per_sample_weights, self.include_last_offset
        if weights is not None:
            check_weights(weights, input)
        if offsets is None or input.dim() != 1:
            (input, offsets, weights), is_closed = flattened(input, offsets, weights), True
        pool = self._exported if torch.compiler.is_exporting() else self._eager
        return pool(input, offsets, weights, is_closed)

    def extra_repr(self) -> str:
        own = f"{self.embedding_dim}, {self.directory.max_rows}, mode={self.mode!r}"
        return ", ".join(filter(None, [own, super().extra_repr()]))

    @untraced
    def _eager(self, input: Tensor, *bags: Any) -> Tensor:
        self._check_on_host()
        if way_for(self.weight, input) is PYTORCH:  # A trace would keep this call's rows.
            raise NotImplementedError(
                "a KeyedEmbeddingBag does not work under TorchScript, torch.func or forward-mode"
                " derivatives, nor on other tensor subclasses; use dispatch.torch.export"
            )
        ids = as_keys(input, "input")
        counts = np.ones(len(ids), bool) if self.padding_idx is None else ids != self.padding_idx
        if self._modules:
            self.check_rule()
        if self.training and torch.is_grad_enabled() and self.weight.requires_grad:
            if _has_other_ranks():
                raise RuntimeError(
                    "a KeyedEmbeddingBag cannot train in a process group, since each rank would"
                    " give its rows to other ids"
                )
            with writing([self.directory.lock]):
                return uninterrupted(self._admitting)(ids, counts, bags)
        with reading([self.directory.lock]):
            return self._pooled(self.directory.index.find(ids) * counts, counts, *bags)

    def _admitting(self, ids: Int64s, counts: Any, bags: Any) -> Tensor:
        placement = self.directory.placement(ids[counts], counts_uses=True)
        rows = np.zeros(len(ids), np.int64)
        rows[counts] = placement.rows
        # Autograd need not know of this write, since no graph that is alive uses these rows.
        storage = group_over(*self.plain_tables()).tables[0]
        earlier = storage.data[placement.new_rows]
        if len(earlier):
            table = keyed_over(self.directory, storage, self.std, self.seed)
            storage.data[placement.new_rows] = starting_rows(table, placement.new_ids)
        try:
            pooled = self._pooled(rows, counts, *bags)
        except BaseException:
            storage.data[placement.new_rows] = earlier
            raise
        self._training.commit(placement)
        return pooled

    def _pooled(
        self, rows: Int64s, counts: Any, offsets: Tensor, weights: Any, is_closed: bool
    ) -> Tensor:
        """Row 0 is padding, so that it has no gradient. Its share in a bag is restored after."""
        is_known = rows > 0
        options = self.mode, self.sparse, weights, is_closed, None if is_known.all() else 0
        given = torch.from_numpy(rows), self.weight, offsets, None, 2, False
        pooled = pooled_rows(*given, *options, self.keeps_rows)
        if pooled.requires_grad and self.weight.requires_grad:
            self._training.await_gradient(pooled, rows)
        if self.mode == "sum" or np.array_equal(is_known, counts):
            return pooled
        edges = np.append(as_keys(offsets, "offsets")[: len(pooled)], len(rows))
        known, counted = (np.diff(np.append(0, x.cumsum())[edges]) for x in (is_known, counts))
        if self.mode == "max":
            return pooled.where(torch.from_numpy(known == counted)[:, None], pooled.relu())
        return pooled * torch.from_numpy(known / np.maximum(counted, 1))[:, None].to(pooled.dtype)

    def _exported(self, input: Tensor, offsets: Tensor, weights: Any, is_closed: bool) -> Tensor:
        """The ids as they are now, and only the rows in use."""
        if self.training:
            raise RuntimeError("an exported KeyedEmbeddingBag admits no ids; call eval() first")
        top, zeros = self.directory.top, self.weight.new_zeros(1, self.embedding_dim)
        rows = FIND_IDS(torch.from_numpy(self.directory.index.slots.copy()), input, SALT)
        if weights is not None:
            weights = weights.where(rows > 0, 0)
        padding = None if self.padding_idx is None else top
        if padding is not None:
            rows = rows.where(input.long() != self.padding_idx, padding)
        table = torch.cat([zeros, self.weight[1:top], zeros])
        options = self.mode, False, weights, is_closed, padding
        return F.embedding_bag(rows, table, offsets.long(), None, 2, False, *options)

    def _check_on_host(self) -> None:
        if not self.weight.is_cpu:
            raise ValueError(
                f"a KeyedEmbeddingBag works only on the CPU, but it is on {self.weight.device}"
            )

    def _stored(self) -> dict[str, Any]:
        with reading([self.directory.lock]):
            self._training.refresh_rule()
            parts = parts_of(self.directory) | {"stepped": self._training.stepped}
            return {name: np.array(part) for name, part in parts.items()}

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        for name, array in self._stored().items():
            state[f"{prefix}keys.{name}"] = torch.from_numpy(array)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """Ids and rows are loaded together or not at all. The settings stay the module's own."""
        *_, missing, _, errors = others
        keys = {name: f"{prefix}keys.{name}" for name in (*NUMBERS, *ARRAYS, "stepped")}
        absent = [key for key in (f"{prefix}weight", *keys.values()) if key not in state]
        given = {name: state.pop(key) for name, key in keys.items() if key in state}
        if absent:
            missing += absent
            if len(absent) <= len(keys):
                errors.append(
                    f"a KeyedEmbeddingBag's rows need their ids, but {absent[0]} is absent"
                )
            return
        own, count = self.directory, len(errors)
        try:
            parts = {n: int(x) if n not in ARRAYS else x.cpu().numpy() for n, x in given.items()}
            if (parts["min_count"] > 1) != (own.min_count > 1):
                parts["counters"] = new_counters(own.max_rows)[: None if own.min_count > 1 else 0]
            loaded = directory_of(parts | {name: getattr(own, name) for name in SETTINGS})
            if loaded.top > len(self.weight):
                raise ValueError(f"they need {loaded.top:,} rows")
        except (ValueError, TypeError, RuntimeError) as error:
            errors.append(f"cannot load the ids in {prefix}keys: {error}")
            return

        def load() -> None:
            super(KeyedEmbeddingBag, self)._load_from_state_dict(state, prefix, *others)
            if len(errors) == count:
                vars(own).update(vars(loaded), lock=own.lock)  # A `table` may share it.
                self._training = Training(self, parts["stepped"])

        with writing([own.lock]):
            uninterrupted(load)()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "directory": self._stored(), "_training": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts = {name: x if x.ndim else int(x) for name, x in state["directory"].items()}
        super().__setstate__(state | {"directory": directory_of(parts)})
        self._training = Training(self, parts["stepped"])


def _has_other_ranks() -> bool:
    group = torch.distributed
    return bool(group.is_available() and group.is_initialized() and group.get_world_size() > 1)
