"""PyTorch's embedding functions and modules on our kernels. Importing this imports PyTorch."""

from . import stored_ops  # noqa: F401  It gives stored weights their ops.
from .conversion import convert, restore
from .functions import embedding, embedding_bag
from .fused_handle import fused_optimizer
from .modules import Embedding, EmbeddingBag
from .table_batched import TableBatchedEmbeddingBag

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "TableBatchedEmbeddingBag",
    "convert",
    "embedding",
    "embedding_bag",
    "fused_optimizer",
    "restore",
]
