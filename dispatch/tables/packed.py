"""`PackedMatrix`: a constant right-hand side, in one layout that every backend reads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays.convert import FLOAT32, FLOAT_NAMES, as_choice, check_ndim, spelled_type, type_name
from ..arrays.holders import HOST, Array, device_of
from ..arrays.reading import as_array, bfloat16
from ..arrays.transfers import download
from ..runtime.devices import to_device
from .column_scales import MAX_DEPTH, column_sums, quantized_panels
from .fixed import Weights
from .panels import (
    PANEL_COLUMNS,
    PANEL_FORMATS,
    SCALED,
    PanelFormat,
    has_zero_padding,
    padded_columns,
    write_columns,
)
from .saved import Saved, opened, save
from .storage import allocate, is_mapped, own_copy, row_chunks
from .tensor_files import Stream, stream_of, type_code

TOP_BIT = 0x80
PACKED_TYPES = ("float32", "float16", "bfloat16", "int8")


class PackedMatrix(Weights):
    """A [K, N] matrix cut into panels of 16 columns. Make one with `dispatch.pack`.

    `data` is C-contiguous, in native byte order, and zero past the matrix's edges:

        floats    [ceil(N / 16), K, 16]               b[k, n] is data[n // 16, k, n % 16]
        int8      [ceil(N / 16), ceil(K / 4), 16, 4]  ... is data[n // 16, k // 4, n % 16, k % 4]
        uint8     as int8, with each code's top bit flipped: kernels read the int8 `b - 128`
        bfloat16  as int8, with two values to a group in place of four, held as uint16 bits

    A float32 panel's row is a cache line, and a group is one operand of a dot product.
    """

    __slots__ = ("data", "shape")
    guard_parts: ClassVar[tuple[str, ...]] = __slots__
    data: Array
    shape: tuple[int, int]

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a PackedMatrix with dispatch.pack")

    @staticmethod
    def load(path: str | os.PathLike[str], mmap: bool = True) -> PackedMatrix:
        """Open what `save` wrote, as a read-only memory map unless `mmap` is False."""
        with opened(path, "packed matrix") as saved:
            saved.check_kind("packed matrix")
            packed = described_packed(saved)
        return packed if is_mapped(mmap) else packed.map_arrays(own_copy)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. An existing file is replaced whole or not at all."""
        save(path, "packed matrix", packed_entries(self.on_host("saved")))

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.data.dtype
        return bfloat16() if dtype == np.uint16 else dtype

    @property
    def type_name(self) -> str:
        """The name of `dtype`, or "scaled int8"."""
        name = type_name(self.data.dtype)
        return "bfloat16" if name == "uint16" else name

    def to_array(self) -> NDArray[Any]:
        """The matrix as a new host array. bfloat16 and scaled int8 give float32."""
        return np.array(self.map_arrays(download).columns(0, self.shape[1]), order="C")

    def columns(self, first: int, last: int) -> NDArray[Any]:
        """`b[:, first:last]` of a matrix on the host. `first` must start a panel."""
        padded = padded_columns(self.data[first // PANEL_COLUMNS : -(-last // PANEL_COLUMNS)])
        block = padded[: self.shape[0], : min(last, self.shape[1]) - first]
        if block.dtype == np.uint16:
            return block.view(bfloat16()).astype(FLOAT32)
        return block ^ TOP_BIT if block.dtype == np.uint8 else block

    def tensors(self) -> dict[str, Array]:
        """All that `from_tensors` needs beside `type_name` and `shape`."""
        return {"panels": self.data}

    def arrays(self) -> tuple[Array, ...]:
        return (self.data,)

    def map_arrays(self, function: Callable[[Array], Array]) -> PackedMatrix:
        def laid_out(array: Array) -> Array:
            if isinstance(array, np.ndarray) and not (
                array.flags.c_contiguous and array.dtype.isnative
            ):
                return own_copy(array)
            return array

        return _wrap(self.shape, *(laid_out(function(array)) for array in self.arrays()))

    def summary(self) -> tuple[str, str]:
        return f"{self.type_name}{list(self.shape)}", "packed"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_v3, (self.type_name, self.shape, self.on_host("pickled").tensors())

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a PackedMatrix can only be `b` in a product; to_array() gives its values")

    def __repr__(self) -> str:
        return f"<PackedMatrix {self.type_name}{list(self.shape)} on {self.device}>"


class ScaledMatrix(PackedMatrix):
    """Floats as int8 codes, times a scale for each column. `column_scales` has the codes' limits.

    `data` has an even number of steps. The float32 `scales`, and the int32 `sums` of each column's
    codes, run to the end of the last panel.
    """

    __slots__ = ("scales", "sums")
    guard_parts = (*PackedMatrix.__slots__, *__slots__)
    scales: Array
    sums: Array

    @property
    def type_name(self) -> str:
        return SCALED.name

    def codes(self, first: int, last: int) -> NDArray[np.int8]:
        return super().columns(first, last)

    def columns(self, first: int, last: int) -> NDArray[Any]:
        values: NDArray[Any] = self.codes(first, last) * self.scales[: self.shape[1]][first:last]
        return values

    def tensors(self) -> dict[str, Array]:
        return {"panels": self.data, "scales": self.scales}

    def arrays(self) -> tuple[Array, ...]:
        return self.data, self.scales, self.sums


def pack(b: ArrayLike | PackedMatrix, dtype: Any = None) -> PackedMatrix:
    """Copy a constant [K, N] matrix into the layout that the matrix products read fastest.

    Without `dtype`, float32, float16, float64, int8 and uint8 keep their type, and bfloat16 and
    lists become float32. `dtype` converts floats to "float32" or "float16", or for `linear` alone
    to "bfloat16" or to "int8" with a scale for each column.
    """
    if dtype is not None:
        dtype = as_choice(spelled_type(dtype), "dtype", PACKED_TYPES)
    if isinstance(b, PackedMatrix):
        if dtype is None or dtype == b.type_name.split()[-1]:
            return b
        matrix, device = b.to_array(), b.device
    else:
        array = as_array(b, "b")
        check_ndim(array, "b", 2)
        matrix, device = download(array), device_of(array)
    if isinstance(b, list | tuple) and matrix.dtype.kind in "fiub":
        matrix, dtype = matrix.astype(np.float64), dtype or "float32"
    given = type_name(matrix.dtype)
    if given in FLOAT_NAMES:
        name = dtype or ("float32" if given == "bfloat16" else given)
        packed = _scaled(matrix) if name == "int8" else _plain(matrix, PANEL_FORMATS[name])
    elif given in ("int8", "uint8") and dtype in (None, given):
        packed = _plain(matrix, PANEL_FORMATS[given])
    elif dtype is None:
        raise TypeError(
            f"b must hold floats, for gemm, or int8 or uint8, for gemm_int8, not {given}"
        )
    else:
        raise TypeError(f"b must hold floats to be packed as {dtype}, not {given}")
    return packed if device == HOST else to_device(packed, device)


def from_tensors(name: str, shape: Any, tensors: Mapping[str, NDArray[Any]]) -> PackedMatrix:
    """A matrix over what `tensors()` gave, with no copy. An inconsistency is a ValueError."""
    form = PANEL_FORMATS[as_choice(name, "a packed matrix's type", PANEL_FORMATS)]
    depth, width = shape
    wanted = {"panels": (form.stored, form.shape(depth, width))}
    if form is SCALED:
        _check_depth(depth)
        wanted["scales"] = ("float32", (wanted["panels"][1][0] * PANEL_COLUMNS,))
    found = {key: (type_name(array.dtype), array.shape) for key, array in tensors.items()}
    if found != wanted:
        raise ValueError(f"a packed {name}{[depth, width]} takes {wanted}, not {found}")
    arrays = [tensors[key] for key in wanted]
    if not has_zero_padding(arrays[0], depth, width):
        raise ValueError(f"its panels are not zero past the edges of {[depth, width]}")
    if form is SCALED:
        if not ((arrays[1] > 0) & (arrays[1] < np.inf)).all():
            raise ValueError("its scales are not all positive and finite")
        arrays.append(column_sums(arrays[0]))
    return _wrap((depth, width), *arrays).map_arrays(np.asarray)


def packed_entries(packed: PackedMatrix, prefix: str = "") -> dict[str, Stream | str]:
    """What `saved.save` takes. `described_packed` reads it back."""
    entries: dict[str, Stream | str] = {"dtype": packed.type_name}
    entries.update(zip(("rows", "columns"), map(str, packed.shape), strict=True))
    entries.update({name: stream_of(array) for name, array in packed.tensors().items()})
    return {prefix + name: entry for name, entry in entries.items()}


def described_packed(saved: Saved, prefix: str = "") -> PackedMatrix:
    form = PANEL_FORMATS[as_choice(saved.text(f"{prefix}dtype"), "its dtype", PANEL_FORMATS)]
    shape = saved.count(f"{prefix}rows"), saved.count(f"{prefix}columns")
    axes = len(form.shape(*shape))
    tensors = {"panels": saved.array(f"{prefix}panels", axes, type_code(form.stored))}
    if form is SCALED:
        tensors["scales"] = saved.array(f"{prefix}scales", 1, "F32")
    return from_tensors(form.name, shape, tensors)


def _plain(matrix: NDArray[Any], form: PanelFormat) -> PackedMatrix:
    data = allocate(form.shape(*matrix.shape), form.stored)
    for first, block in _converted_blocks(matrix, form.name):
        stored = block.view(form.stored)
        write_columns(data, first, stored ^ TOP_BIT if form.name == "uint8" else stored)
    return _wrap(matrix.shape, data)


def _scaled(matrix: NDArray[Any]) -> PackedMatrix:
    _check_depth(len(matrix))
    data = allocate(SCALED.shape(*matrix.shape), SCALED.stored)
    scales = allocate((len(data) * PANEL_COLUMNS,), FLOAT32)
    for first, block in _converted_blocks(matrix, "float32"):
        _refuse_any(~np.isfinite(block), block, first, "which int8 cannot hold")
        values = np.zeros(SCALED.shape(*block.shape), FLOAT32)
        write_columns(values, 0, block)
        codes, found = quantized_panels(values)
        data[first // PANEL_COLUMNS :][: len(codes)], scales[first:][: len(found)] = codes, found
    return _wrap(matrix.shape, data, scales, column_sums(data))


def _converted_blocks(matrix: NDArray[Any], name: str) -> Iterator[tuple[int, NDArray[Any]]]:
    """Some whole panels at a time, with their first column."""
    dtype = bfloat16() if name == "bfloat16" else np.dtype(name)
    for panels in row_chunks(-(-matrix.shape[1] // PANEL_COLUMNS), 64 * len(matrix)):
        first = panels.start * PANEL_COLUMNS
        given = matrix[:, first : panels.stop * PANEL_COLUMNS]
        with np.errstate(all="ignore"):
            block = given.astype(dtype, copy=False)
            if block is not given and np.isinf(block).any():
                lost = np.isinf(block) & np.isfinite(given)
                _refuse_any(lost, given, first, f"too large for {name}")
        yield first, block


def _refuse_any(faults: NDArray[Any], block: NDArray[Any], first: int, why: str) -> None:
    if faults.any():
        row, column = np.argwhere(faults)[0]
        raise ValueError(f"b[{row}, {first + column}] is {block[row, column]}, {why}")


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"K is {depth:,}, but above {MAX_DEPTH:,} a sum could overflow int32")


def _wrap(shape: Any, data: Array, *columns: Array) -> PackedMatrix:
    packed: Any = object.__new__(ScaledMatrix if columns else PackedMatrix)
    packed.data, packed.shape = data, shape
    if columns:
        packed.scales, packed.sums = columns
    return cast(PackedMatrix, packed)


# Pickles name these functions: keep them here, with these parameters.
def _unpickle(data: NDArray[Any], shape: tuple[int, int]) -> PackedMatrix:
    return _wrap(shape, own_copy(data))


_unpickle_v2 = _unpickle


def _unpickle_v3(name: str, shape: Any, tensors: Mapping[str, NDArray[Any]]) -> PackedMatrix:
    return from_tensors(name, shape, {key: own_copy(array) for key, array in tensors.items()})
