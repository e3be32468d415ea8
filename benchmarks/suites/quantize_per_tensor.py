"""`quantize_per_tensor` against PyTorch."""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import dispatch

from ..harness import Contest, Row
from ..touch import touch_bytes


def rows() -> Iterator[Row]:
    warnings.filterwarnings("ignore", "torch.quantize_per_tensor")  # It is deprecated.
    for name, size, target in (
        ("1Ki", 1 << 10, 1.1),
        ("64Ki", 1 << 16, 1.0),
        ("16Mi", 1 << 24, 1.3),
    ):
        yield Row(f"{name} float32 to uint8", target, functools.partial(contest, size))


def contest(size: int, threads: int) -> Contest:
    x = np.random.default_rng(0).standard_normal(size, np.float32)
    peer = functools.partial(torch.quantize_per_tensor, torch.tensor(x), 0.03, 128, torch.quint8)
    return Contest(
        ours=[functools.partial(dispatch.call, "quantize_per_tensor", x, 0.03, 128, "uint8")],
        peers={"torch": [peer]},
        agree=_within_a_step,
        limits=touch_bytes(x, size) if threads == 1 and size > 1 << 23 else (),
    )


def _within_a_step(ours: Any, theirs: Any) -> None:
    """PyTorch multiplies by the reciprocal, which moves a few values near a tie."""
    difference = np.abs(ours.astype(int) - theirs.int_repr().numpy())
    assert difference.max() <= 1 and difference.mean() < 1e-3
