"""Saving and loading tables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ..runtime.errors import suggestion
from .formats import QUANTIZED_BITS
from .table import Table, packed_table, wrap
from .tensor_files import Tensor, read_tensors, stream_of, write_tensors

FORMAT_VERSION = 1
VERSION_KEY = "dispatch_format"
FLOAT_CODES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16", "F64": "float64"}


def save_table(table: Table, path: str | os.PathLike[str]) -> None:
    names = ("weight", "scale_bias")
    tensors = dict(zip(names, map(stream_of, table.arrays()), strict=False))
    description = {"dtype": table.dtype, "dim": str(table.dim), "layout": table.layout}
    write_tensors(path, tensors, {VERSION_KEY: str(FORMAT_VERSION), "kind": "table", **description})


def load_table(path: str | os.PathLike[str], name: str | None) -> Table:
    try:
        tensors, metadata = read_tensors(path)
        if VERSION_KEY not in metadata:
            return _float_table(tensors, _only_matrix(tensors) if name is None else name)
        _check_version(metadata[VERSION_KEY])
        if name not in (None, "weight"):
            raise ValueError(f"it holds one table, 'weight', and no {name!r}")
        return _described_table(tensors, metadata)
    except ValueError as error:
        raise ValueError(f"cannot load a table from {os.fspath(path)}: {error}") from None


def _check_version(version: str) -> None:
    if version != str(FORMAT_VERSION):
        raise ValueError(
            f"its format version is {version!r:.40} and this dispatch reads {FORMAT_VERSION};"
            " upgrade dispatch-kernels"
        )


def _described_table(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> Table:
    dtype, layout, dim = (metadata.get(key, "") for key in ("dtype", "layout", "dim"))
    if not dim.isdecimal():
        raise ValueError(f"its metadata gives the width as {dim!r:.40}")
    if layout == "plain":
        table = _float_table(tensors, "weight")
    elif layout == "split":
        codes = _matrix(tensors, "weight", "U8")
        table = Table.from_codes(codes, _matrix(tensors, "scale_bias", "F32"))
    elif dtype in QUANTIZED_BITS:
        data = _matrix(tensors, "weight", "U8")
        table = packed_table(data, "its tensor", QUANTIZED_BITS[dtype], int(dim), layout)
    else:
        raise ValueError(f"its metadata gives the type {dtype!r:.40} in the layout {layout!r:.40}")
    if (table.dtype, table.dim) != (dtype, int(dim)):
        raise ValueError(
            f"its metadata says {dtype:.40} of width {dim},"
            f" but its tensor is {table.dtype} of width {table.dim}"
        )
    return table


def _float_table(tensors: Mapping[str, Tensor], name: str) -> Table:
    data = _matrix(tensors, name, *FLOAT_CODES)
    return wrap(data, FLOAT_CODES[tensors[name].dtype], "plain", data.shape[1])


def _matrix(tensors: Mapping[str, Tensor], name: str, *dtypes: str) -> NDArray[Any]:
    if name not in tensors:
        hint = suggestion(name, tensors) if tensors else "it has none at all"
        raise ValueError(f"it has no tensor {name!r}; {hint:.500}")
    dtype, shape, array = tensors[name]
    if array is None or dtype not in dtypes or len(shape) != 2:
        raise ValueError(f"{name!r} is {dtype}{list(shape)}, not a matrix of {' or '.join(dtypes)}")
    return array


def _only_matrix(tensors: Mapping[str, Tensor]) -> str:
    if len(tensors) == 1:
        return next(iter(tensors))
    names = [name for name, t in tensors.items() if len(t.shape) == 2 and t.dtype in FLOAT_CODES]
    if not names:
        raise ValueError("it holds no float matrix")
    if len(names) > 1:
        names.sort(key=lambda name: -tensors[name].shape[0])
        listed = ", ".join(f"{name!r} {list(tensors[name].shape)}" for name in names[:5])
        raise ValueError(f"it holds {len(names)} matrices, so pass `name`; the tallest: {listed}")
    return names[0]
