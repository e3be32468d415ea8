"""Tables in other programs' files: which tensor is the matrix, and which its scales."""

from __future__ import annotations

import dataclasses
import importlib
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..arrays.wording import quoted
from .formats import ROW_FORMATS, row_format
from .rows import RowFormat
from .saved import Saved
from .storage import allocate, row_chunks
from .tensor_files import Tensor, type_code

# A table's row format and width, its data, and its scale_bias or None.
Parts = tuple[RowFormat, int, NDArray[Any], NDArray[Any] | None]
Scales = str | Literal[False] | None

# The format of a matrix that is used in place, by its type in the file.
PLAIN_CODES = {
    type_code(row.stored): row
    for row in ROW_FORMATS.values()
    if not row.params and row.element in (row.stored, "bfloat16")
}
FLOAT_CODES = ("F32", "F16", "BF16", "F64")
FLOAT8_TYPES = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
# Beside NAME, `dispatch.torch` saves NAME_format: the bytes of a text such as "int4 fused 64".
MARKER_SUFFIX = "_format"
_SCALE_NAME = re.compile("scale|absmax|^SCB$", re.IGNORECASE)
_ZERO_NAME = re.compile("zero|shift|offset", re.IGNORECASE)


def module_of(name: str) -> str:
    return name.rpartition(".")[0]


def only_matrix(tensors: Mapping[str, Tensor]) -> str:
    """The table among a file's tensors, if there can be no doubt."""
    if len(tensors) == 1:
        return next(iter(tensors))
    matrices = {name: t for name, t in tensors.items() if len(t.shape) == 2}
    floats = [name for name, t in matrices.items() if t.dtype in FLOAT_CODES]
    coded = [name for name, t in matrices.items() if t.dtype in ("I8", *FLOAT8_TYPES)]
    scales = {scale for name in coded for scale in _scales_beside(tensors, name)}
    marked = [name for name in tensors if name + MARKER_SUFFIX in tensors]
    names = [*marked, *(name for name in floats if name not in scales)] or coded
    if not names:
        raise ValueError(f"it holds no float or int8 matrix, only {_listed(tensors, tensors)}")
    # Beside as many codes of any kind, a float matrix may be their scales.
    size = math.prod(tensors[names[0]].shape)
    names += [
        name
        for name, t in tensors.items()
        if len(t.shape) > 1 and t.dtype not in (*FLOAT_CODES, "I64", "BOOL")
        if name not in names and math.prod(t.shape) >= size
    ]
    if len(names) > 1:
        names.sort(key=lambda name: -tensors[name].shape[0])
        raise ValueError(f"it holds {len(names)} matrices, so name one: {_listed(tensors, names)}")
    return names[0]


def foreign_matrix(saved: Saved, name: str, scales: Scales) -> Parts:
    """Scaled or float8 values come in a format that no kernel has: see `for_kernels`."""
    if not scales and (marked := _marked_table(saved, name)):
        return marked
    data = saved.array(name, 2, *PLAIN_CODES, *FLOAT8_TYPES)
    code, dim = saved.tensors[name].dtype, data.shape[1]
    if (
        scales is None
        and code not in FLOAT_CODES
        and (found := _scales_beside(saved.tensors, name))
    ):
        matrix, beside = (_listed(saved.tensors, names) for names in ([name], found))
        raise ValueError(
            f"{matrix} has scales beside it: {beside};"
            f" to multiply its rows by them pass scales={found[0]!r}, and for the values as stored"
            " scales=False (to a command, --scales NAME or --scales none)"
        )
    if not scales and code in PLAIN_CODES:
        return PLAIN_CODES[code], dim, data, None
    row = PLAIN_CODES.get(code) or _float8_format(FLOAT8_TYPES[code])
    factors = _row_scales(saved, name, scales) if scales else np.ones(1)
    pairs = np.column_stack([factors, np.zeros_like(factors)]).astype(np.float32)
    scale_bias = np.broadcast_to(pairs, (len(data), 2))
    return dataclasses.replace(row, layout="split", params="float32"), dim, data, scale_bias


def for_kernels(parts: Parts) -> Parts:
    """`parts`, or a copy in one of `ROW_FORMATS`: "split" for int8, and otherwise float32."""
    row, dim, data, scale_bias = parts
    if scale_bias is None or row in ROW_FORMATS.values():
        return parts
    if data.flags.writeable:
        raise ValueError('its values are converted as they load, so mmap="r+" cannot write them')
    scales, is_int8 = scale_bias[:, :1], row.element == "int8"
    copy = allocate(data.shape, np.uint8 if is_int8 else np.float32)
    for rows in row_chunks(len(data), 4 * dim):
        values = row.decode(data[rows])
        copy[rows] = values.view(np.uint8) ^ 128 if is_int8 else values * scales[rows]
    if is_int8:
        return row_format("int8", "split"), dim, copy, np.hstack([scales, -128 * scales])
    return row_format("float32"), dim, copy, None


def _marked_table(saved: Saved, name: str) -> Parts | None:
    names = [name, *(other for other, kept in saved.metadata.items() if kept == name)]
    marker = next((n + MARKER_SUFFIX for n in names if n + MARKER_SUFFIX in saved.tensors), None)
    if marker is None:
        return None
    text = saved.array(marker, 1, "U8")[:100].tobytes().decode("ascii", "replace")
    if not (found := re.fullmatch(r"(\w+) (\w+) ([0-9]{1,18}) *", text)):
        raise ValueError(f"{marker!r} says {text!r}, and not a type, a layout and a width")
    row, dim, shape = row_format(found[1], found[2]), int(found[3]), saved.tensors[name].shape
    if row.layout == "split":
        raise ValueError(f"{marker!r} names a layout that needs a second tensor")
    # An axis of 1 in the middle stops other readers from taking the bytes for values.
    has_axis = len(shape) == 3 and shape[1] == 1
    data = saved.array(name, 2 + has_axis, type_code(row.stored))
    data = data[:, 0] if has_axis else data
    row.check(dim, repr(name), data)
    return row, dim, data, None


def _scales_beside(tensors: Mapping[str, Tensor], matrix: str) -> list[str]:
    per_row = (tensors[matrix].shape[0], 1)
    found = [
        name
        for name in _siblings(tensors, matrix)
        if _SCALE_NAME.search(name.rpartition(".")[2])
        or (tensors[name].shape == per_row and tensors[name].dtype in FLOAT_CODES)
    ]
    return sorted(found, key=lambda name: not name.startswith(matrix))


def _siblings(tensors: Mapping[str, Tensor], matrix: str) -> list[str]:
    return [name for name in tensors if name != matrix and module_of(name) == module_of(matrix)]


def _row_scales(saved: Saved, matrix: str, name: str) -> NDArray[Any]:
    name, rows = saved.stored_name(name), saved.tensors[matrix].shape[0]
    code, shape, _ = saved.tensors[name]
    if shape not in ((rows,), (rows, 1), (), (1,), (1, 1)):
        raise ValueError(f"{name!r} has shape {list(shape)}, not one scale or one for each row")
    for other in _siblings(saved.tensors, matrix):
        zeros = saved.tensors[other].array
        if _ZERO_NAME.search(other.rpartition(".")[2]) and (zeros is None or zeros.any()):
            raise ValueError(f"{matrix!r} also has the zero points {other!r}, which are not read")
    stored = saved.array(name, len(shape), *FLOAT_CODES)
    return PLAIN_CODES[code].decode(stored.reshape(-1))


def _float8_format(name: str) -> RowFormat:
    dtype = getattr(importlib.import_module("ml_dtypes"), name)
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    return dataclasses.replace(PLAIN_CODES["I8"], dtype=name, element=name, decode=values.take)


def _listed(tensors: Mapping[str, Tensor], names: Iterable[str]) -> str:
    shown = [f"{quoted(n)} {tensors[n].dtype:.20}{list(tensors[n].shape)}" for n in names]
    return ", ".join([*shown[:5], *["..."] * (len(shown) > 5)]) or "nothing"
