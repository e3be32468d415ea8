"""Ways to spoil a valid call."""

import numpy as np

import dispatch
from dispatch.runtime.spec import Arguments

WRONG_VALUES = (None, "x", -1, 0, 3, 1.5, True, 2**70, float("nan"), [], [[1], [2, 3]], {}, 1j)


def spoiled(d, arguments):
    """The call with one argument changed. It may still be valid."""
    values = {**dict(enumerate(arguments.args)), **arguments.kwargs}
    arrays = [name for name, value in values.items() if isinstance(value, np.ndarray)]
    name = d.pick(*arrays, *arrays, *values)
    changes = (_one_entry_wrong, _one_entry_wrong, _reshaped, _retyped) if name in arrays else ()
    values[name] = d.pick(*changes, lambda d, _: d.pick(*WRONG_VALUES))(d, values[name])
    if name in arrays and str(name).endswith("_weights") and _has_biases(values[0]):
        values[name] = _without_infinities(values[name])
    return Arguments(*[values.pop(position) for position in range(len(arguments.args))], **values)


def _has_biases(tables):
    tables = tables if isinstance(tables, list) else getattr(tables, "tables", [tables])
    return any(isinstance(t, dispatch.Table) and t.format.row.params for t in tables)


def _without_infinities(weights):
    """An infinite weight makes both terms of a quantized value infinite, so they may cancel."""
    is_float = isinstance(weights, np.ndarray) and weights.dtype.kind == "f"
    return np.where(np.isinf(weights), np.nan, weights) if is_float else weights


def _one_entry_wrong(d, array):
    array = array.copy()
    if array.size and array.dtype.kind in "iuf":
        wrong = (np.nan, np.inf, 0) if array.dtype.kind == "f" else (-1, 0, 31, 1000, -(2**31))
        array.flat[d.size(array.size - 1)] = np.array(d.pick(*wrong)).astype(array.dtype)
    return array


def _reshaped(d, array):
    rows = np.atleast_1d(array)
    return d.pick(rows[:-1], rows[1:], rows[::-1], rows[..., :-1], array[None], array.ravel())


def _retyped(d, array):
    return np.zeros(array.shape, d.pick("float32", "int32", "bool", "complex64", "U1", object))
