"""Every op as a typed function. `ops.embedding_bag(...)` is `call("embedding_bag", ...)`."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..runtime import registry
from ..runtime.op_functions import plugin_op_function

if TYPE_CHECKING:
    from .bags.embedding_bag import embedding_bag as embedding_bag
    from .bags.table_batched_embedding_bag import (
        table_batched_embedding_bag as table_batched_embedding_bag,
    )
    from .jagged.block_bucketize import block_bucketize as block_bucketize
    from .jagged.dense_to_jagged import dense_to_jagged as dense_to_jagged
    from .jagged.jagged_to_padded_dense import jagged_to_padded_dense as jagged_to_padded_dense
    from .jagged.lengths_to_offsets import lengths_to_offsets as lengths_to_offsets
    from .jagged.permute_pooled_embeddings import (
        permute_pooled_embeddings as permute_pooled_embeddings,
    )
    from .jagged.permute_sparse_features import permute_sparse_features as permute_sparse_features
    from .keys.assign_ids import assign_ids as assign_ids
    from .keys.find_ids import find_ids as find_ids
    from .products.gemm import gemm as gemm
    from .products.gemm_int8 import gemm_int8 as gemm_int8
    from .products.linear import linear as linear
    from .quantization.choose_qparams import choose_qparams as choose_qparams
    from .quantization.dequantize_rowwise import dequantize_rowwise as dequantize_rowwise
    from .quantization.per_channel import dequantize_per_channel as dequantize_per_channel
    from .quantization.per_channel import quantize_per_channel as quantize_per_channel
    from .quantization.per_tensor import dequantize_per_tensor as dequantize_per_tensor
    from .quantization.per_tensor import quantize_per_tensor as quantize_per_tensor
    from .quantization.quantize_rowwise import quantize_rowwise as quantize_rowwise
    from .search.top_k import top_k as top_k
    from .training.embedding_bag_backward import embedding_bag_backward as embedding_bag_backward
    from .training.per_sample_weights_backward import (
        per_sample_weights_backward as per_sample_weights_backward,
    )
    from .training.table_batched_update import table_batched_update as table_batched_update

# A program uses few ops, so each one's module is imported at its first use.
_MODULES = {
    "embedding_bag": "bags.embedding_bag",
    "table_batched_embedding_bag": "bags.table_batched_embedding_bag",
    "block_bucketize": "jagged.block_bucketize",
    "dense_to_jagged": "jagged.dense_to_jagged",
    "jagged_to_padded_dense": "jagged.jagged_to_padded_dense",
    "lengths_to_offsets": "jagged.lengths_to_offsets",
    "permute_pooled_embeddings": "jagged.permute_pooled_embeddings",
    "permute_sparse_features": "jagged.permute_sparse_features",
    "assign_ids": "keys.assign_ids",
    "find_ids": "keys.find_ids",
    "gemm": "products.gemm",
    "gemm_int8": "products.gemm_int8",
    "linear": "products.linear",
    "choose_qparams": "quantization.choose_qparams",
    "dequantize_rowwise": "quantization.dequantize_rowwise",
    "dequantize_per_channel": "quantization.per_channel",
    "quantize_per_channel": "quantization.per_channel",
    "dequantize_per_tensor": "quantization.per_tensor",
    "quantize_per_tensor": "quantization.per_tensor",
    "quantize_rowwise": "quantization.quantize_rowwise",
    "top_k": "search.top_k",
    "embedding_bag_backward": "training.embedding_bag_backward",
    "per_sample_weights_backward": "training.per_sample_weights_backward",
    "table_batched_update": "training.table_batched_update",
}
registry.core_ops.modules.update({op: f"{__name__}.{path}" for op, path in _MODULES.items()})
__all__ = list(_MODULES)


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _MODULES:
        return plugin_op_function(name)
    function: Callable[..., Any] = getattr(
        importlib.import_module(f".{_MODULES[name]}", __name__), name
    )
    globals()[name] = function
    return function


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
