"""Columns and frames as arrays. A column of vectors is a matrix, and a null is an error.

Left to NumPy, lists would stay objects and nulls would become NaN. Messages here say "it", and
`as_array` adds the argument's name.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .arrow import as_pyarrow, is_arrow
from .imported import is_imported_subclass

# It is given a column and where that lies in a frame, as () or (its number,).
Reader = Callable[[Any, tuple[int, ...]], NDArray[Any]]


def column_array(value: Any) -> NDArray[Any] | None:
    """None for a value that is no column or frame. It shares memory where it can."""
    reader = _reader_of(type(value))
    return reader(value, ()) if reader else None


def _from_arrow(column: Any, within: tuple[int, ...]) -> NDArray[Any]:
    column = as_pyarrow(column, "it")
    return _arrow_values(column, (len(column),), within)


def _arrow_values(column: Any, shape: tuple[int, ...], within: tuple[int, ...]) -> NDArray[Any]:
    """`column` holds the items of an array of this shape, in order."""
    pyarrow, kind = importlib.import_module("pyarrow"), column.type
    if isinstance(kind, pyarrow.BaseExtensionType):
        values = _arrow_values(column.cast(kind.storage_type), shape, within)
        is_tensor = isinstance(kind, pyarrow.FixedShapeTensorType)
        return values.reshape(*shape, *kind.shape) if is_tensor else values
    if pyarrow.types.is_dictionary(kind):
        return _arrow_values(column.cast(kind.value_type), shape, within)
    if column.null_count:
        _refuse_first_null(column.is_null().to_numpy(zero_copy_only=False), shape, within)
    if pyarrow.types.is_null(kind):
        return np.empty(shape)
    if pyarrow.types.is_struct(kind) and len(shape) == 1:  # A table, when it comes in a capsule.
        return _side_by_side(_from_arrow, column.flatten(), shape[0])
    if not hasattr(kind, "value_field"):
        chunks = getattr(column, "chunks", [column]) or [pyarrow.array([], kind)]
        parts = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]
        flat: NDArray[Any] = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return flat.reshape(shape)
    compute = importlib.import_module("pyarrow.compute")
    width = getattr(kind, "list_size", None)
    if width is None:
        width = _common_length(compute.list_value_length(column).to_numpy(), shape)
    return _arrow_values(compute.list_flatten(column), (*shape, width), within)


def _from_polars(series: Any, within: tuple[int, ...]) -> NDArray[Any]:
    """Only lists of any length, or the search for a null inside a vector, need pyarrow."""
    if series.null_count():
        _refuse_first_null(series.is_null().to_numpy(), (len(series),), within)
    if not series.dtype.is_nested():
        return np.asarray(series)
    if hasattr(series.dtype, "size") and len(series):
        array = np.asarray(series)
        if not array.dtype.hasobject and not np.isnan(array).any():
            return array
    return _from_arrow(series, within)


def _from_polars_frame(frame: Any, within: tuple[int, ...]) -> NDArray[Any]:
    columns = frame.get_columns()
    if any(series.null_count() or series.dtype.is_nested() for series in columns):
        return _side_by_side(_from_polars, columns, len(frame))
    return np.asarray(frame)


def _from_pandas(column: Any, within: tuple[int, ...]) -> NDArray[Any]:
    """In a column of NumPy's floats, NaN is a number."""
    array = getattr(column, "array", column)
    if hasattr(array.dtype, "pyarrow_dtype"):
        return _from_arrow(array.__arrow_array__(), within)
    if not _is_numeric(column.dtype):
        _refuse_first_null(np.asarray(array.isna()), (len(array),), within)
    return _from_objects(np.asarray(column), within)


def _from_pandas_frame(frame: Any, within: tuple[int, ...]) -> NDArray[Any]:
    if all(map(_is_numeric, frame.dtypes)):
        return np.asarray(frame)
    return _side_by_side(_from_pandas, (series for _, series in frame.items()), len(frame))


def _from_objects(array: NDArray[Any], within: tuple[int, ...]) -> NDArray[Any]:
    """Any array but an object column of vectors stays as it is."""
    if not array.dtype.hasobject or array.ndim != 1 or not any(map(_is_vector, array)):
        return np.asarray(array)
    _refuse_first_null([item is None for item in array], array.shape, within)
    for row in (row for row, item in enumerate(array) if not _is_vector(item)):
        raise ValueError(f"it is a column of vectors, but row {row} is {array[row]!r:.80}")
    _common_length(np.fromiter(map(len, array), np.int64), array.shape)
    matrix = np.array([np.asarray(item) for item in array])
    if matrix.dtype.hasobject:
        _refuse_first_null([item is None for item in matrix.flat], matrix.shape, within)
    return matrix


def _from_sparse(matrix: Any, within: tuple[int, ...]) -> NoReturn:
    raise TypeError("it is a sparse matrix, but it must be dense; pass its toarray()")


def _side_by_side(read: Reader, columns: Iterable[Any], rows: int) -> NDArray[Any]:
    parts = [read(column, (number,)) for number, column in enumerate(columns)]
    return np.column_stack(parts) if parts else np.empty((rows, 0))


def _is_numeric(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and not dtype.hasobject


def _is_vector(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _common_length(lengths: NDArray[Any], shape: tuple[int, ...]) -> int:
    for at in np.flatnonzero(lengths != lengths[:1]):
        row = at // math.prod(shape[1:])
        raise ValueError(f"it has {lengths[at]} values in row {row}, but {lengths[0]} in row 0")
    return int(lengths.max(initial=0))


def _refuse_first_null(
    is_null: Sequence[bool] | NDArray[Any], shape: tuple[int, ...], within: tuple[int, ...]
) -> None:
    for position in np.flatnonzero(is_null):
        row, *inner = map(int, np.unravel_index(position, shape))
        place = [row, *within, *inner]
        raise ValueError(f"it has a null at position {place if len(place) > 1 else place[0]}")


def _find_reader(kind: type) -> Reader | None:
    if issubclass(kind, np.ndarray):
        return _from_objects
    for module, names, reader in (
        ("pandas", ("Series", "Index"), _from_pandas),
        ("pandas.api.extensions", ("ExtensionArray",), _from_pandas),
        ("pandas", ("DataFrame",), _from_pandas_frame),
        ("polars", ("Series",), _from_polars),
        ("polars", ("DataFrame",), _from_polars_frame),
        ("scipy.sparse", ("spmatrix", "sparray"), _from_sparse),
    ):
        if is_imported_subclass(kind, module, *names):
            return reader
    if not is_arrow(kind) or hasattr(kind, "__cuda_array_interface__"):
        return None
    is_readable = importlib.util.find_spec("pyarrow") or not hasattr(kind, "__array__")
    return _from_arrow if is_readable else None


_reader_of: Callable[[type], Reader | None] = functools.lru_cache(maxsize=256)(_find_reader)
