"""Decoding the rows of a stored weight for an op, and encoding those that it changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..optim import SGD
from .calls import HALVES, call
from .layouts import group_over
from .stored_weight import StoredView

# What optimizers apply their steps with. Rounding to the nearest would lose each small step.
STEPS = ("add", "sub", "mul", "div", "addcdiv", "addcmul", "lerp", "index_add")


class Window:
    """The decoded rows that some views of one table reach."""

    def __init__(self, views: Sequence[StoredView], *, is_written: bool) -> None:
        self.source, self.dim = views[0], views[0].table_shape[1] or 1
        spans = [_rows_reached(view, self.dim) for view in views if view.numel()] or [(0, 0)]
        self.start, self.end = min(start for start, _ in spans), max(end for _, end in spans)
        if self.source.rows.dtype:
            self.values = self.source.decoded(self._rows())
        else:
            rows = self.source.stored[self.start : self.end]
            form = {"memory_format": torch.contiguous_format, "copy": True}
            self.values = rows.to(self.source.dtype, **form)
        self.before = self.values.clone() if is_written else None

    def __getitem__(self, view: StoredView) -> Tensor:
        shape, strides, offset = view.place
        offset = offset - self.start * self.dim if view.numel() else 0
        return self.values.as_strided(shape, strides, offset)

    def write_back(self, op: Any) -> None:
        """Other rows keep their bytes, which encoding them again might change."""
        is_same = self.values.isclose(self.before, rtol=0, atol=0, equal_nan=True)
        changed = is_same.all(1).logical_not_()
        write_rows(self.source, self._rows()[changed], self.values[changed], op)

    def _rows(self) -> Tensor:
        return torch.arange(self.start, self.end, device=self.source.device)


def write_rows(weight: StoredView, rows: Tensor, values: Tensor, op: Any) -> None:
    """Store what `op` has made of some rows. After an error, nothing has changed."""
    stored = weight.stored
    if stored.is_meta or not len(rows):
        return
    group = group_over([stored], weight.stored_layout)
    name = op.overloadpacket.__name__.strip("_").removeprefix("foreach_")
    if stored.dtype in HALVES and (name in STEPS or name.startswith("fused")):
        # From the nearest value the way is short, so that no digit of a far smaller result is lost.
        stored[rows] = nearest = values.to(stored.dtype)
        rule, change = SGD(1), (nearest.float() - values.float()).nan_to_num_(0, 0, 0)
        rule.step = next_noise(stored)
        args = group, rows, np.array([0, len(rows)]), change, rule
        call("table_batched_update", stored, args, {"mode": "none"})
    else:
        group.tables[0].set_rows(rows, values)
    torch.autograd.graph.increment_version(stored)


def next_noise(stored: Tensor) -> int:
    """A step count for stochastic rounding. Replicas agree on it, and no generator is used up."""
    stored.roundings = count = getattr(stored, "roundings", -1) + 1
    return int(count)


def _rows_reached(view: StoredView, dim: int) -> tuple[int, int]:
    shape, strides, first = view.place
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return first // dim, last // dim + 1
