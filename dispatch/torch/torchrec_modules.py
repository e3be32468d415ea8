"""TorchRec's collections of bags as one table-batched call. Importing this imports TorchRec."""

from __future__ import annotations

from types import FunctionType
from typing import Any, ClassVar

import torch
import torchrec
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchrec import KeyedJaggedTensor, KeyedTensor
from torchrec.quant import EmbeddingBagCollection as TorchRecsQuantized
from torchrec.sparse.tensor_dict import maybe_td_to_kjt

from ..arrays.tensors import packed_bytes
from ..tables.formats import QUANTIZED_BITS
from .calls import PYTORCH, needs_restoring, way_for
from .checkpoints import SUFFIX, recognized, stored_like
from .layouts import Rows, parsed
from .ops import offsets_of
from .stored_weight import wrapped
from .table_batched import GroupModule, offsets_in

OWN_ATTRIBUTES = ("feature_names", "feature_count", "dims", "layout", "result_type")


class Collection(GroupModule):
    holders_name = "embedding_bags"
    feature_names: list[str]

    def in_one_call(self, features: KeyedJaggedTensor) -> KeyedTensor:
        if not isinstance(features, KeyedJaggedTensor):
            features = maybe_td_to_kjt(features, None)
        weights = features.weights() if self._is_weighted else None
        has_own_batches = features.variable_stride_per_key()
        offsets = _filled(features) if has_own_batches else offsets_in(features)
        values = self.pooled(features.values(), offsets, weights, features.keys())
        if (inverse := features.inverse_indices_or_none()) is not None:
            samples = dict(zip(inverse[0], inverse[1], strict=True))
            parts = zip(self.feature_names, values.split(self.dims, 1), strict=True)
            values = torch.cat([part[samples[name.split("@")[0]]] for name, part in parts], 1)
        elif has_own_batches:
            values = values[: self._common_batch(features)]
        return KeyedTensor(self._embedding_names, self.dims, values)

    def is_for_torchrec(self, features: Any) -> bool:
        """Whether a tracer or transform is at work that knows only TorchRec's own forward."""
        ids = features.values() if isinstance(features, KeyedJaggedTensor) else features
        first = next(iter(self._modules["embedding_bags"]._modules.values()))
        return way_for(first.weight, ids) is PYTORCH

    def _common_batch(self, features: KeyedJaggedTensor) -> int:
        sizes = dict(zip(features.keys(), features.stride_per_key(), strict=True))
        own = {sizes[name] for name in self.feature_names}
        if len(own) > 1:
            raise ValueError(f"features with batches of {sorted(own)} need inverse_indices")
        return int(own.pop())

    def restore(self) -> None:
        for name in OWN_ATTRIBUTES:
            delattr(self, name)
        super().restore()


# TorchRec's class comes first, or Python would not let a module change from it to this one.
class EmbeddingBagCollection(torchrec.EmbeddingBagCollection, Collection):
    # With no annotation of its own, TorchScript would try to read those of `Collection`.
    original: ClassVar[Any] = torchrec.EmbeddingBagCollection
    # Under another name, by which TorchScript tells methods apart.
    torchrecs_forward = FunctionType(
        original.forward.__code__, original.forward.__globals__, "torchrecs_forward"
    )

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        if torch.jit.is_scripting():
            return self.torchrecs_forward(features)
        else:  # noqa: RET505  TorchScript compiles all that is not in this branch.
            if self.is_for_torchrec(features):
                return self.torchrecs_forward(features)
            return self.in_one_call(features)

    def upgrade_released(self) -> None:
        """That release had this one class for both kinds of collection."""
        self.__dict__.pop("configs", None)
        if isinstance(self.holders()[0], PackedRows):
            self.__class__ = QuantizedCollection
            for holder, rows in zip(self.holders(), parsed(self.layout).tables, strict=True):
                holder.rows = rows
        else:
            super().upgrade_released()


class QuantizedCollection(TorchRecsQuantized, Collection):
    """It holds its tables' bytes itself, and has none of FBGEMM's modules."""

    original = TorchRecsQuantized

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        if self.is_for_torchrec(features):
            return self._torchrecs(register_tbes=False).forward(features)
        return self.in_one_call(features)

    def __prepare_scriptable__(self) -> Any:
        raise needs_restoring("a quantized collection is scripted only after torch.fx traces it")

    def upgrade_released(self) -> None:
        pass

    def _torchrecs(self, *, register_tbes: bool) -> Any:
        """A new collection of TorchRec's, with a copy of the tables."""
        holders, device = self._modules["embedding_bags"], self.weights()[0].device
        options = {"register_tbes": register_tbes, "row_alignment": self.row_alignment}
        configs = self._embedding_bag_configs
        fresh = self.original(configs, self._is_weighted, device, self._output_dtype, **options)
        for name, holder in holders.items():
            table = fresh.embedding_bags[name]._buffers["weight"]
            packed_bytes(table).copy_(holder._buffers["weight"])
        return fresh

    def restore(self) -> None:
        holders, fresh = self.embedding_bags, self._torchrecs(register_tbes=self.register_tbes)
        for name, holder in holders.items():
            del holder.rows, holder.wrapper
            holder.__class__, holder.weight = nn.Module, fresh.embedding_bags[name].weight
        self._emb_modules, self._table_name_to_quantized_weights = fresh._emb_modules, None
        self._modules.update(fresh._modules | {"embedding_bags": holders})
        super().restore()


class PackedRows(nn.Module):
    """Holds the bytes of a quantized collection's table. Its `state_dict` has them as TorchRec's
    does: at 4 and 2 bits in the subclass `wrapper`, which can be neither shared nor exported."""

    rows: Rows
    wrapper: Any

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if self.wrapper and not keep_vars:
            state[f"{prefix}weight"] = self.wrapper(state[f"{prefix}weight"])

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        key = f"{prefix}weight"
        mark = state.pop(key + SUFFIX, None)
        if isinstance(state.get(key), Tensor):
            try:
                state[key] = self._fitted(state[key], mark)
            except (TypeError, ValueError) as error:
                others[-1].append(f"cannot load {key}: {error}")
                state[key] = self.weight
        super()._load_from_state_dict(state, prefix, *others)

    def _fitted(self, given: Tensor, mark: Tensor | None) -> Tensor:
        rows = Rows(*self.rows[:3])
        if rows.dtype not in QUANTIZED_BITS:
            if mark is not None or given.is_floating_point():
                raise ValueError(f"the model takes only the bytes of {rows.dtype} rows")
            return given
        values = recognized(given, mark, rows.dim, rows, torch.float32)
        own = wrapped(torch.zeros_like(self.weight, device=values.device), rows, torch.float32)
        if values.shape != own.shape:
            raise ValueError(f"it is {list(values.shape)}, but the model's is {list(own.shape)}")
        return own.copy_(stored_like(own, values)).stored


def _filled(features: KeyedJaggedTensor) -> Tensor:
    """The offsets of features whose batches differ, with empty bags to fill up the smaller."""
    lengths = features.lengths().split(features.stride_per_key())
    return offsets_of(pad_sequence(list(lengths), batch_first=True))
