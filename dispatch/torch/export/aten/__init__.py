"""Each ATen op that a program can hold, as steps. PyTorch decomposes most others into these."""

from . import arithmetic, layers, libraries, movement, reductions
from .table import KEPT_WHOLE, LOWERINGS, Result, Unsupported

__all__ = [
    "KEPT_WHOLE",
    "LOWERINGS",
    "Result",
    "Unsupported",
    "arithmetic",
    "layers",
    "libraries",
    "movement",
    "reductions",
]
