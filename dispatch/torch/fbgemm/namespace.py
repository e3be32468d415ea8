"""The `fbgemm_gpu` modules that `install` puts in place."""

from __future__ import annotations

import importlib.machinery
import sys
import types
from typing import Any, NoReturn

from . import comm_codec, inference, ops, permute_modules, split, trained
from .enums import (
    BackendType,
    BoundsCheckMode,
    CacheAlgorithm,
    ComputeDevice,
    EmbeddingLocation,
    EmbOptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
)
from .refusals import lacking_class, lacks

ROOT = "fbgemm_gpu"
OPS = "split_table_batched_embeddings_ops"


def _named(*members: Any) -> dict[str, Any]:
    return {member.__name__: member for member in members}


def _lacking(purpose: str, *names: str) -> dict[str, Any]:
    return {name: lacking_class(name, purpose) for name in names}


def _contents() -> dict[str, dict[str, Any]]:
    """The names in each module below the root."""
    tables = _named(BoundsCheckMode, ComputeDevice, EmbeddingLocation, PoolingMode)
    cache = _named(CacheAlgorithm) | _lacking("host caches", "MultiPassPrefetchConfig")
    ssd = _lacking(
        "tables on SSDs or in key-value stores",
        *("EvictionPolicy", "KVZCHParams", "KVZCHTBEConfig"),
        *("SSDTableBatchedEmbeddingBags", "PartiallyMaterializedTensor", "KVEmbeddingInference"),
    ) | {"ASSOC": 32, "BackendType": BackendType}
    common = tables | cache | ssd | _named(SparseType, inference.round_up)
    training = common | {"OptimType": EmbOptimType}
    training |= _named(WeightDecayMode, split.RESParams)
    training |= _named(
        split.SplitTableBatchedEmbeddingBagsCodegen, trained.DenseTableBatchedEmbeddingBagsCodegen
    )
    serving = common | _named(
        inference.IntNBitTableBatchedEmbeddingBagsCodegen,
        inference.rounded_row_size_in_bytes,
        inference.unpadded_row_size_in_bytes,
    )
    return {
        "permute_pooled_embedding_modules": _named(permute_modules.PermutePooledEmbeddings),
        "permute_pooled_embedding_modules_split": _named(
            permute_modules.PermutePooledEmbeddingsSplit
        ),
        "quantize_comm": _named(comm_codec.QuantizationContext, comm_codec.QuantizedCommCodec),
        "quantize_utils": _named(comm_codec.RoundingMode),
        "sparse_ops": {},
        "split_embedding_configs": _named(EmbOptimType, SparseType),
        OPS: training | serving,
        f"{OPS}_common": common,
        f"{OPS}_inference": serving,
        f"{OPS}_training": training,
        "tbe": {},
        "tbe.cache": cache,
        "tbe.cache.cache_config": cache,
        "tbe.cache.kv_embedding_ops_inference": ssd,
        "tbe.config": tables | _named(WeightDecayMode),
        "tbe.config.embedding_config": tables,
        "tbe.config.optimizer_config": _named(WeightDecayMode),
        "tbe.monitoring": _lacking("statistics", "TBEStatsReporterConfig"),
        "tbe.ssd": ssd,
        "tbe.ssd.ssd_config": ssd,
        "tbe.ssd.training": ssd,
        "tbe.ssd.utils": {},
        "tbe.ssd.utils.partially_materialized_tensor": ssd,
        "triton": {},
        "triton.common": _named(comm_codec.RoundingMode),
    }


class StandIn(types.ModuleType):
    """A package with no path, so that no import reaches an installed FBGEMM."""

    def __init__(self, name: str, members: dict[str, Any]) -> None:
        super().__init__(name)
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        vars(self).update(members, __spec__=spec, __path__=[], __package__=name, __file__=__file__)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(lacks(f"{self.__name__}.{name}"))


def install() -> None:
    """Make this process's `fbgemm_gpu` and `torch.ops.fbgemm` ours, before TorchRec's import.

    A second call does nothing. It is a `RuntimeError` if the real `fbgemm_gpu` has been imported.
    """
    if isinstance(present := sys.modules.get(ROOT), StandIn):
        return
    if present is not None:
        raise RuntimeError(
            "fbgemm_gpu is already imported; call dispatch.torch.fbgemm.install() before importing"
            " it or torchrec"
        )
    ops.register()
    sys.modules[ROOT] = StandIn(ROOT, {})
    for path, members in _contents().items():
        parent, _, name = f"{ROOT}.{path}".rpartition(".")
        module = sys.modules[f"{parent}.{name}"] = StandIn(f"{parent}.{name}", members)
        setattr(sys.modules[parent], name, module)
