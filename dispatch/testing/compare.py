"""Comparing a kernel's result with the expected one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.signature import Signature
from ..runtime.spec import Expected, Operands, OpSpec, Results


class Mismatch(AssertionError):
    """A kernel did something other than its op's spec says."""


def expected_result(spec: OpSpec, signature: Signature, operands: Operands) -> Expected:
    """For an op that writes nothing in place."""
    if spec.expected:
        return spec.expected(signature, *operands)
    return Expected(spec.reference(signature, *operands))


def compare(actual: Any, expected: Expected, what: str = "the result") -> None:
    """Raise Mismatch unless `actual` is within the tolerance, or without one has the same bytes."""
    value, tolerance = expected
    if callable(tolerance):
        if fault := tolerance(actual):
            raise Mismatch(f"{what} {fault}")
    elif isinstance(value, tuple):
        if not isinstance(actual, tuple) or len(actual) != len(value):
            raise Mismatch(f"{what} is not a tuple of {len(value)}")
        tolerances = tolerance if isinstance(tolerance, tuple) else [tolerance] * len(value)
        for position, item in enumerate(actual):
            compare(item, Expected(value[position], tolerances[position]), f"{what}[{position}]")
    elif isinstance(value, np.ndarray):
        _compare_arrays(actual, value, tolerance, what)
    elif type(actual) is not type(value) or actual != value:
        raise Mismatch(f"{what} is {actual!r}, not {value!r}")


def compare_with_literal(actual: Any, literal: Any) -> None:
    if isinstance(literal, tuple) and isinstance(actual, tuple):
        for item, wanted in zip(actual, literal, strict=True):
            compare_with_literal(item, wanted)
    elif isinstance(actual, np.ndarray):
        compare(actual, Expected(np.asarray(literal).astype(actual.dtype), 0.0))
    else:
        compare(actual, Expected(literal))


def compare_forms(results: Any, forms: Results) -> None:
    """Against the op's rule. A plain number counts as an array with no axes."""
    if not isinstance(results, tuple) or len(results) != len(forms):
        raise Mismatch(f"it did not return {len(forms)} results")
    for result, form in zip(results, forms, strict=True):
        if form is None and result is None:
            continue
        array = np.asarray(result) if type(result) in (int, float) else result
        shape, dtype = form or ((), None)
        if getattr(array, "dtype", type(array)) != dtype:
            raise Mismatch(f"the result is {getattr(array, 'dtype', type(array))}, not {dtype}")
        lengths = zip(shape, array.shape, strict=False)
        if len(shape) != array.ndim or any(wanted not in (None, n) for wanted, n in lengths):
            raise Mismatch(f"the result has shape {array.shape}, not {shape}")


def compare_bits(actual: Any, earlier: Any) -> None:
    """Two runs must agree in every bit, except for which NaN they give."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(plain, value))
        if not isinstance(value, np.ndarray):
            return value
        value = value.astype(value.dtype.newbyteorder("="))
        if value.dtype.kind == "f" or value.dtype.name == "bfloat16":
            value[np.isnan(value)] = np.nan
        return value

    compare(plain(actual), Expected(plain(earlier)), "against the first run's bits, the result")


def _compare_arrays(actual: Any, value: NDArray[Any], tolerance: Any, what: str) -> None:
    if not isinstance(actual, np.ndarray):
        raise Mismatch(f"{what} is a {type(actual).__name__}, not an array")
    if actual.shape != value.shape:
        raise Mismatch(f"{what} has shape {actual.shape}, not {value.shape}")
    if tolerance is None:
        if actual.dtype.newbyteorder("=") != value.dtype.newbyteorder("="):
            raise Mismatch(f"{what} has dtype {actual.dtype}, not {value.dtype}")
        raw = np.dtype((np.void, value.itemsize))
        wrong = actual.astype(value.dtype).view(raw) != value.view(raw)
    else:
        with np.errstate(all="ignore"):
            wrong = (actual != value) & ((actual == actual) | (value == value))
            if np.any(tolerance) and wrong.any():
                close = np.abs(actual.astype(np.float64) - value) <= tolerance
                wrong &= ~(close & np.isfinite(value))
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        bound = (
            f" within {np.broadcast_to(tolerance, value.shape)[place]:.3g}"
            if np.any(tolerance)
            else ""
        )
        raise Mismatch(
            f"{what} has {actual[place]!s} at {list(place)}, not {value[place]!s}{bound}"
            f" ({np.count_nonzero(wrong)} of {wrong.size} differ)"
        )
