"""`RowFormat`: how a row is stored. `formats.py` has the list of them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import FLOAT32, FLOAT64
from ..arrays.holders import Array


@dataclass(frozen=True, eq=False)
class RowFormat:
    """How a row is stored. With `params`, a value is `element * scale + bias`.

    decode: from stored values, [..., n], to the numbers that their elements stand for.
    encode: from this format, a real matrix, its name in messages and a method, to a table's arrays.
    """

    dtype: str
    layout: str  # "plain", or where the scale and bias lie: "fused", "tbe" or "split".
    element: str  # What a kernel decodes. Several to a byte start at its low bits.
    bits: int
    stored: str  # The NumPy type of `Table.data`.
    decode: Callable[[NDArray[Any]], NDArray[Any]]
    encode: Callable[[RowFormat, Array, str, str], tuple[Array, ...]]
    params: str | None = None  # The type of the scale and the bias.
    # False only for the formats that a kernel gets by declaring their `dtype=` and `layout=`.
    has_own_option: bool = True

    @property
    def name(self) -> str:
        return f"{self.dtype} {self.layout}"

    @functools.cached_property
    def param_bytes(self) -> int:
        return 2 * np.dtype(self.params).itemsize if self.params else 0

    @functools.cached_property
    def sum_type(self) -> np.dtype[Any]:
        """In which rows are summed."""
        return FLOAT64 if self.dtype == "float64" else FLOAT32

    @property
    def terms(self) -> int:
        """How many numbers a value is the sum of, for error bounds."""
        return 2 if self.params else 1

    @property
    def is_packed(self) -> bool:
        """Whether the scale and bias lie in the row."""
        return self.params is not None and self.layout != "split"

    @property
    def values_start(self) -> int:
        return self.param_bytes if self.layout == "tbe" else 0

    def params_start(self, dim: int) -> int:
        """Where the scale and then the bias lie, in a row of the table's last array."""
        return self.value_bytes(dim) if self.layout == "fused" else 0

    def value_bytes(self, dim: int) -> int:
        return (dim * self.bits + 7) // 8

    def width(self, dim: int) -> int:
        """The columns of `Table.data`, without padding."""
        return self.value_bytes(dim) + self.param_bytes if self.is_packed else dim

    def check(self, dim: int, name: str, data: Any, scale_bias: Any = None) -> None:
        """Raise unless the arrays have the shapes of such a table. Only "tbe" rows are padded."""
        width, needed = data.shape[1], self.width(dim)
        if width < needed or (width > needed and self.layout != "tbe"):
            raise ValueError(
                f"a {self.layout} row of {dim} values at {self.bits} bits takes"
                f" {needed * data.itemsize} bytes, but the rows of {name} have"
                f" {width * data.itemsize}"
            )
        if scale_bias is not None and scale_bias.shape != (len(data), 2):
            raise ValueError(f"scale_bias must have shape {len(data), 2}, not {scale_bias.shape}")

    def separated(
        self, dim: int, data: NDArray[Any], scale_bias: NDArray[Any] | None = None
    ) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """Some rows' stored values, and their scales and biases, [..., 2], if they have any."""
        if not self.is_packed:
            return data, scale_bias
        params = np.ascontiguousarray(data[..., self.params_start(dim) :][..., : self.param_bytes])
        values = data[..., self.values_start :][..., : self.value_bytes(dim)]
        return values, params.view(str(self.params))

    def joined(self, values: NDArray[Any], params: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        """The reverse of `separated`, for a format with scales: a table's arrays."""
        params = np.ascontiguousarray(params, self.params)
        if not self.is_packed:
            return values, params
        parts = (values, params.view(np.uint8))
        return (np.hstack(parts[::-1] if self.layout == "tbe" else parts),)
