"""A dense gradient, held as the rows that were used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .calls import Wrapper, summed_type
from .parts import Part, Share, dense, joined, listed, part_of_sparse
from .private import UNSCALE, aten, is_mutable, new_wrapper, tree_map_only

# Past so many, accumulated parts are summed, which bounds their memory by the table's.
MOST_PARTS = 64


class Contents:
    """What a gradient and its aliases share: parts, or once something has needed that, a tensor."""

    __slots__ = ("dense", "parts")

    def __init__(self, parts: list[Part | Share], dense: Tensor | None = None) -> None:
        self.parts, self.dense = parts, dense


class RowGradient(Wrapper):
    """What a training loop does to a gradient works on the rows. Other ops see a dense tensor."""

    contents: Contents

    def summed(self) -> Part:
        parts = self.contents.parts
        if not parts:
            values = torch.empty((0, self.shape[1]), dtype=summed_type(self), device=self.device)
            return Part(values.new_empty(0, dtype=torch.int64), values, is_summed=True)
        summed = joined(listed(parts)).summed(self.shape[0])
        self.contents.parts = [summed]
        return summed

    def as_dense(self, *, for_good: bool = True) -> Tensor:
        """With `for_good`, a write to the result changes this gradient."""
        if (values := self.contents.dense) is None:
            with torch.inference_mode(self.is_inference()):
                values = dense(self.summed(), self.shape, self.dtype)
            if for_good:
                self.contents.parts, self.contents.dense = [], values
        return values

    def _set_data(self, value: Tensor) -> None:
        is_ours = type(value) is RowGradient
        self.contents = value.contents if is_ours else Contents([], value.detach())
        Tensor.data.__set__(self, gradient_like(value, self.contents))

    data = property(Tensor.data.__get__, _set_data)

    def numpy(self, *, force: bool = False) -> Any:
        return self.as_dense().numpy(force=force)

    def data_ptr(self) -> Any:
        return self.as_dense().data_ptr()

    def share_memory_(self) -> Tensor:
        self.as_dense().share_memory_()
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_dense(for_good=False).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.__dispatch_values__()

    def __repr__(self) -> str:
        return repr(self.as_dense(for_good=False))

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is _DETACH:
            return gradient_like(args[0], args[0].contents)
        kwargs = kwargs or {}
        if op in ON_ROWS and (result := ON_ROWS[op](*args, **kwargs)) is not NotImplemented:
            return result
        if torch.Tag.inplace_view in op.tags:
            raise RuntimeError(f"a table's gradient must keep its shape, so {op} cannot work on it")
        # Collectives write without saying so.
        may_write = op.is_view or is_mutable(op) or op.namespace != "aten"
        args, kwargs = tree_map_only(cls, lambda g: g.as_dense(for_good=may_write), (args, kwargs))
        return op(*args, **kwargs)


def gradient_like(table: Tensor, contents: Contents) -> RowGradient:
    form = table.shape, table.stride(), None, None, table.dtype, torch.strided, table.device
    gradient: RowGradient = new_wrapper(RowGradient, *form)
    gradient.contents = contents
    return gradient


def has_rows(value: Any) -> bool:
    return type(value) is RowGradient and value.contents.dense is None


def values_of(grad: Any) -> Any:
    """Of any kind of gradient, with at least all those that are not zero."""
    if has_rows(grad):
        return grad.summed().grad
    return grad.coalesce().values() if grad.is_sparse else grad


def is_sparse_in_rows(value: Any) -> bool:
    return (
        type(value) is Tensor and value.is_sparse and value.sparse_dim() == value.dense_dim() == 1
    )


def rows_in(sparse: Tensor) -> RowGradient:
    """A copy, since a sparse gradient may share the memory of the caller's ids."""
    gradient: RowGradient = new_wrapper(
        RowGradient, sparse.shape, dtype=sparse.dtype, device=sparse.device
    )
    gradient.contents = Contents([part_of_sparse(sparse.clone())])
    return gradient


def _are_alike(one: Any, other: Any) -> bool:
    return isinstance(other, Tensor) and (one.shape, one.dtype) == (other.shape, other.dtype)


def _add(one: Any, other: Any, *, alpha: Any = 1) -> Any:
    if alpha != 1 or not _are_alike(one, other):
        return NotImplemented
    if has_rows(one) and has_rows(other):
        return _add_to(gradient_like(one, Contents(one.contents.parts)), other)
    whole, rows = (other, one) if has_rows(one) else (one, other)
    is_dense = type(whole) is Tensor and not whole.is_sparse
    return _add_to(whole.clone(), rows) if is_dense and has_rows(rows) else NotImplemented


def _add_to(total: Any, other: Any, *, alpha: Any = 1) -> Any:
    if has_rows(total) and is_sparse_in_rows(other):
        other = rows_in(other)
    if alpha != 1 or not has_rows(other) or not _are_alike(other, total):
        return NotImplemented
    if has_rows(total):
        total.contents.parts = total.contents.parts + other.contents.parts
        if len(total.contents.parts) > MOST_PARTS:
            total.summed()
        return total
    if type(total) is not Tensor or total.is_sparse:
        return NotImplemented
    part = other.summed()
    return total.index_add_(0, part.ids, part.grad.to(total.dtype))


def _zero(gradient: Any) -> Any:
    if not has_rows(gradient):
        return NotImplemented
    gradient.contents.parts = []
    return gradient


def _norm(gradient: Any, ord: Any = 2, dim: Any = None, *others: Any, **options: Any) -> Any:
    is_whole = dim is None or sorted(axis % 2 for axis in dim) == [0, 1]
    if not (has_rows(gradient) and ord > 0 and is_whole):
        return NotImplemented
    values = gradient.summed().grad.to(gradient.dtype)
    values = values if len(values) else values.new_zeros(1, 1)
    return aten.linalg_vector_norm(values, ord, dim, *others, **options)


def _on_values(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """An in-place op with numbers for arguments. Unused rows are spared if it keeps a zero."""

    def handle(gradient: Any, *numbers: Any) -> Any:
        if not has_rows(gradient) or any(getattr(number, "ndim", 0) for number in numbers):
            return NotImplemented
        zero = torch.zeros((), dtype=gradient.dtype, device=gradient.device)
        if function(zero, *numbers).item() != 0:
            return NotImplemented
        part = gradient.summed()
        gradient.contents.parts = [part._replace(grad=function(part.grad, *numbers))]
        return gradient

    return handle


def _unscale(gradients: list[Tensor], found_inf: Tensor, inv_scale: Tensor) -> None:
    tensors = []
    for gradient in gradients:
        if has_rows(gradient):
            part = gradient.summed()
            gradient.contents.parts = [part := part._replace(grad=part.grad.clone())]
            tensors.append(part.grad)
        else:
            tensors.append(gradient.as_dense() if type(gradient) is RowGradient else gradient)
    for tensor in tensors:  # Rows are float32 whatever the others' type.
        UNSCALE([tensor], found_inf, inv_scale)


_DETACH = aten.detach.default
# A handler that gives NotImplemented leaves the op to a dense gradient.
ON_ROWS: dict[Any, Callable[..., Any]] = {
    aten.alias.default: lambda gradient: gradient_like(gradient, gradient.contents),
    aten.add.Tensor: _add,
    aten.add_.Tensor: _add_to,
    aten.zero_.default: _zero,
    aten.linalg_vector_norm.default: _norm,
    aten.mul_.Tensor: _on_values(torch.mul),
    aten.div_.Tensor: _on_values(torch.div),
    aten.clamp_.default: _on_values(torch.clamp),
    UNSCALE: _unscale,
}
