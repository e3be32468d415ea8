"""PyTorch's embedding functions and modules on our kernels. Importing this imports PyTorch."""

from . import stored_ops, tied_layers  # noqa: F401  They give stored weights their ops.
from .conversion import convert, restore
from .dense_layers import Linear
from .export import export
from .functions import embedding, embedding_bag
from .fused_handle import fused_optimizer
from .keyed import KeyedEmbeddingBag
from .modules import Embedding, EmbeddingBag
from .table_batched import TableBatchedEmbeddingBag

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "KeyedEmbeddingBag",
    "Linear",
    "TableBatchedEmbeddingBag",
    "convert",
    "embedding",
    "embedding_bag",
    "export",
    "fused_optimizer",
    "restore",
]
