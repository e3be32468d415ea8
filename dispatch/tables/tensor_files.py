"""Safetensors and `.npy` files, mapped and never read whole.

The safetensors library's NumPy interface copies every tensor, on loading and on saving, and does
not tell where one lies in the file.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..arrays.wording import quoted
from ..runtime.atomic import replacing
from .mapping import map_file
from .other_formats import what_it_is_instead
from .storage import CACHE_LINE, row_chunks

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
MAX_NPY_HEADER_BYTES = 10_000  # And NumPy's, which it applies only after reading the header.
NPY_MAGIC = b"\x93NUMPY"
# BF16 and F8 are held as their bits.
DTYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "U8": "u1",
    "I8": "i1",
    "BOOL": "?",
    "F8_E4M3": "u1",
    "F8_E5M2": "u1",
}


class Tensor(NamedTuple):
    """A tensor in a file. `array` is None if its type is not one of `DTYPES`."""

    dtype: str
    shape: tuple[int, ...]
    array: NDArray[Any] | None


class Stream(NamedTuple):
    """A tensor to write, as consecutive pieces."""

    dtype: str
    shape: tuple[int, ...]
    chunks: Iterable[NDArray[Any]]


def stream_of(array: NDArray[Any]) -> Stream:
    bytes_per_row = array[:1].nbytes
    chunks = (array[rows] for rows in row_chunks(len(array), bytes_per_row))
    return Stream(type_code(array.dtype), array.shape, chunks)


def write_tensors(path: str, entries: Mapping[str, Stream | str], padded: bool) -> None:
    """The first tensor starts on a cache line. If `padded`, all do: gaps become small tensors."""
    header: dict[str, Any] = {"__metadata__": {}}
    streams, end = [], 0
    for name, entry in entries.items():
        if isinstance(entry, str):
            header["__metadata__"][name] = entry
            continue
        gap = np.zeros(-end % CACHE_LINE * padded, np.uint8)
        for key, stream in [(f"{name}.padding", stream_of(gap)), (name, entry)][not gap.size :]:
            dtype, shape, _ = stream
            start, end = end, end + math.prod(shape) * np.dtype(DTYPES[dtype]).itemsize
            header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
            streams.append(stream)
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % CACHE_LINE)
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for dtype, _, chunks in streams:
            for chunk in chunks:
                file.write(np.ascontiguousarray(chunk, DTYPES[dtype]).reshape(-1).data)


def read_tensors(path: Path, writable: bool) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Map a file's tensors, and give its metadata. Damage is a ValueError."""
    with open(path, "r+b" if writable else "rb") as file:
        start = file.read(16)
        if len(start) < 10:
            raise ValueError(f"it has only {len(start)} bytes")
        if not file.seekable():
            raise ValueError("it is a pipe, which cannot be mapped; save it as a file first")
        content = map_file(file)
        if start.startswith(NPY_MAGIC):
            return {"array": _npy_tensor(file, content)}, {}
    length = int.from_bytes(start[:8], "little")
    if start[8:].lstrip()[:1] not in (b"{", b""):
        raise ValueError(what_it_is_instead(path.name, start))
    _check_header_length(length, len(content) - 8, MAX_HEADER_BYTES)
    return _safetensors(content[8 : 8 + length].tobytes(), content[8 + length :])


def _check_header_length(length: int, available: int, limit: int) -> None:
    if length > available:
        raise ValueError(f"it is truncated or damaged: its header claims {length:,} bytes")
    if length > limit:
        raise ValueError(f"its header claims {length:,} bytes, and the limit is {limit:,}")


def _safetensors(text: bytes, body: NDArray[np.uint8]) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        header = {**json.loads(text)}
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"its header is not a valid JSON object ({error})") from None
    metadata = header.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise ValueError("its metadata is not a map of strings")
    tensors = {name: _safetensor(name, entry, body) for name, entry in header.items()}
    position = 0
    for start, end in sorted(entry["data_offsets"] for entry in header.values()):
        if start != position:
            raise ValueError(f"its tensors overlap or leave a gap at data byte {position:,}")
        position = end
    if position != len(body):
        raise ValueError(f"it has {len(body) - position:,} bytes that belong to no tensor")
    return tensors, metadata


def _safetensor(name: str, entry: object, body: NDArray[np.uint8]) -> Tensor:
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [start, end]} if (
            all(type(n) is int and n >= 0 for n in (*shape, start, end)) and start <= end
        ):
            if end > len(body):
                missing = end - len(body)
                raise ValueError(f"it is truncated: tensor {quoted(name)} lacks {missing:,} bytes")
            if dtype not in DTYPES:
                return Tensor(dtype, tuple(shape), None)
            array = _viewed(
                f"tensor {quoted(name)}", body[start:end], np.dtype(DTYPES[dtype]), shape
            )
            return Tensor(dtype, tuple(shape), array)
    raise ValueError(f"the header's entry for {quoted(name)} is malformed: {entry!r:.200}")


def _npy_tensor(file: BinaryIO, content: NDArray[np.uint8]) -> Tensor:
    is_version_1 = content[6] == 1
    length = int.from_bytes(content[8 : 10 if is_version_1 else 12].tobytes(), "little")
    _check_header_length(length, len(content), MAX_NPY_HEADER_BYTES)
    formats: Any = np.lib.format
    file.seek(8)
    try:
        read = formats.read_array_header_1_0 if is_version_1 else formats.read_array_header_2_0
        shape, is_column_major, dtype = read(file)
    except Exception as error:  # NumPy parses the header as Python, which can fail in many ways.
        raise ValueError(f"its .npy header is damaged ({error})") from None
    code = type_code(dtype)
    if code not in DTYPES or code == "BF16":
        return Tensor(dtype.name, shape, None)
    stored_shape = shape[::-1] if is_column_major else shape
    array = _viewed("its array", content[file.tell() :], dtype, stored_shape)
    return Tensor(code, shape, array.T if is_column_major else array)


def _viewed(
    what: str, content: NDArray[np.uint8], dtype: np.dtype[Any], shape: Iterable[int]
) -> NDArray[Any]:
    shape = tuple(shape)
    if len(shape) > 32 or not all(0 <= length < 2**48 for length in shape):
        raise ValueError(f"{what} claims the impossible shape {shape!r:.200}")
    needed = math.prod(shape) * dtype.itemsize
    if needed != len(content):
        raise ValueError(
            f"it is truncated or damaged: {what}, {dtype.name}{list(shape)},"
            f" needs {needed:,} bytes and has {len(content):,}"
        )
    return content.view(dtype).reshape(shape)


def type_code(dtype: DTypeLike) -> str:
    little = np.dtype(dtype).newbyteorder("<")
    return next((code for code, stored in DTYPES.items() if little == stored), little.name)
