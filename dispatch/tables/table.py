"""`Table`: an embedding table of any type and layout."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import FLOAT_NAMES, as_choice, check_ndim, type_name
from ..arrays.holders import HOST, Array, device_of
from ..arrays.reading import as_array
from ..arrays.tensors import packed_bytes, table_behind, untraced
from ..runtime.calls import call_unforced
from ..runtime.patches import reading, with_whole_rows
from .checkpoints import opened_table
from .encoding import encoded
from .files import named_table, table_entries
from .fixed import Weights, tensors_to_watch
from .foreign import Scales, for_kernels
from .formats import ROW_FORMATS, TableFormat, has_direct_rows, row_format, table_format
from .indexing import chosen_rows
from .layout_evidence import check_layout
from .mapping import flush, is_read_only_map
from .patching import patch
from .rows import RowFormat
from .saved import save
from .storage import MapMode, is_mapped, own_copy
from .table_arguments import as_bytes, as_packed_rows, as_real_matrix, as_scale_bias, as_table_type
from .tensor_files import stream_of


class Table(Weights):
    """An embedding table. Make one with `from_array`, `from_packed`, `from_codes` or `load`.

    `data` is its 2-D storage: floats (bfloat16 as uint16 bits), int8 or packed uint8 rows.
    `scale_bias` is the float32 [rows, 2] array of the "split" layout, else None.
    """

    __slots__ = guard_parts = ("data", "format", "scale_bias")
    data: Array
    scale_bias: Array
    format: TableFormat

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a Table with Table.from_array, from_packed, from_codes or load")

    @staticmethod
    @untraced
    def from_array(
        weight: Any, dtype: Any = None, layout: str | None = None, *, method: str | None = None
    ) -> Table:
        """Copy a 2-D array into aligned storage, converting or quantizing it to `dtype`.

        `dtype` is float32, float16, bfloat16, int8, int4 or int2. None keeps a 16-bit type and
        makes anything else float32. Integer types are "fused" unless `layout` is "tbe", or for
        int8 "split" or "plain", which holds whole, signed numbers and no scale. An array on a
        device gives a table there. `method` is "minmax", which spans each row's range, or "fit",
        for the least squared error, which is the default at 4 and 2 bits.
        """
        source = as_real_matrix(weight, "weight")
        given = type_name(source.dtype)
        default = given if given in ("float16", "bfloat16") else "float32"
        if layout is not None:
            as_choice(layout, "layout", sorted({layout for _, layout in ROW_FORMATS}))
        row = row_format(default if dtype is None else as_table_type(dtype), layout)
        return wrap(row, source.shape[1], *encoded(source, row, "weight", method))

    @staticmethod
    @untraced
    def from_packed(data: Any, bits: int, dim: int | None = None, layout: str = "fused") -> Table:
        """Use uint8 [rows, row bytes] packed by PyTorch ("fused") or FBGEMM ("tbe"). No copy.

        "fused" rows end with their scale and bias: float32 at 8 bits, else float16. Without
        `dim`, every code in them counts. "tbe" rows start with a float16 scale and bias and need
        `dim`; there `bits` of 16 and 32 mean plain floats. 8-bit rows that end with a float16 scale
        and bias are neither: pass `np.roll(data, 4, axis=1)` as "tbe". Host rows whose scales a
        sample shows to lie elsewhere are a ValueError.
        """
        if isinstance(own := table_behind(data), Table):
            if (bits, layout) != (own.format.row.bits, own.layout) or dim not in (None, own.dim):
                raise ValueError(f"data is a converted module's weight, and holds {own!r}")
            return own
        data = packed_bytes(data)
        table = packed_table(data, "data", bits, dim, layout)
        if table.format.row.is_packed and table.device == HOST:
            check_layout(table.data, table.format.row, "data")
        return table.watching(data=tensors_to_watch(data, "data"))

    @staticmethod
    @untraced
    def from_codes(codes: Any, scale_bias: Any) -> Table:
        """Use uint8 [rows, dim] codes beside float32 [rows, 2] scales and biases. No copy."""
        watched = {
            "data": tensors_to_watch(codes, "codes"),
            "scale_bias": tensors_to_watch(scale_bias, "scale_bias"),
        }
        codes = as_bytes(codes, "codes")
        scale_bias = as_scale_bias(scale_bias, codes)
        row, dim = row_format("int8", "split"), codes.shape[1]
        row.check(dim, "codes", codes, scale_bias)
        return wrap(row, dim, codes, scale_bias).watching(**watched)

    @staticmethod
    def load(
        path: str | os.PathLike[str],
        name: str | None = None,
        mmap: MapMode = True,
        *,
        scales: Scales = None,
    ) -> Table:
        """Open a saved table, or a float, float8 or int8 matrix in any safetensors or `.npy` file.

        `path` may also be a model's folder or its `model.safetensors.index.json`, and `name` picks
        a tensor where there are several. The table is a read-only memory map. With `mmap="r+"`
        it is writable, and writes reach the file; with False it has its own, writable storage.

        scales: the tensor that the matrix's rows are multiplied by, or False for none. An 8-bit
            matrix with scales beside it needs one or the other. A scaled or float8 one is copied.
        """
        keeps_map = is_mapped(mmap)
        with opened_table(path, name, mmap == "r+") as (saved, name):
            stored = named_table(saved, name, scales)
            table = wrap(*for_kernels(stored))
        if not keeps_map and table.data is stored[2]:
            return table.map_arrays(own_copy)
        return table.as_whole_file() if saved.kind == "table" else table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. An existing file is replaced whole or not at all."""
        if self.on_host("saved").flushed_as(path):
            return
        entries = table_entries(self.format.row, self.dim, map(stream_of, self.arrays()))
        with reading(self.arrays()):
            save(path, "table", entries)

    def flush(self) -> None:
        """Wait until all changes to a table loaded with `mmap="r+"` are on disk."""
        flush(self.arrays())

    def set_rows(self, rows: Any, values: Any, *, method: str | None = None) -> None:
        """Replace some rows with `values`, [len(rows), dim], in the table's own type and layout.

        Of repeated rows the last wins, and after an error nothing has changed. An op in another
        thread sees each row whole, old or new. `method` is as in `from_array`.
        """
        patch(self, self.format, rows, values, method)

    @property
    def rows(self) -> int:
        return len(self.data)

    @property
    def dim(self) -> int:
        return self.format.dim

    @property
    def shape(self) -> tuple[int, int]:
        """`(rows, dim)`, however the rows are stored."""
        return self.rows, self.dim

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "float16" or "int4"."""
        return self.format.dtype

    @property
    def layout(self) -> str:
        return self.format.layout

    def to_array(self) -> NDArray[np.float32]:
        """The values as a new float32 array, on the table's device."""
        values: NDArray[np.float32] = call_unforced("dequantize_rowwise", self)
        return values

    def arrays(self) -> tuple[Array, ...]:
        return (self.data,) if self.scale_bias is None else (self.data, self.scale_bias)

    def map_arrays(self, function: Callable[[Array], Array]) -> Table:
        table = wrap(self.format.row, self.dim, *map(function, self.arrays()))
        return table.watching_as(self)

    def summary(self) -> tuple[str, str]:
        layout = self.layout
        if isinstance(self.data, np.ndarray) and not self.data.flags.c_contiguous:
            order = "column-major" if self.data.flags.f_contiguous else "strided"
            layout = order if layout == "plain" else f"{layout} {order}"
        return (
            f"{self.dtype}[{self.rows}, {self.dim}]",
            "row-major" if layout == "plain" else layout,
        )

    def __len__(self) -> int:
        return self.rows

    @untraced
    def __getitem__(self, rows: Any) -> NDArray[np.float32]:
        """`to_array()[rows]`, decoding only those: a row, a slice, ids of any shape or a mask.

        As in a look-up, a negative id is an IndexError.
        """
        ids = chosen_rows(rows, self.rows, self.device)
        if self.device == HOST:
            values = with_whole_rows(_gathered)(self, ids.reshape(-1)).to_array()
        else:
            values = call_unforced("embedding_bag", self, ids.reshape((ids.size, 1)))
        shaped: NDArray[np.float32] = values.reshape((*ids.shape, self.dim))
        return shaped

    def __reduce__(self) -> tuple[Any, ...]:
        with reading(arrays := self.on_host("pickled").arrays()):
            # A mapped file may be larger than the memory, and a read-only one needs no snapshot.
            held = [array if is_read_only_map(array) else _Snapshot(array) for array in arrays]
        return _unpickle, (self.dtype, self.layout, self.dim, *held)

    def __copy__(self) -> Table:
        with reading(self.on_host("copied").arrays()):
            return self.map_arrays(own_copy)

    def __deepcopy__(self, memo: dict[int, Any]) -> Table:
        return self.__copy__()

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a Table is not an array; its to_array() gives the values")

    def __repr__(self) -> str:
        return f"<Table {self.dtype}[{self.rows}, {self.dim}], {self.layout}, on {self.device}>"


# Past `Fixed.__setattr__`, since every call on a plain array makes a table.
_set_data, _set_format, _set_scale_bias = (vars(Table)[name].__set__ for name in Table.__slots__)


def wrap(row: RowFormat, dim: int, data: Array, scale_bias: Array = None) -> Table:
    """A table over arrays that are already checked."""
    table = object.__new__(Table)
    _set_data(table, data)
    _set_scale_bias(table, scale_bias)
    direct = has_direct_rows(data) and (scale_bias is None or has_direct_rows(scale_bias))
    _set_format(table, table_format(row, dim, direct, device_of(data), data.nbytes.bit_length()))
    return table


def as_table(weight: Any, name: str) -> Table:
    """A Table as it is, or a view of a 2-D float array as one."""
    if isinstance(weight, Table):
        return weight
    if isinstance(own := table_behind(weight), Table):
        return own
    array = as_array(weight, name)
    dtype = type_name(array.dtype)
    if dtype not in FLOAT_NAMES:
        raise TypeError(
            f"{name} must be a Table or a 2-D float array, not {array.dtype}{list(array.shape)};"
            " wrap quantized rows with Table.from_packed, and check the argument order:"
            " the table comes before the indices"
        )
    check_ndim(array, name, 2)
    data = array.view(np.uint16) if dtype == "bfloat16" else array
    return wrap(ROW_FORMATS[dtype, "plain"], array.shape[1], data)


def packed_table(value: Any, name: str, bits: int, dim: int | None, layout: str) -> Table:
    """`Table.from_packed`, for an argument called `name`."""
    return wrap(*as_packed_rows(value, name, bits, dim, layout))


def _gathered(table: Table, ids: NDArray[Any]) -> Table:
    return wrap(table.format.row, table.dim, *(array[ids] for array in table.arrays()))


class _Snapshot:
    """Pickles as the array that it was made of. Pickle itself would read that only later."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._reduced = array.__reduce__()  # It holds the bytes, which pickle does not copy again.

    def __reduce__(self) -> Any:
        return self._reduced


def _unpickle(dtype: str, layout: str, dim: int, *arrays: NDArray[Any]) -> Table:
    """Pickles name this function: keep it here, with these parameters."""
    return wrap(row_format(dtype, layout), dim, *map(own_copy, arrays))
