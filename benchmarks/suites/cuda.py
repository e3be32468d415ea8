"""Bags on tables that live on a GPU, against PyTorch on the same GPU.

A timed call is a burst of batches and then a wait, so PyTorch may queue its launches, while ours
each wait for their bounds check. The limit is a device copy that moves as many bytes.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click
import numpy as np
import torch

import dispatch

from ..data import tables
from ..harness import Contest, Row, close

BACKEND = "cuda"
ROWS, LENGTH, BURST = 4_000_000, 40, 8
TARGET = 1.2


def rows() -> Iterator[Row]:
    try:
        dispatch.to_device([0], BACKEND)
    except dispatch.BackendError as error:
        click.echo(f"Skipped: {error}")
        return
    if not torch.cuda.is_available():
        click.echo("Skipped: this PyTorch has no CUDA.")
        return
    for dtype, dim, bags in itertools.product(
        ("float32", "float16", "int8", "int4"), (64, 128), (2048, 65_536)
    ):
        name = f"{bags}x{LENGTH} {dtype}[{ROWS}, {dim}], {BURST} batches"
        yield Row(name, TARGET, functools.partial(contest, dtype, dim, bags))


def contest(dtype: str, dim: int, bags: int, threads: int) -> Contest:
    table, tensor = tables(ROWS, dim, dtype)
    resident, tensor = dispatch.to_device(table, BACKEND), tensor.cuda()
    rng = np.random.default_rng(1)
    batches = [rng.integers(0, ROWS, bags * LENGTH) for _ in range(BURST)]
    offsets = np.arange(0, bags * LENGTH, LENGTH)
    ours = [
        functools.partial(
            dispatch.call, "embedding_bag", resident, *dispatch.to_device((batch, offsets), BACKEND)
        )
        for batch in batches
    ]
    theirs = [
        _torch(dtype, tensor, torch.tensor(batch).cuda(), torch.tensor(offsets).cuda())
        for batch in batches
    ]
    moved = bags * (LENGTH * (table.nbytes // ROWS + 8) + 8 + 4 * dim)
    # A copy both reads and writes. Each has its own memory, or it would run in the cache.
    pairs = tensor.new_empty((BURST, 2, moved // 2 // 256 * 256), dtype=torch.uint8).random_()
    copies = [functools.partial(target.copy_, source) for source, target in pairs]
    agree = close(2e-3 if dtype == "float16" else 1e-5)  # PyTorch returns float16.
    return Contest(
        ours=[_burst(ours)],
        peers={"torch": [_burst(theirs)]},
        agree=lambda result, peer: agree(result, peer.cpu()),
        limits=[[_burst(copies)]],
    )


def _torch(dtype: str, *inputs: Any) -> Callable[[], Any]:
    if not dtype.startswith("int"):
        return lambda: torch.embedding_bag(*inputs)[0]
    width = "byte" if dtype == "int8" else "4bit"
    function = getattr(torch.ops.quantized, f"embedding_bag_{width}_rowwise_offsets").default
    return functools.partial(function, *inputs)


def _burst(calls: Sequence[Callable[[], Any]]) -> Callable[[], Any]:
    def run() -> Any:
        for call in calls:
            result = call()
        torch.cuda.synchronize()
        return result

    return run
