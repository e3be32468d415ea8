"""The closed list of steps. A file can name nothing else."""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays.holders import Array
from ..arrays.jagged import Jagged
from ..tables.group import TableGroup
from ..tables.packed import PackedMatrix
from ..tables.table import Table
from . import functions, op_steps
from .functions import BEFORE, Record
from .inputs import NamedBags

# NumPy takes longer to convert a Python number than to add it to a few values.
ONE = np.ones((), np.float32)
# A step's arguments are spelled with these letters, and must match its kind's pattern.
LETTERS: dict[Any, str] = {
    np.ndarray: "a",
    np.generic: "a",
    NamedBags: "b",
    np.dtype: "d",
    float: "f",
    TableGroup: "g",
    int: "i",
    tuple: "l",
    types.NoneType: "n",
    PackedMatrix: "p",
    str: "s",
    Table: "t",
}


@dataclass(frozen=True, slots=True)
class Value:
    """A call's values are numbered: its inputs, then their free sizes, then the steps' results."""

    number: int


class Step(NamedTuple):
    """`args` are Values and constants. `module` is the part of the model that it came from."""

    kind: str
    args: tuple[Any, ...]
    module: str = ""


def count_of(shape: Iterable[int]) -> int:
    """An empty axis counts as 1, since a sum over it would fill the others."""
    return math.prod(max(1, operator.index(length)) for length in shape)


def _size(value: Any) -> int:
    if isinstance(value, NamedBags):
        return len(value.bags.values) + len(value.bags.offsets)
    return count_of(value.shape) if isinstance(value, np.ndarray) else 1


def _total(*args: Any) -> int:
    return sum(map(_size, args))


def _broadcast(*args: Any) -> int:
    return count_of(np.broadcast_shapes(*(getattr(arg, "shape", ()) for arg in args)))


def _product(a: Array, b: Array) -> int:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return count_of((*batch, *a.shape[:-1][-1:], *b.shape[1:][-1:])) + _total(a, b)


def _indexed(x: Array, *indices: Array) -> int:
    given = [positions for positions in indices if positions is not None]
    if any(positions.dtype == bool for positions in given):
        return _size(x) * _broadcast(*(ids for ids in given if ids.dtype != bool))
    rest = [n for axis, n in enumerate(x.shape) if axis >= len(indices) or indices[axis] is None]
    return count_of(rest) * _broadcast(*given)


def _taken(x: Array, ids: Array, axis: int) -> int:
    return _size(x) // max(1, len(x.swapaxes(0, axis))) * _size(ids)


def _layer(x: Array, weight: Any, *_: Any) -> int:
    columns = weight.shape[isinstance(weight, PackedMatrix)]
    return count_of((*x.shape[:-1], columns)) + _size(x)


def _pooled(table: Any, ids: Array, offsets: Array, *_: Any) -> int:
    return count_of((len(ids if offsets is None else offsets), table.shape[1])) + _size(ids)


def _pooled_together(group: TableGroup, ids: Array, offsets: Array, *rest: Any) -> int:
    batch = _size(ids if offsets is None or rest[1] == "none" else offsets) // len(group.dims) + 1
    rows = max([batch, *(len(part) for part in rest[3:])])
    return rows * (group.format.width + sum(part.shape[1] for part in rest[3:])) + _size(ids)


def _padded(values: Array, offsets: Array, length: int, _: Array) -> int:
    return count_of((len(offsets), length, *values.shape[1:]))


class Kind(NamedTuple):
    """`takes` is a pattern of LETTERS. `count` bounds the values that `run` makes, before it runs.

    `ids` is where the arguments start whose values may cause an IndexError.
    """

    run: Callable[..., Any]
    takes: str
    count: Callable[..., int] = _total
    ids: int | None = None
    is_op: bool = False


UNARY = (
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh", "ceil", "cos",
    "cosh", "exp", "expm1", "floor", "invert", "isinf", "isnan", "log", "log10", "log1p", "log2",
    "logical_not", "negative", "reciprocal", "rint", "sin", "sinh", "sqrt", "square", "tan",
    "tanh", "trunc",
)  # fmt: skip
BINARY = (
    "add", "arctan2", "bitwise_and", "bitwise_or", "bitwise_xor", "divide", "equal",
    "floor_divide", "fmod", "greater", "greater_equal", "left_shift", "less", "less_equal",
    "logical_and", "logical_or", "logical_xor", "maximum", "minimum", "multiply", "not_equal",
    "power", "remainder", "right_shift", "subtract",
)  # fmt: skip
REDUCERS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
}
SIZE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ["add", "mul", "floordiv", "truediv", "mod", "eq", "lt"]
    },
    "max": max,
    "min": min,
    "pow": math.pow,
}


def _reducing(ufunc: Any) -> Kind:
    return Kind(lambda x, axes: ufunc.reduce(x, axes, x.dtype), "al")


KINDS: dict[str, Kind] = {
    # Dispatched ops.
    "linear": Kind(op_steps.linear, "a[apt][an][sn]", _layer, is_op=True),
    "gemm": Kind(op_steps.gemm, "aa", _product, is_op=True),
    "top_k": Kind(op_steps.top_k, "[at]ai", lambda _, x, k: count_of((len(x), k)), is_op=True),
    "embedding_bag": Kind(op_steps.embedding_bag, "[at]a[an][an]s[in]i", _pooled, is_op=True),
    "table_batched_embedding_bag": Kind(
        op_steps.table_batched_embedding_bag, "ga[an][an][sl]ia*", _pooled_together, is_op=True
    ),
    "find_ids": Kind(op_steps.find_ids, "aai", lambda _, ids, __: _size(ids), is_op=True),
    "jagged_to_padded_dense": Kind(op_steps.jagged_to_padded_dense, "aaia", _padded, is_op=True),
    # Bags.
    "features": Kind(NamedBags.features, "bl", lambda bags, names: _size(bags) * len(names)),
    "join_bags": Kind(op_steps.join_bags, "(a[an])+"),
    # One value at a time.
    **{name: Kind(getattr(np, name), "a") for name in UNARY},
    **{name: Kind(getattr(np, name), "aa", _broadcast) for name in BINARY},
    "where": Kind(np.where, "aaa", _broadcast),
    "sign": Kind(lambda x: (x > 0).astype(x.dtype) - (x < 0), "a"),
    "relu": Kind(lambda x: np.maximum(x, 0), "a"),
    "sigmoid": Kind(lambda x: np.reciprocal(np.exp(-x) + ONE), "a"),
    "silu": Kind(lambda x: x / (np.exp(-x) + ONE), "a"),
    "gelu": Kind(lambda x: 0.5 * x * (1 + functions.erf(x * math.sqrt(0.5))), "a"),
    "erf": Kind(functions.erf, "a"),
    "cast": Kind(lambda x, dtype: x.astype(dtype), "ad"),
    "array": Kind(np.asarray, "[aif]d"),
    "copy": Kind(lambda x: np.array(x, order="C"), "a"),
    # Along axes.
    **{name: _reducing(ufunc) for name, ufunc in REDUCERS.items()},
    "argmax": Kind(lambda x, axis: x.argmax(axis), "ai"),
    "argmin": Kind(lambda x, axis: x.argmin(axis), "ai"),
    "cumsum": Kind(lambda x, axis: x.cumsum(axis, x.dtype), "ai"),
    "sort": Kind(functions.sort, "aiii"),
    "bucketize": Kind(np.searchsorted, "aas"),
    "softmax": Kind(functions.softmax, "aii"),
    "log_softmax": Kind(functions.log_softmax, "ai"),
    "standardize": Kind(functions.standardize, "af"),
    "matmul": Kind(np.matmul, "aa", _product),
    "vecdot": Kind(np.vecdot, "aa", _broadcast),
    # Views.
    "reshape": Kind(np.ndarray.reshape, "a(i+|l)"),
    "transpose": Kind(np.ndarray.transpose, "al"),
    "expand": Kind(lambda x, *shape: np.broadcast_to(x, shape), "ai*", lambda _, *s: count_of(s)),
    "slice": Kind(lambda x, axis, *ends: x[BEFORE[axis] + (slice(*ends),)], "ai[in]{3}"),
    "select": Kind(lambda x, axis, place: x[BEFORE[axis] + (place, ...)], "aii"),
    "diagonal": Kind(np.diagonal, "aiii"),
    "windows": Kind(functions.windows, "alll", lambda x, sizes, *_: _size(x) * count_of(sizes)),
    # Moving values.
    "arange": Kind(np.arange, "i", lambda count: count),
    "concatenate": Kind(lambda axis, *parts: np.concatenate(parts, axis), "ia+"),
    "take": Kind(np.ndarray.take, "aai", _taken, ids=1),
    "index": Kind(functions.index, "a[an]+", _indexed, ids=1),
    "put": Kind(functions.put, "aai[an]+", lambda x, _, __, *i: _size(x) + _indexed(x, *i), ids=3),
    "put_slice": Kind(functions.put_slice, "aai[in]{3}"),
    "nonzero": Kind(np.argwhere, "a", lambda x: _size(x) * x.ndim),
    "in_range": Kind(functions.in_range, "ai", ids=0),
    # Sizes and assertions.
    **{f"size_{name}": Kind(run, "[if][if]") for name, run in SIZE_ARITHMETIC.items()},
    "size_floor": Kind(math.floor, "[if]"),
    "size": Kind(lambda x, axis: x.shape[axis], "ai"),
    "item": Kind(lambda x: x.item(), "a"),
    "check": Kind(functions.check, "[ai]s"),
    # The structure of results.
    "part": Kind(operator.getitem, "li"),
    "same": Kind(lambda value: value, "."),
    "tuple": Kind(lambda *items: items, ".*"),
    "list": Kind(lambda *items: list(items), ".*"),
    "dict": Kind(lambda keys, *items: dict(zip(keys, items, strict=True)), "l.*"),
    "record": Kind(Record.of, "l.*"),
}
# What these give can steer later sizes, so no call's sizes vouch for another's.
DATA_DEPENDENT = ("item", "nonzero")


def spelled(args: Iterable[Any]) -> str:
    return "".join(
        next((letter for kind, letter in LETTERS.items() if isinstance(arg, kind)), "?")
        for arg in args
    )


def summary(value: Any) -> str:
    """A value's type and shape."""
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, Table | PackedMatrix):
        return value.summary()[0]
    return "bags" if isinstance(value, Jagged) else type(value).__name__
