"""FBGEMM's enumerations. Sharding plans pickle them, so they keep FBGEMM's modules and values."""

from __future__ import annotations

import enum

import torch

TYPES, TABLES = "fbgemm_gpu.split_embedding_configs", "fbgemm_gpu.tbe.config.embedding_config"


class Spelled(enum.Enum):
    def __str__(self) -> str:
        return str(self.value)


class SparseType(Spelled):
    __module__ = TYPES
    FP32, FP16, FP8, NFP8 = "fp32", "fp16", "fp8", "nfp8"
    INT8, INT4, INT2, BF16, MX4 = "int8", "int4", "int2", "bf16", "mx4"

    @staticmethod
    def from_int(ty: int) -> SparseType:
        return _only([kind for kind in SparseType if kind.as_int() == ty], ty)

    @staticmethod
    def from_dtype(dtype: torch.dtype, is_mx: bool = False) -> SparseType:
        if dtype is torch.uint8:
            return SparseType.MX4 if is_mx else SparseType.INT8
        return _only([kind for kind in SparseType if kind.as_dtype() is dtype], dtype)

    def as_int(self) -> int:
        return list(_BITS_AND_TYPES).index(self.value)

    def bit_rate(self) -> int:
        return _BITS_AND_TYPES[self.value][0]

    def as_dtype(self) -> torch.dtype:
        return _BITS_AND_TYPES[self.value][1]

    def is_float(self) -> bool:
        return not self.value.startswith(("int", "mx"))


# In the order of their numbers.
_BITS_AND_TYPES = {
    "fp32": (32, torch.float32),
    "fp16": (16, torch.float16),
    "int8": (8, torch.uint8),
    "int4": (4, torch.quint4x2),
    "int2": (2, torch.quint2x4),
    "bf16": (16, torch.bfloat16),
    "fp8": (8, torch.uint8),
    "mx4": (4, torch.uint8),
    "nfp8": (8, torch.float8_e4m3fn),
}


def _only(found: list[SparseType], given: object) -> SparseType:
    if not found:
        raise ValueError(f"there is no SparseType for {given}")
    return found[0]


class EmbOptimType(Spelled):
    __module__ = TYPES
    SGD = "sgd"
    EXACT_SGD = "exact_sgd"
    LAMB = "lamb"
    ADAM = "adam"
    EXACT_ADAGRAD = "exact_adagrad"
    EXACT_ROWWISE_ADAGRAD = "exact_row_wise_adagrad"
    LARS_SGD = "lars_sgd"
    PARTIAL_ROWWISE_ADAM = "partial_row_wise_adam"
    PARTIAL_ROWWISE_LAMB = "partial_row_wise_lamb"
    ROWWISE_ADAGRAD = "row_wise_adagrad"
    SHAMPOO = "shampoo"
    SHAMPOO_V2 = "shampoo_v2"
    MADGRAD = "madgrad"
    EXACT_ROWWISE_WEIGHTED_ADAGRAD = "exact_row_wise_weighted_adagrad"
    ENSEMBLE_ROWWISE_ADAGRAD = "ensemble_row_wise_adagrad"
    EMAINPLACE_ROWWISE_ADAGRAD = "ema_in_place_row_wise_adagrad"
    NONE = "none"


class EmbeddingLocation(enum.IntEnum):
    __module__ = TABLES
    DEVICE, MANAGED, MANAGED_CACHING, HOST, MTIA = range(5)


class ComputeDevice(enum.IntEnum):
    __module__ = TABLES
    CPU, CUDA, MTIA = range(3)


class PoolingMode(enum.IntEnum):
    __module__ = TABLES
    SUM, MEAN, NONE = range(3)

    def do_pooling(self) -> bool:
        return self is not PoolingMode.NONE


class BoundsCheckMode(enum.IntEnum):
    __module__ = TABLES
    FATAL, WARNING, IGNORE, NONE, V2_IGNORE, V2_WARNING, V2_FATAL = range(7)


class WeightDecayMode(enum.IntEnum):
    __module__ = "fbgemm_gpu.tbe.config.optimizer_config"
    NONE, L2, DECOUPLE, COUNTER, COWCLIP, DECOUPLE_GLOBAL = range(6)


class CacheAlgorithm(enum.Enum):
    __module__ = "fbgemm_gpu.tbe.cache.cache_config"
    LRU, LFU = range(2)


class BackendType(enum.IntEnum):
    __module__ = "fbgemm_gpu.tbe.ssd.ssd_config"
    SSD, DRAM, PS, DRAM_SSD = range(4)
