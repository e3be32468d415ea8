"""Products with a stored weight, as in a tied output layer, read its table in place."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .calls import KERNEL, way_for
from .dense_layers import INPUT_KINDS, LINEAR, SUMMED_TYPES, linear
from .private import aten
from .stored_ops import handles
from .stored_weight import StoredView


def _times_rows(x: Any, view: Any, bias: Any = None, *, transposed: bool = False) -> Any:
    """`x @ rows.T + bias`, if the view's last two axes are whole, adjacent rows of its table."""
    if not isinstance(view, StoredView) or not view.is_cpu or view.dtype not in SUMMED_TYPES:
        return NotImplemented
    order = -1 if transposed else 1
    (count, width), strides = view.shape[-2:][::order], view.stride()[-2:][::order]
    dim = view.table_shape[1]
    if not dim or (width, *strides, view.storage_offset() % dim) != (dim, dim, 1, 0):
        return NotImplemented
    if not _is_like(x, view) or x.shape[-1:] != (dim,):
        return NotImplemented
    if bias is not None and not (_is_like(bias, view) and bias.shape == (count,)):
        return NotImplemented
    first = view.storage_offset() // dim
    stored = view.stored if count == len(view.stored) else view.stored[first : first + count]
    run = linear if way_for(stored, x) is KERNEL else LINEAR
    return run(x, stored, bias, view.stored_layout, None)


def _is_like(tensor: Tensor, view: Tensor) -> bool:
    is_plain = type(tensor) in INPUT_KINDS and tensor.layout is view.layout and not tensor.is_nested
    return is_plain and tensor.is_cpu and tensor.dtype is view.dtype


@handles(aten.linear.default)
def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    return _times_rows(x, weight, bias) if weight.dim() == 2 else NotImplemented


@handles(aten.mm.default)
def _product(left: Any, right: Any) -> Any:
    if (left.dim(), right.dim()) != (2, 2):
        return NotImplemented
    if isinstance(right, StoredView):
        return _times_rows(left, right, transposed=True)
    result = _times_rows(right.t(), left)
    return result if result is NotImplemented else result.t().contiguous()


@handles(aten.addmm.default)
def _product_with_bias(bias: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    is_plain = (left.dim(), right.dim(), beta, alpha) == (2, 2, 1, 1)
    return _times_rows(left, right, bias, transposed=True) if is_plain else NotImplemented


@handles(aten.mv.default)
def _product_with_vector(matrix: Any, vector: Any) -> Any:
    return _times_rows(vector, matrix) if (matrix.dim(), vector.dim()) == (2, 1) else NotImplemented


@handles(aten.bmm.default)
def _products(left: Any, right: Any) -> Any:
    """`matmul` repeats the matrix for a batch that it cannot view as rows."""
    if (left.dim(), right.dim()) != (3, 3) or len(left) != len(right):
        return NotImplemented
    is_repeated = right.stride(0) == 0 or len(right) == 1
    return _times_rows(left, right, transposed=True) if is_repeated else NotImplemented
