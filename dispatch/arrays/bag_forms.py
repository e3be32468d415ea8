"""Bags in the forms that users hold. No library is imported before one of its objects is met."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from . import arrow
from .arrow import Present
from .bag_lists import from_list, from_object_array
from .convert import UNIT_STRIDES, as_floats, as_indices
from .device_api import DeviceArray
from .holders import Array
from .imported import is_imported_subclass
from .jagged import Jagged, place_of, refuse_null, spanned
from .reading import as_array
from .transfers import download

WEIGHTS = "per_sample_weights"
FORMS = (
    "bags may be flat integers with offsets or lengths, a 2-D array, a list or object column of"
    " lists, an Arrow, polars or pandas list column, a SciPy sparse matrix or a nested tensor;"
    " a group with feature_names also takes a mapping, a DataFrame, an Arrow table or a"
    " KeyedJaggedTensor"
)


class Target(NamedTuple):
    """What a kernel needs. Only ids that wrap reach it as uint64."""

    device: str
    weight_type: DTypeLike
    wraps: bool


def bags_in(value: Any, name: str) -> Jagged | None:
    """The bags of a value that marks their ends itself, unconverted. None for any other value."""
    return _form_of(type(value)).bags(value, name)


def is_bag_form(value: Any) -> bool:
    """Whether it is a library's object that may hold bags, and so may not read as an array."""
    form = _form_of(type(value))
    return value.is_nested if form is _TENSOR else form.is_library


def present_in(column: Any) -> Present | None:
    """For a column of plain numbers. None if it has no nulls and reads as an array."""
    return _form_of(type(column)).present(column)


def read_bags(indices: Any, weights: Any, target: Target) -> Jagged | None:
    """`bags_in` for ids with their weights, converted for a kernel."""
    bags = _form_of(type(indices)).bags(indices, "indices")
    if bags is None:
        return None
    if weights is not None:
        check_ordered(indices, "indices")
        given = weights_in(weights, WEIGHTS)
        if given is None:
            refuse_form(weights, f"{WEIGHTS} must be {bags.bag_count} bags, as indices is")
        bags = weighted(bags, given, "indices", WEIGHTS)
    return converted(bags, "indices", WEIGHTS, target)


def weights_in(value: Any, name: str) -> Jagged | None:
    """`bags_in` for weights, which may also be the rows of an array."""
    if _form_of(type(value)).bags is _from_sparse:
        return _stored_entries(value, name)
    if (bags := bags_in(value, name)) is not None:
        return bags
    return rows_as_bags(as_array(value, name)) if getattr(value, "ndim", 1) == 2 else None


def rows_as_bags(array: Array) -> Jagged:
    """Of a 2-D array."""
    count, length = array.shape
    return Jagged(array.reshape((count * length,)), np.arange(count + 1) * length)


def check_ordered(bags: Any, name: str) -> None:
    is_listed = isinstance(bags, list | tuple) or getattr(bags, "dtype", None) is np.dtype(object)
    if is_listed and any(isinstance(bag, set | frozenset) for bag in bags):
        raise TypeError(f"{WEIGHTS} needs bags in order, but {name} has a set")


def weighted(bags: Jagged, weights: Jagged, name: str, weights_name: str) -> Jagged:
    """`bags` with weights that were read as bags of their own."""
    if bags.weights is not None:
        raise ValueError(f"{name} brings its own weights, so it takes no {WEIGHTS}")
    if weights.bag_count != bags.bag_count:
        raise ValueError(
            f"{weights_name} has {weights.bag_count} bags, but {name} has {bags.bag_count}"
        )
    have, need = (np.diff(download(each.offsets)) for each in (weights, bags))
    for bag in np.flatnonzero(have != need):
        raise ValueError(f"{weights_name} has {have[bag]} entries for bag {bag}, not {need[bag]}")
    if weights.weights is None:
        return bags._replace(weights=weights.values)
    if not np.array_equal(weights.values, bags.values):
        raise ValueError(f"{weights_name} has weights for other ids than those of {name}")
    return bags._replace(weights=weights.weights)


def converted(bags: Jagged, name: str, weights_name: str, target: Target) -> Jagged:
    values, offsets, weights = bags
    if weights is None and _is_ready(values) and _is_ready(offsets):
        return bags
    offsets = as_indices(offsets, "offsets", target.device)
    values = as_ids(values, name, target, offsets)
    if values.ndim != 1:
        raise ValueError(f"{name} is nested three deep, but each bag must be a flat list")
    if weights is not None:
        weights = as_weights(weights, weights_name, target, offsets)
        if weights.shape != values.shape:
            raise ValueError(
                f"{weights_name} has shape {weights.shape}, but {name} has {values.shape}"
            )
    return Jagged(values, offsets, weights)


def as_ids(value: Any, name: str, target: Target, offsets: Array = None) -> Array:
    """`as_indices`, with errors that speak of bags. `offsets` place a null in its bag."""
    try:
        ids = as_indices(value, name, target.device, keep_uint64=target.wraps)
    except (TypeError, ValueError) as error:
        _check_flat(value, name, offsets)
        is_frame = is_bag_form(value) and hasattr(type(value), "columns")
        if isinstance(error, ValueError) and not is_frame:
            raise
        _check_no_nan(value, name, offsets)
        if isinstance(value, list) or (type(value) is np.ndarray and not value.dtype.hasobject):
            raise
        refuse_form(value, str(error))
    if ids.ndim > 1 and is_bag_form(value):  # Bags of one length read as a matrix.
        _check_flat(value, name, offsets)
    return ids


def as_weights(value: Any, name: str, target: Target, offsets: Array = None) -> Array:
    try:
        return as_floats(value, name, target.device, target.weight_type)
    except (TypeError, ValueError):
        _check_flat(value, name, offsets)
        raise


def refuse_form(value: Any, fault: str) -> NoReturn:
    library, kind = type(value).__module__.partition(".")[0], type(value).__name__
    kind = kind if library == "builtins" else f"{library}.{kind}"
    raise TypeError(f"{fault.rstrip('.')}. Its type is {kind}, and {FORMS}") from None


def _is_ready(integers: Any) -> bool:
    return type(integers) is np.ndarray and integers.strides == UNIT_STRIDES.get(integers.dtype)


def _check_no_nan(ids: Any, name: str, offsets: Array) -> None:
    """pandas makes floats of a column's integers if one is null, and so rounds large ids."""
    is_column = getattr(ids, "ndim", 0) == 1 and isinstance(getattr(ids, "dtype", 0), np.dtype)
    if is_column and ids.dtype.kind == "f" and not isinstance(ids, DeviceArray):
        for position in np.flatnonzero(np.isnan(np.asarray(ids))):
            raise ValueError(
                f"{name} has a NaN at {place_of(position, offsets)}, so its ids are floats; to keep"
                ' integers beside nulls in pandas, read with dtype_backend="pyarrow"'
            ) from None


def _check_flat(value: Any, name: str, offsets: Array) -> None:
    if offsets is None and is_bag_form(value) and bags_in(value, name) is not None:
        raise ValueError(
            f"{name} is a {type(value).__name__} of bags, but with offsets, lengths or 2-D"
            " indices it must be an array"
        ) from None
    if (found := present_in(value)) and not found[1].all():
        refuse_null(name, int(found[1].argmin()), offsets)


def _stored_entries(matrix: Any, name: str) -> Jagged:
    if matrix.ndim != 2:
        raise ValueError(f"{name} is a sparse array of shape {matrix.shape}, but it must be 2-D")
    if matrix.format == "coo" and matrix.dtype.kind in "biu":
        # Repeated entries are summed, which must not overflow.
        entries = (matrix.data.astype(np.float64), (matrix.row, matrix.col))
        matrix = type(matrix)(entries, shape=matrix.shape)
    rows = matrix.tocsr()
    return spanned(rows.indices, rows.indptr, rows.data)


def _from_sparse(matrix: Any, name: str) -> Jagged:
    """A matrix of ones is unweighted, which suits every mode and is faster."""
    bags = _stored_entries(matrix, name)
    data = bags.weights
    is_weighted = len(data) and (data[0] != 1 or (data != 1).any())
    return bags if is_weighted else Jagged(bags.values, bags.offsets)


def _from_tensor(tensor: Any, name: str) -> Jagged | None:
    if not tensor.is_nested:
        return None
    if tensor.dim() != 2:
        raise ValueError(f"{name} is a {tensor.dim()}-D nested tensor, but it must be 2-D")
    if not hasattr(tensor, "offsets") or tensor.lengths() is not None:  # Strided, or with holes.
        return from_list(tensor.unbind(), name)
    bags = Jagged(as_array(tensor.values(), name), as_array(tensor.offsets(), name))
    return bags.part(0, bags.bag_count) if tensor.is_cpu else bags


def from_torchrec(jagged: Any, name: str) -> Jagged:
    """A `JaggedTensor`, or all the features of a `KeyedJaggedTensor`."""
    parts = jagged.values(), jagged.offsets(), jagged.weights_or_none()
    return Jagged(*(None if part is None else as_array(part, name) for part in parts))


def _from_column(column: Any, name: str) -> Jagged | None:
    return from_object_array(column, name) if hasattr(column, "dtype") else None


def _present_in_list(items: Any) -> Present | None:
    if isinstance(items, np.ndarray) and (items.ndim != 1 or not items.dtype.hasobject):
        return None
    present = np.array([item is not None for item in items], bool)
    return [item for item in items if item is not None], present


def _nothing(*_: Any) -> None:
    return None


class _Form(NamedTuple):
    bags: Callable[[Any, str], Jagged | None]
    present: Callable[[Any], Present | None] = _nothing
    is_library: bool = True


_TENSOR = _Form(_from_tensor)


def _find_form(kind: type) -> _Form:
    if kind is Jagged:
        return _Form(lambda bags, _: bags)
    if issubclass(kind, list | tuple):
        return _Form(from_list, _present_in_list, False)
    if issubclass(kind, np.ndarray):
        return _Form(from_object_array, _present_in_list, False)
    if is_imported_subclass(kind, "torch", "Tensor"):
        return _TENSOR
    if is_imported_subclass(kind, "scipy.sparse", "spmatrix", "sparray"):
        return _Form(_from_sparse)
    if is_imported_subclass(kind, "pandas", "Series") or is_imported_subclass(
        kind, "pandas.api.extensions", "ExtensionArray"
    ):
        return _Form(arrow.from_pandas, arrow.present_in_pandas)
    if is_imported_subclass(kind, "polars", "Series"):
        return _Form(arrow.from_polars, arrow.present_in_polars)
    if hasattr(kind, "weights_or_none"):
        return _Form(_nothing if hasattr(kind, "keys") else from_torchrec)
    if arrow.is_arrow(kind):
        is_frame = hasattr(kind, "columns")
        return _Form(_nothing) if is_frame else _Form(arrow.from_arrow, arrow.present_in_arrow)
    return _Form(_from_column, is_library=False)


_form_of: Callable[[type], _Form] = functools.lru_cache(maxsize=256)(_find_form)
