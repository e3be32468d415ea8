"""`quantize_rowwise` against PyTorch and FBGEMM."""

import functools
from collections.abc import Iterator

import fbgemm_gpu  # noqa: F401 (registers torch.ops.fbgemm)
import numpy as np
import torch

import dispatch
from dispatch.plugin import row_bytes

from ..harness import Contest, Row, identical
from ..touch import touch_bytes


def rows() -> Iterator[Row]:
    for bits in (8, 4):
        yield Row(f"float32[200000, 64] to {bits} bits", 1.2, functools.partial(contest, bits))


def contest(bits: int, threads: int) -> Contest:
    x = np.random.default_rng(0).standard_normal((200_000, 64), np.float32)
    tensor = torch.tensor(x)
    quantized, fbgemm = torch.ops.quantized, torch.ops.fbgemm
    if bits == 8:
        by_torch = functools.partial(quantized.embedding_bag_byte_prepack, tensor)
        by_fbgemm = functools.partial(fbgemm.FloatToFused8BitRowwiseQuantized, tensor)
    else:
        by_torch = functools.partial(quantized.embedding_bag_4bit_prepack, tensor)
        by_fbgemm = functools.partial(fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf, tensor, bits)
    return Contest(
        ours=[functools.partial(dispatch.call, "quantize_rowwise", x, bits)],
        peers={"torch": [by_torch], "fbgemm": [by_fbgemm]},
        agree=identical,
        limits=touch_bytes(x, len(x) * row_bytes(f"int{bits}", 64)) if threads == 1 else (),
    )
