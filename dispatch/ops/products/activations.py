"""The activations of `linear`. Each keeps NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[Any]
# No activation magnifies an error in its input by more than gelu's 1.13.
STEEPEST = 1.2

_erfc = np.vectorize(math.erfc, [np.float64])


def _sigmoid(x: Reals) -> Any:
    return 1 / (1 + np.exp(-x))


ACTIVATIONS: dict[str, Callable[[Reals], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (0.5 * _erfc(x * np.float64(-math.sqrt(0.5)))),
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
}
