"""Tables and indices for the races."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import dispatch
from dispatch.tables.storage import allocate

DISTINCT_ROWS = 1 << 16
SWEPT_BYTES, SWEPT_DISTINCT_ROWS = 160_000_000, 2003


@functools.lru_cache(maxsize=1)
def tables(rows: int, dim: int, dtype: str) -> tuple[dispatch.Table, Any]:
    """The same random rows in our storage and in PyTorch's. A large table repeats a block."""
    block = _random_table(min(rows, DISTINCT_ROWS), dim, dtype)
    if rows > block.rows:
        block = block.map_arrays(lambda data: repeated(data, rows))
    return block, _as_tensor(block.data, dtype).clone()


def swept_tables(rows: int, dim: int, dtype: str) -> tuple[dispatch.Table, Any]:
    """Like `tables`, but each call overwrites the last one's, since new pages take long to get."""
    block = _random_table(SWEPT_DISTINCT_ROWS, dim, dtype)
    ours, theirs = (
        _filled(np.ndarray((rows, block.data.shape[1]), block.data.dtype, memory), block.data)
        for memory in _swept_memory()
    )
    return block.map_arrays(lambda _: ours), _as_tensor(theirs, dtype)


@functools.cache
def _swept_memory() -> tuple[NDArray[Any], NDArray[Any]]:
    return allocate((SWEPT_BYTES,), np.uint8), torch.empty(SWEPT_BYTES, dtype=torch.uint8).numpy()


def _random_table(rows: int, dim: int, dtype: str) -> dispatch.Table:
    values = np.random.default_rng(0).standard_normal((rows, dim), np.float32)
    return dispatch.Table.from_array(values, dtype)


def _as_tensor(data: NDArray[Any], dtype: str) -> Any:
    tensor = torch.from_numpy(data)
    return tensor.view(torch.bfloat16) if dtype == "bfloat16" else tensor


def index_batches(
    rows: int, count: int, batches: int, zipf: bool = False
) -> list[NDArray[np.int64]]:
    rng = np.random.default_rng(1)
    if not zipf:
        return list(rng.integers(0, rows, (batches, count)))
    popularity = np.arange(1, rows + 1) ** -1.05
    uses = rng.multinomial(batches * count, popularity / popularity.sum())
    # Popular rows lie all over a real table.
    return list(rng.permutation(rng.permutation(rows).repeat(uses)).reshape(batches, count))


def repeated(block: NDArray[Any], rows: int) -> NDArray[Any]:
    return _filled(allocate((rows, block.shape[1]), block.dtype), block)


def _filled(data: NDArray[Any], block: NDArray[Any]) -> NDArray[Any]:
    for start in range(0, len(data), len(block)):
        data[start : start + len(block)] = block[: len(data) - start]
    return data
