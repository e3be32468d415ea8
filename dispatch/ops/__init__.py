"""Every op as a typed function. `ops.embedding_bag(...)` is `call("embedding_bag", ...)`."""

from collections.abc import Callable
from typing import Any

from ..runtime.op_functions import plugin_op_function
from ._block_bucketize import block_bucketize as block_bucketize
from ._choose_qparams import choose_qparams as choose_qparams
from ._dense_to_jagged import dense_to_jagged as dense_to_jagged
from ._dequantize_rowwise import dequantize_rowwise as dequantize_rowwise
from ._embedding_bag import embedding_bag as embedding_bag
from ._embedding_bag_backward import embedding_bag_backward as embedding_bag_backward
from ._gemm import gemm as gemm
from ._gemm_int8 import gemm_int8 as gemm_int8
from ._jagged_to_padded_dense import jagged_to_padded_dense as jagged_to_padded_dense
from ._lengths_to_offsets import lengths_to_offsets as lengths_to_offsets
from ._per_channel import dequantize_per_channel as dequantize_per_channel
from ._per_channel import quantize_per_channel as quantize_per_channel
from ._per_tensor import dequantize_per_tensor as dequantize_per_tensor
from ._per_tensor import quantize_per_tensor as quantize_per_tensor
from ._permute_pooled_embeddings import permute_pooled_embeddings as permute_pooled_embeddings
from ._permute_sparse_features import permute_sparse_features as permute_sparse_features
from ._quantize_rowwise import quantize_rowwise as quantize_rowwise
from ._table_batched_embedding_bag import table_batched_embedding_bag as table_batched_embedding_bag
from ._table_batched_update import table_batched_update as table_batched_update


def __getattr__(name: str) -> Callable[..., Any]:
    return plugin_op_function(name)
