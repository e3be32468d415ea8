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


@functools.lru_cache(maxsize=1)
def tables(rows: int, dim: int, dtype: str) -> tuple[dispatch.Table, Any]:
    """The same random rows in our storage and in PyTorch's. A large table repeats a block."""
    values = np.random.default_rng(0).standard_normal((min(rows, DISTINCT_ROWS), dim), np.float32)
    block = dispatch.Table.from_array(values, dtype)
    if rows > block.rows:
        block = block.map_arrays(lambda data: repeated(data, rows))
    return block, torch.from_numpy(block.data).clone()


def index_batches(
    rows: int, count: int, batches: int, zipf: bool = False
) -> list[NDArray[np.int64]]:
    rng = np.random.default_rng(1)
    if not zipf:
        return list(rng.integers(0, rows, (batches, count)))
    popularity = np.arange(1, rows + 1) ** -1.05
    # Popular rows lie all over a real table.
    return list(
        rng.choice(rng.permutation(rows), (batches, count), p=popularity / popularity.sum())
    )


def repeated(block: NDArray[Any], rows: int) -> NDArray[Any]:
    data = allocate((rows, block.shape[1]), block.dtype)
    for start in range(0, rows, len(block)):
        data[start : start + len(block)] = block[: rows - start]
    return data
