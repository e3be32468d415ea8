"""Ops that TorchRec names and we lack. They exist, so that code which mentions them compiles."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from .defining import composite

# FBGEMM's build for CPUs lacks them too, so these schemas follow TorchRec's calls.
_PRUNING = (
    "init_address_lookup(Tensor address_lookups, Tensor buffer_offsets, Tensor emb_sizes) -> ()",
    "prune_embedding_tables(int iter, int pruning_interval, Tensor address_lookups,"
    " Tensor row_utils, Tensor buffer_offsets, Tensor emb_sizes) -> (Tensor, Tensor, int)",
    "remap_indices_update_utils(int iter, Tensor buffer_idx, Tensor feature_lengths,"
    " Tensor feature_offsets, Tensor values, Tensor address_lookup, Tensor row_util,"
    " Tensor buffer_offsets, Tensor[]? full_values_list=None, bool? update_util=None) -> Tensor",
)
_CHECKING = (
    "bounds_check_indices(Tensor rows_per_table, Tensor(a!) indices, Tensor(b!) offsets,"
    " int bounds_check_mode, Tensor(c!) warning, Tensor(d!)? weights=None, Tensor? B_offsets=None,"
    " SymInt max_B=-1, Tensor? b_t_map=None, int info_B_num_bits=-1, int info_B_mask=-1,"
    " int bounds_check_version=1, bool prefetch_pipeline=False) -> ()"
)
_REASONS = {
    **dict.fromkeys(_PRUNING, "it cannot prune tables during training (ITEP)"),
    _CHECKING: "its look-ups check each id as they read it, by the module's bounds_check_mode",
}


def _refuse(name: str, reason: str, *_: Any) -> NoReturn:
    raise NotImplementedError(f"dispatch has no torch.ops.fbgemm.{name}: {reason}")


for _schema, _reason in _REASONS.items():
    composite(_schema)(partial(_refuse, _schema.partition("(")[0], _reason))
