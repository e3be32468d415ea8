"""The row formats' decoders: from stored values to the numbers that they stand for."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_stored(stored: NDArray[Any]) -> NDArray[Any]:
    return stored


def from_bfloat16_bits(stored: NDArray[np.uint16]) -> NDArray[np.float32]:
    return np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)


def unpacked(bits: int, packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Every code in the bytes, so perhaps a few more than the row has."""
    if bits == 8:
        return packed
    per_byte = 8 // bits
    codes = np.empty((*packed.shape[:-1], packed.shape[-1] * per_byte), np.uint8)
    for slot in range(per_byte):
        codes[..., slot::per_byte] = (packed >> (slot * bits)) & (2**bits - 1)
    return codes
