"""What PyTorch's ops do on a stored weight. Any op works; `HANDLERS` has the quicker ways."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .calls import KERNEL, is_exporting_to_onnx, refuse_script, way_for
from .functions import MODES
from .ops import BAGS, embedding_bag
from .private import (
    BAGS_WITHOUT_GRADIENT,
    COPY_TO,
    argument_names,
    aten,
    is_tracing_a_module,
    refuse_as_data,
    running_frame,
    sparse_ids,
    sparse_values,
    tree_leaves,
    tree_map_only,
    written_arguments,
)
from .row_gradient import RowGradient
from .stored_weight import Place, StoredView, StoredWeight, unwrapped, wrapped
from .stored_writes import Window, write_rows

# A handler takes an op's arguments. If it gives NotImplemented, the op runs on decoded values.
HANDLERS: dict[Any, Callable[..., Any]] = {}


def handles(*ops: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register


def run_op(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if is_tracing_a_module() or is_exporting_to_onnx():
        refuse_script()
    if op in HANDLERS and (result := HANDLERS[op](*args, **kwargs)) is not NotImplemented:
        return result
    if op.namespace == "dispatch":
        return _on_stored(op, args)
    # Only in inference mode do ops that consist of others get this far.
    if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
        return result
    if torch.Tag.inplace_view in op.tags:
        raise RuntimeError(f"{op} cannot change a stored weight's shape; assign to its `.data`")
    if op.is_view:
        return _viewed(op, args, kwargs)
    return _on_decoded(op, args, kwargs)


def _on_stored(op: Any, args: Any) -> Any:
    """One of our own ops."""
    given = dict(zip(argument_names(op), args, strict=False))
    if "weight" in given:
        (given["weight"],), given["layout"] = unwrapped([given["weight"]], given["layout"])
    elif "tables" in given:
        given["tables"], given["layout"] = unwrapped(given["tables"], given["layout"])
    return op(*tree_map_only(StoredView, Tensor.clone, list(given.values())))


def _on_decoded(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if op.namespace == "aten":
        written = {id(t.stored) for t in written_arguments(op, args, kwargs) if _is_ours(t)}
    else:  # Collectives write without saying so.
        written = {id(t.stored) for t in tree_leaves((args, kwargs)) if _is_ours(t)}
    views: dict[int, list[StoredView]] = {}
    for view in filter(_is_ours, tree_leaves((args, kwargs))):
        views.setdefault(id(view.stored), []).append(view)
    windows = {key: Window(each, is_written=key in written) for key, each in views.items()}
    args, kwargs = tree_map_only(StoredView, lambda t: windows[id(t.stored)][t], (args, kwargs))
    result = op(*args, **kwargs)
    if written and op.namespace == "c10d":
        (result[-1] if isinstance(result, tuple) else result).wait()
    for key in written:
        windows[key].write_back(op)
    return result


def _viewed(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The op finds the view's place on a tensor that has no values."""
    (source, *others), (height, dim) = args, args[0].table_shape
    empty = torch.empty(height * dim, dtype=source.dtype, device="meta").as_strided(*source.place)

    def like(view: Tensor) -> Tensor:
        if view.dtype is not source.dtype:
            raise RuntimeError(f"a stored weight has no bits to view as {view.dtype}; clone() it")
        place = Place(view.shape, view.stride(), view.storage_offset())
        return _alias(source, None if place == ((height, dim), (dim, 1), 0) else place)

    return tree_map_only(Tensor, like, op(empty, *others, **kwargs))


def _alias(source: StoredView, place: Place | None) -> Any:
    if source.is_inference() or not torch.is_inference_mode_enabled():
        return wrapped(source.stored, source.rows, source.dtype, place)
    with torch.inference_mode(False):  # A view shares its source's count of versions.
        return wrapped(source.stored, source.rows, source.dtype, place)


def _is_ours(value: Any) -> bool:
    return isinstance(value, StoredView)


def _are_ids(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.int64, torch.int32)


@handles(aten.detach.default, aten.alias.default)
def _detach(source: StoredView) -> Any:
    return _alias(source, None if type(source) is StoredWeight else source.place)


@handles(COPY_TO)
def _to(source: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    """A table keeps its bytes on another device, and when `Module.to` or autocast changes its type.

    Any other cast is a plain tensor, in which the caller may well go on to compute.
    """
    dtype, device = dtype or source.dtype, device or source.device
    if type(source) is not StoredWeight or not dtype.is_floating_point:
        return NotImplemented
    if device == source.device and (dtype is source.dtype or not _is_cast_by_pytorch(source)):
        return NotImplemented
    return wrapped(source.stored.to(device, copy=True), source.rows, dtype)


def _is_cast_by_pytorch(weight: StoredWeight) -> bool:
    if torch.is_grad_enabled() or not isinstance(weight, torch.nn.Parameter):
        return False
    with torch.overrides.enable_reentrant_dispatch():  # Inside an op, autocast is always off.
        is_autocast = torch.is_autocast_enabled("cpu") and weight.is_cpu
    return is_autocast or running_frame("_apply") is not None


def _without_values(op: Any, source: StoredView, *args: Any, **kwargs: Any) -> Tensor:
    return op(source.stored.new_empty((), dtype=source.dtype).expand(source.shape), *args, **kwargs)


for _kind in ("empty", "zeros", "ones", "full"):
    for _op in (getattr(aten, f"{_kind}_like").default, getattr(aten, f"new_{_kind}").default):
        HANDLERS[_op] = functools.partial(_without_values, _op)


@handles(aten.embedding.default)
def _rows(weight: Any, ids: Tensor, *_: Any, **__: Any) -> Any:
    if type(weight) is not StoredWeight or not _are_ids(ids):
        return NotImplemented
    return weight.decoded(ids.reshape(-1)).view(*ids.shape, weight.shape[1])


@handles(aten.index_select.default)
def _select_rows(weight: Any, axis: int, ids: Tensor) -> Any:
    return _rows(weight, ids.reshape(-1)) if axis in (0, -2) and ids.dim() < 2 else NotImplemented


@handles(aten.index.Tensor)
def _index(weight: Any, indices: list[Any]) -> Any:
    if type(weight) is not StoredWeight or len(indices) != 1 or not _are_ids(indices[0]):
        return NotImplemented
    return _rows(weight, _from_start(indices[0], weight))


def _from_start(ids: Tensor, weight: Tensor) -> Tensor:
    ids = ids.to(weight.device)
    return torch.where((ids < 0) & (ids >= -weight.shape[0]), ids + weight.shape[0], ids)


@handles(BAGS_WITHOUT_GRADIENT)
def _bags(
    weight: Any,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    is_closed: bool = False,
    padding: int = -1,
) -> Any:
    """For a subclass's own forward. Only a backward would read the last three results."""
    if type(weight) is not StoredWeight:
        return NotImplemented
    options = MODES[mode], is_closed, None if padding < 0 else padding
    pool = embedding_bag if way_for(weight.stored, ids) is KERNEL else BAGS
    bags = weight.stored, ids, offsets, weights, weight.stored_layout
    return pool(*bags, *options, weight.dtype, False, False), *(ids.new_empty(0) for _ in range(3))


@handles(aten.copy_.default)
def _copy(weight: Any, source: Any, *_: Any) -> Any:
    """Between tables that are stored alike, it copies bytes."""
    tables = [t for t in (weight, source) if type(t) is StoredWeight]
    if len(tables) < 2 or len({(t.shape, t.rows, t.stored.dtype) for t in tables}) > 1:
        return NotImplemented
    width = min(weight.stored.shape[1], source.stored.shape[1])  # Rows may be padded.
    weight.stored[:, :width] = source.stored[:, :width]
    return weight


def _on_some_rows(op: Any, weight: Any, ids: Any, change: Callable[[Tensor, Tensor], Any]) -> Any:
    """`change` takes the rows that `ids` name, and the ids as positions among those."""
    if type(weight) is not StoredWeight or not _are_ids(ids):
        return NotImplemented
    rows, positions = _from_start(ids, weight).unique(return_inverse=True)
    change(values := weight.decoded(rows), positions)
    write_rows(weight, rows, values, op)
    return weight


@handles(aten.index_put_.default)
def _put(weight: Any, indices: list[Any], *others: Any) -> Any:
    def change(values: Tensor, ids: Tensor) -> None:
        aten.index_put_.default(values, [ids, *indices[1:]], *others)

    return _on_some_rows(aten.index_put_.default, weight, indices[0], change)


@handles(aten.add_.Tensor)
def _add_sparse(weight: Any, other: Any, *, alpha: Any = 1) -> Any:
    """How PyTorch's optimizers apply a sparse gradient."""
    if not getattr(other, "is_sparse", False) or other.sparse_dim() != 1:
        return NotImplemented

    def change(values: Tensor, ids: Tensor) -> None:
        values.index_add_(0, ids, sparse_values(other).to(values.dtype), alpha=alpha)

    return _on_some_rows(aten.add_.Tensor, weight, sparse_ids(other)[0], change)


StoredView.run_op = run_op
refuse_as_data((StoredView, RowGradient))
