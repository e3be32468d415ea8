"""Whole models as lists of steps. Nothing here imports PyTorch."""

from .program import Program

__all__ = ["Program"]
