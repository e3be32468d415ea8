"""Jagged rows as padded ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...calls import call
from .defining import composite, linear, step
from .offsets import check_ascending


def _covered(offsets: Tensor, count: int) -> tuple[Tensor, int, int]:
    """Offsets that start at 0, and the part of `count` values that they cover."""
    if not offsets.numel():
        raise ValueError("offsets is empty, but n rows need n + 1 offsets")
    first, last = int(offsets[0]), int(offsets[-1])
    if (first, last) == (0, count):
        return offsets, first, last
    check_ascending(offsets, "offsets", count)
    return offsets - first, first, last


@step(
    lambda values, offsets, length, _: values.new_empty(
        (offsets.shape[0] - 1, length, *values.shape[1:])
    )
)
def _padded(values: Tensor, offsets: Tensor, length: int, padding: float) -> Tensor:
    offsets, first, last = _covered(offsets, len(values))
    element: Any = 0
    if padding and values.is_floating_point():  # It is rounded, perhaps to infinity, as by FBGEMM.
        element = torch.tensor(padding, dtype=torch.float64).to(values.dtype).item()
    elif padding:
        element = values.new_full((), padding).item()
    operands = (values[first:last], offsets, length, element)
    padded: Tensor = call("jagged_to_padded_dense", values, operands, {})
    return padded


@step(lambda dense, offsets, count: dense.new_empty((count, *dense.shape[2:])))
def _unpadded(dense: Tensor, offsets: Tensor, count: int) -> Tensor:
    offsets, first, last = _covered(offsets, count)
    values: Tensor = call("dense_to_jagged", dense, (dense, offsets), {})
    if last - first == count:
        return values
    return torch.constant_pad_nd(values, (0, 0) * (values.ndim - 1) + (first, count - last))


def _gradient(gradient: Tensor, shape: torch.Size, offsets: Tensor, *_: Any) -> Tensor:
    return _unpadded(gradient, offsets, shape[0])


_pad = linear(_padded, _gradient)


@composite(
    "jagged_to_padded_dense(Tensor values, Tensor[] offsets, SymInt[] max_lengths,"
    " float padding_value=0.) -> Tensor"
)
def jagged_to_padded_dense(
    values: Tensor, offsets: Sequence[Tensor], max_lengths: Sequence[int], padding: float
) -> Tensor:
    """Each level of `offsets` groups the rows of the next. A value's own axes become one."""
    if len(offsets) != len(max_lengths) or not offsets:
        raise ValueError(f"there are {len(offsets)} offsets and {len(max_lengths)} max_lengths")
    if values.ndim > 2:
        values = values.flatten(1)
    for edges, length in zip(offsets[::-1], max_lengths[::-1], strict=True):
        values = _pad(values, edges, length, padding)
    return values


@composite(
    "jagged_2d_to_dense(Tensor values, Tensor offsets, SymInt max_sequence_length) -> Tensor"
)
def jagged_2d_to_dense(values: Tensor, offsets: Tensor, length: int) -> Tensor:
    if values.ndim != 2:
        raise ValueError(f"values must have two axes, but its shape is {tuple(values.shape)}")
    return jagged_to_padded_dense(values, [offsets], [length], 0.0)
