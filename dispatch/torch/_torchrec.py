"""Pickles of release 0.1 name this module."""

from .torchrec_modules import EmbeddingBagCollection, PackedRows

__all__ = ["EmbeddingBagCollection", "PackedRows"]
