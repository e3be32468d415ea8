"""Optimizers for `table_batched_update`. Each owns its state, pickles, and saves to a file."""

from .optimizer import Optimizer, Step
from .rules import SGD, Adagrad, Adam, RowwiseAdagrad, load

__all__ = ["SGD", "Adagrad", "Adam", "Optimizer", "RowwiseAdagrad", "Step", "load"]
