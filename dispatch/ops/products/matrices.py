"""What `gemm` and `gemm_int8` share: their matrices, their shapes and the reference's blocks.

The first two operands of both ops, in native byte order:

    a   [..., M, K], or [K] as one row
    b   [..., K, N], or [K] as one column, or a PackedMatrix if the fact `packed` is true

A column-major matrix arrives with its last two axes swapped, as [..., K, M] or [..., N, K], and
the fact `a_transposed` or `b_transposed` is true, so that uploading it copies nothing on the host.
Host arrays may have any strides; device arrays are contiguous. Batch axes are not broadcast yet:
`product_of` gives the extents and says which matrices each product of a batch takes.

Facts: a_dtype, b_dtype, a_transposed, b_transposed, packed. Sizes: m, n, k, batch, as in `Product`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays.convert import type_name
from ...arrays.holders import HOST, Array
from ...arrays.reading import as_array
from ...runtime.options import FLAG
from ...runtime.recipes import LEADING_AXES, Recipe
from ...runtime.signature import Signature, size_class
from ...runtime.spec import Work
from ...tables.packed import PackedMatrix
from ...tables.panels import SCALED

Shape = tuple[int, ...]
BLOCK_VALUES = 1 << 20
CACHED_FORMS = 4096
MATRIX_OPTIONS = dict.fromkeys(("a_transposed", "b_transposed", "packed"), FLAG)


class Product(NamedTuple):
    """`batches` products of [m, k] and [k, n] matrices, which fill a result of `shape` in order.

    Where all share one `b` and `a` is not transposed, they count as one product with a larger m.
    `a_batch` and `b_batch` are the operands' batch axes, before broadcasting.
    """

    m: int
    n: int
    k: int
    batches: int
    shape: Shape
    a_batch: Shape
    b_batch: Shape

    def pairs(self) -> NDArray[np.int64]:
        """int64 [batches, 2]: which matrix of `a` and which of `b` each product takes."""
        numbers = [np.arange(math.prod(axes), dtype=np.int64).reshape(axes) for axes in self[-2:]]
        return np.stack(np.broadcast_arrays(*numbers), axis=-1).reshape(-1, 2)


class Form(NamedTuple):
    """What a signature says about the matrices."""

    a_transposed: bool
    b_transposed: bool
    packed: bool
    a_dtype: str
    b_dtype: str
    device: str
    m: int
    n: int
    k: int
    batch: int

    def signature(self, op: str, **options: Any) -> Signature:
        facts = self._asdict()
        sizes = {name: facts.pop(name) for name in ("m", "n", "k", "batch")}
        return Signature(op, facts.pop("device"), sizes, **facts, **options)


def product_of(signature: Signature, a: Array, b: Array | PackedMatrix) -> Product:
    """The extents of a call of `gemm` or `gemm_int8`, from its first two operands."""
    a_shape, b_shape = a.shape, b.shape
    if signature.facts["a_transposed"]:
        a_shape = (*a_shape[:-2], a_shape[-1], a_shape[-2])
    if signature.facts["b_transposed"]:
        b_shape = (*b_shape[:-2], b_shape[-1], b_shape[-2])
    return _product(a_shape, b_shape, signature.facts["a_transposed"])


@functools.lru_cache(CACHED_FORMS)
def form_of(
    a_shape: Shape,
    a_strides: Shape | None,
    a_dtype: np.dtype[Any],
    b_shape: Shape,
    b_strides: Shape | None,
    b_dtype: np.dtype[Any],
    packed: bool,
    device: str,
) -> Form:
    """Check that two matrices' shapes match. Only host arrays have strides."""
    a_transposed = _is_column_major(a_shape, a_strides, a_dtype)
    b_transposed = _is_column_major(b_shape, b_strides, b_dtype)
    sizes = map(size_class, _product(a_shape, b_shape, a_transposed)[:4])
    return Form(
        a_transposed, b_transposed, packed, type_name(a_dtype), type_name(b_dtype), device, *sizes
    )


def as_matrices(a: Any, b: Any) -> tuple[Array, Array, str]:
    """Both in native byte order, and where the call runs: on the device that holds either."""
    a = as_array(a, "a")
    if not isinstance(b, PackedMatrix):
        b = as_array(b, "b")
    elif b.type_name in ("bfloat16", SCALED.name):
        raise TypeError(f"b is packed as {b.type_name}, which only `linear` multiplies by")
    a_device, b_device = (
        HOST if type(matrix) is np.ndarray else matrix.device for matrix in (a, b)
    )
    if a_device != b_device and HOST not in (a_device, b_device):
        raise ValueError(f"a is on {a_device}, but b is on {b_device}; use dispatch.to_device")
    a, b = (x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("=")) for x in (a, b))
    return a, b, b_device if a_device == HOST else a_device


def guarded_matrices(call: Recipe, a: Array, b: Array | PackedMatrix, *, frees_rows: bool) -> Any:
    """For an op's `guard`. Where all of `a` meets one `b`, it may have any number of rows."""

    def matrix(name: str, operand: Any) -> Any:
        if _arrives_swapped(call.value(name)):
            return call.computed(np.ndarray.swapaxes, call.passed(name, operand.mT), -1, -2)
        return call.passed(name, operand)

    if frees_rows and len(b.shape) <= 2 and not _arrives_swapped(call.value("a")):
        return call.batched("a", a, LEADING_AXES), matrix("b", b)
    return matrix("a", a), matrix("b", b)


def mismatched_types(rule: str, a: Array, b: Array) -> TypeError:
    return TypeError(f"{rule}, but a is {a.dtype}{list(a.shape)} and b is {b.dtype}{list(b.shape)}")


def as_given(signature: Signature, a: Array, b: Array) -> tuple[Array, Array]:
    """Host operands with their axes as the user had them."""
    facts = signature.facts
    return a.mT if facts["a_transposed"] else a, b.mT if facts["b_transposed"] else b


def unpacked(b: Array | PackedMatrix) -> Array:
    return b.to_array() if isinstance(b, PackedMatrix) else b


def multiply_in_blocks(
    a: Array,
    b: Array | PackedMatrix,
    out: Array,
    convert_a: Callable[[Array, slice], Array],
    convert_b: Callable[[Array, slice], Array],
) -> None:
    """`out[...] = convert_a(a) @ convert_b(b)`, a block of rows or columns at a time."""
    a, b, out = with_all_axes(a, b, out)
    depth, width = b.shape[-2:]
    for columns in blocks(width, depth * math.prod(b.shape[:-2])):
        is_packed = isinstance(b, PackedMatrix)
        block = b.columns(columns.start, columns.stop) if is_packed else b[..., columns]
        right = convert_b(block, columns)
        for rows in blocks(a.shape[-2], max(depth, right.shape[-1]) * math.prod(out.shape[:-2])):
            out[..., rows, columns] = convert_a(a[..., rows, :], rows) @ right


def with_all_axes(a: Array, b: Array, out: Array) -> tuple[Array, Array, Array]:
    """Views in which a vector is a row or a column."""
    if len(b.shape) == 1:
        b, out = b[:, None], out[..., None]
    return (a[None], b, out[..., None, :]) if a.ndim == 1 else (a, b, out)


def work(signature: Signature, a: Array, b: Array | PackedMatrix, *options: Any) -> Work:
    m, n, k, batches, *_ = product_of(signature, a, b)
    return Work(a.nbytes + b.nbytes + max(4, a.itemsize) * batches * m * n, 2 * batches * m * n * k)


def _product(a: Shape, b: Shape, a_transposed: bool) -> Product:
    if not a or not b:
        raise _mismatched_shapes(a, b, "each needs at least one axis")
    depth = b[-2] if len(b) > 1 else b[0]
    if a[-1] != depth:
        raise _mismatched_shapes(a, b, f"K is {a[-1]} in a and {depth} in b")
    a_batch, b_batch = a[:-2], b[:-2]
    batch = a_batch or b_batch
    if a_batch and b_batch and a_batch != b_batch:
        try:
            batch = np.broadcast_shapes(a_batch, b_batch)
        except ValueError:
            raise _mismatched_shapes(a, b, "their batch axes do not broadcast") from None
    rows, columns = a[-2:-1], b[1:][-1:]
    m, n, shape = math.prod(rows), math.prod(columns), (*batch, *rows, *columns)
    if math.prod(b_batch) == 1 and not a_transposed:
        return Product(m * math.prod(batch), n, depth, 1, shape, (), ())
    return Product(m, n, depth, math.prod(batch), shape, a_batch, b_batch)


def _mismatched_shapes(a: Shape, b: Shape, reason: str) -> ValueError:
    return ValueError(f"cannot multiply a of shape {a} by b of shape {b}: {reason}")


def _is_column_major(shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> bool:
    if strides is None or len(shape) < 2 or min(shape[-2:]) < 2:
        return False
    return strides[-2] == dtype.itemsize != strides[-1]


def _arrives_swapped(given: Any) -> bool:
    return type(given) is np.ndarray and _is_column_major(given.shape, given.strides, given.dtype)


def blocks(count: int, values_each: int) -> Iterator[slice]:
    step = max(64, BLOCK_VALUES // max(1, values_each) // 64 * 64)  # Whole panels.
    return (slice(start, start + step) for start in range(0, count, step))
