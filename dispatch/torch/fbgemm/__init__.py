"""FBGEMM's interface on our kernels, so that TorchRec runs without it."""

from .namespace import install

__all__ = ["install"]
