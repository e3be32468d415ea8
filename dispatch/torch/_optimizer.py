"""Pickles of release 0.1 name this module."""

from .fused_handle import FusedOptimizers

__all__ = ["FusedOptimizers"]
