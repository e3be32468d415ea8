"""Pooling."""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

from dispatch.plugin import Signature, Table, TableGroup, options_for, result_type, row_bytes

from ..arrays import CudaArray, output
from ..native import library
from .common import BOUNDS, ROW_OPTIONS, kernel, rows_of

LOOK_UP_OPTIONS = (
    *ROW_OPTIONS,
    *BOUNDS,
    "weighted",
    *options_for("mode", "mean", "max"),
    *options_for("out_dtype", "float16", "bfloat16"),
)


class Described(NamedTuple):
    """A group for the kernels. It keeps the arrays that it points into."""

    features: Any
    tables: list[Any]
    arrays: tuple[Any, ...]


_groups: weakref.WeakKeyDictionary[TableGroup, Described] = weakref.WeakKeyDictionary()


def described(group: TableGroup) -> Described:
    known = _groups.get(group)
    if known is None:
        tables = [rows_of(table) for table in group.tables]
        features = [(tables[t], group.index_remapping[t], t) for t in group.feature_table_map]
        known = _groups[group] = Described(library.Features(features), tables, group.arrays())
    return known


def pooling_of(signature: Signature) -> Any:
    facts = signature.facts
    return _pooling(facts["mode"], facts["bounds"] == "wrap", facts.get("l2_normalize", False))


@functools.lru_cache(256)
def _pooling(mode: str | tuple[str, ...], wraps: bool, normalizes: bool) -> Any:
    modes = [getattr(library.Mode, name) for name in ([mode] if isinstance(mode, str) else mode)]
    return library.Pooling(modes, wraps, normalizes)


def _embedding_bag(
    signature: Signature, table: Table, *operands: Any, out: CudaArray | None = None
) -> CudaArray:
    _, _, bags, *_ = operands
    out = output(out, (bags, table.dim), result_type(signature))
    library.embedding_bag(pooling_of(signature), rows_of(table), *operands, out)
    return out


def _table_batched(
    signature: Signature, group: TableGroup, *operands: Any, out: CudaArray | None = None
) -> CudaArray:
    indices, _, batch, *_ = operands
    is_pooled = signature["mode"] != "none"
    shape = (batch, group.format.width) if is_pooled else (len(indices), group.dims[0])
    out = output(out, shape, result_type(signature))
    features = described(group).features
    library.table_batched_embedding_bag(pooling_of(signature), features, *operands, out)
    return out


def bytes_from_table(signature: Signature) -> float:
    return float(signature["lookups"] * row_bytes(signature["dtype"], signature["dim"]))


def bytes_from_group(signature: Signature) -> float:
    sizes = [row_bytes(dtype, dim) for dtype, _, dim in signature["tables"]]
    return float(signature["lookups"] * sum(sizes) / len(sizes))


KERNELS = [
    kernel(
        "embedding_bag",
        _embedding_bag,
        bytes_from_table,
        options=(*LOOK_UP_OPTIONS, "positional", "padded", "l2_normalize"),
    ),
    kernel(
        "table_batched_embedding_bag",
        _table_batched,
        bytes_from_group,
        options=(*LOOK_UP_OPTIONS, "mode=none", "mode=mixed", "remapped"),
    ),
]
