"""Pickles of release 0.1 name this module."""

from .fused import FusedOptimizer

__all__ = ["FusedOptimizer"]
