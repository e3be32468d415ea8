"""Checking what is assigned to an optimizer."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.convert import as_flag, as_int
from ..arrays.wording import quoted

FLOAT32_MAX = float(np.finfo(np.float32).max)
FLOAT32_TINY = float(np.finfo(np.float32).tiny)


def as_rate(value: Any, name: str, below: float = FLOAT32_MAX) -> float:
    # The test against an abstract class is slow, and a scheduler assigns a rate at each step.
    if type(value) is not float and (
        not isinstance(value, numbers.Real) or isinstance(value, bool)
    ):
        raise TypeError(f"{name} must be a number, not {quoted(value)}")
    # An integer may be too large for a float, and `below` for a NumPy scalar's type.
    number: Any = value if isinstance(value, int) else float(value)
    if not 0 <= number < below:
        wanted = "finite and not negative" if below == FLOAT32_MAX else f"in [0, {below:g})"
        raise ValueError(f"{name} must be {wanted}, not {quoted(value)}")
    return float(value)


def _as_lr(value: Any, name: str) -> float | tuple[float, ...]:
    rates = value.tolist() if getattr(value, "ndim", None) == 1 else value
    if not isinstance(rates, tuple | list):
        return as_rate(value, name)
    if not rates:
        raise ValueError("lr is empty, but it must be one rate, or one for each table")
    return tuple(as_rate(rate, f"lr[{table}]") for table, rate in enumerate(rates))


def _as_eps(value: Any, name: str) -> float:
    if 0 < (eps := as_rate(value, name)) < FLOAT32_TINY:
        raise ValueError(f"eps is {value!r}, too small for float32 to keep a step finite")
    return eps


def _as_betas(value: Any, name: str) -> tuple[float, ...]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"betas must be a pair of numbers, not {quoted(value)}")
    return tuple(as_rate(beta, "each of betas", below=1) for beta in value)


def _as_count(value: Any, name: str) -> int:
    if not 0 <= (count := as_int(value, name)) < 2**63:
        raise ValueError(f"{name} must be in [0, 2**63), not {value}")
    return count


def _as_state(value: Any, name: str) -> tuple[tuple[Any, ...], ...]:
    with contextlib.suppress(TypeError):
        state = tuple(map(tuple, value))
        if all(hasattr(array, "shape") for arrays in state for array in arrays):
            return state
    raise TypeError(f"state must hold a list of arrays for each table, not {quoted(value)}")


# How each attribute is checked, in a constructor and when it is assigned.
CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "lr": _as_lr,
    "betas": _as_betas,
    "eps": _as_eps,
    "weight_decay": as_rate,
    "initial_accumulator_value": as_rate,
    "lazy": as_flag,
    "decoupled_weight_decay": as_flag,
    "seed": _as_count,
    "step": _as_count,
    "state": _as_state,
}
