"""The ops of converted modules, and those of FBGEMM that TorchRec's jagged tensors call."""

from __future__ import annotations

from typing import Any

from ...layouts import Layout, Rows, owning_group, parsed
from ...memory import tensor_over
from ..building import FLOAT32, INT64, bags, cast, like, look_up, part, pooled_together, reshape
from ..graph import Node, constant
from ..sizes import product
from .movement import padded
from .table import Result, Unsupported, lowers


@lowers("dispatch::embedding_bag")
def _embedding_bag(out: Result, table: Node, ids: Node, offsets: Node, *options: Any) -> Node:
    weights, _, mode, is_closed, padding, *_ = options
    if mode == "none":
        return look_up(table, ids)
    padding = None if padding is None else padding % table.shape[0]
    return bags(table, ids, offsets, weights, mode, padding, is_closed)


@lowers("dispatch::table_batched_embedding_bag", "dispatch::reordered_table_batched")
def _table_batched(out: Result, ids: Node, offsets: Node, weights: Any, *options: Any) -> Node:
    _, order, text, _, tables = options
    layout = parsed(text)
    if len(tables) != len(layout.tables) or out.dtype != FLOAT32:
        raise Unsupported("its tables are remapped or float64, or have their scales apart")
    given = [x.args[0] if x.kind == "cast" else x for x in (ids, offsets)]
    if order:
        source = given[0].args[0] if given[0].kind == "part" else None
        if not source or source.kind != "features" or given[1].args[:1] != (source,):
            raise Unsupported("it reorders bags that the model itself has made")
        chosen = Node("features", source.args[0], tuple(source.args[1][at] for at in order))
        if weights and weights.args[:1] != (source,):
            raise Unsupported("it reorders weights that the model itself has made")
        ids, offsets = (part(chosen, at, (None,), None) for at in (0, 1))
        weights = weights and part(chosen, 2, (None,), FLOAT32)
    tables = list(map(_as_table, tables, layout.tables))
    members = [tables[table] for table in layout.features]
    return pooled_together(members, ids, offsets, weights, layout.mode, out.shape)


def _as_table(weight: Node, rows: Rows) -> Node:
    """TorchRec's quantized collection holds plain bytes, which only the layout explains."""
    if not rows.dtype:
        return weight
    group = owning_group([tensor_over(weight.value)], Layout((rows,)).text())
    return constant(group.tables[0], weight.module)


@lowers("dispatch::find_ids")
def _find_ids(out: Result, slots: Node, ids: Node, salt: int) -> Node:
    return Node("find_ids", slots, ids, salt, shape=out.shape, dtype=INT64)


@lowers("dispatch::lengths_to_offsets", "fbgemm::asynchronous_complete_cumsum")
def _offsets(out: Result, lengths: Node) -> Node:
    if len(out.shape) == 1:
        lengths = reshape(lengths, [product(lengths.shape)])
    return padded(like(cast(lengths, out.dtype), "cumsum", lengths.ndim - 1), [1, 0], 0)


@lowers("fbgemm::jagged_to_padded_dense", "fbgemm::jagged_to_padded_dense_forward")
def _padded_dense(out: Result, values: Node, offsets: list[Node], _: Any, padding: float) -> Node:
    if len(offsets) > 1:
        raise Unsupported("it has several jagged axes")
    args = values, cast(offsets[0], INT64), out.shape[1], cast(padding, out.dtype)
    return Node("jagged_to_padded_dense", *args, shape=out.shape, dtype=out.dtype)
