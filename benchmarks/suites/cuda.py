"""The CUDA backend against PyTorch on the same GPU, and against the times to beat on an H100.

A kernel's time is from the CUDA profiler. Its budget is a tenth over the best that was measured on
one H100 80GB HBM3: that of a minimal trial kernel, of cuBLAS, or else of our own.
"""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click
import numpy as np
import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

import dispatch
import dispatch.torch

from .. import gpu_workloads as work
from ..gpu_workloads import CRITEO, Call, Pair
from ..harness import Contest, Cost, Row, close

DEVICE = "cuda"
SLACK, BURST, TIMED_CALLS = 1.1, 100, 16
ROWS, MILLION = 8_000_000, (1_000_000,) * 26

# Each ends with its microseconds to beat.
LOOK_UPS = (  # Type, bags, their length, and whether ids are skewed.
    ("float32", 65_536, 40, False, 466),
    ("float32", 65_536, 40, True, 159),
    ("float32", 1 << 20, 1, False, 400),
    ("float32", 2048, 40, False, 19),
    ("float16", 65_536, 40, True, 89),
    ("int8", 65_536, 40, False, 201),
    ("int8", 65_536, 40, True, 100),
    ("int4", 65_536, 40, False, 150),
    ("int4", 65_536, 40, True, 103),
    ("float32", 16, 5000, False, 658),
)
GROUP_LOOK_UPS = ((CRITEO, 65_536, 413),)
STEPS = (  # Tables, width, batch, the bags' length, and whether ids are skewed.
    (MILLION, 64, 1024, 8, False, 126),
    (MILLION, 128, 16_384, 8, False, 1809),
    (MILLION, 128, 16_384, 8, True, 1158),
    (CRITEO, 64, 2048, 1, True, 82),
)
PRODUCTS = (
    ("float32", 16, 1024, 1024, 7),
    ("float32", 512, 1024, 1024, 33),
    ("float32", 4096, 4096, 4096, 2646),
    ("float16", 16, 1024, 1024, 3.5),
    ("float16", 512, 1024, 1024, 4.6),
    ("float16", 4096, 4096, 4096, 180),
    ("int8", 512, 1024, 1024, 4.7),
    ("int8", 4096, 4096, 4096, 157),
)
STREAMED_ROWS = 1 << 21  # 1 GiB.
SHARES_OF_COPY = {
    "quantize_per_tensor": 0.83,
    "quantize_rowwise": 0.61,
    "quantize_per_channel": 0.44,
    "dequantize_rowwise": 0.86,
    "jagged_to_padded_dense": 0.90,
    "permute_pooled_embeddings": 0.94,
}
UPLOAD_GB_S, DOWNLOAD_GB_S = 8.8, 3.6
BUSY_CYCLES = 200_000_000  # About 100 ms.


@functools.cache
def _is_available() -> bool:
    try:
        dispatch.to_device(np.zeros(1), DEVICE)
    except dispatch.BackendError as error:
        click.echo(f"Skipped: {error}")
        return False
    if DEVICE == "cuda" and not torch.cuda.is_available():
        click.echo("Skipped: this PyTorch has no CUDA.")
        return False
    return True


def rows() -> Iterator[Row]:
    """Small calls, by the wall clock."""
    for arrays in ("tensors", "our arrays", 'our arrays, bounds="skip"') if _is_available() else ():
        name = f"{BURST} calls of 32 bags of 8, on {arrays}"
        yield Row(name, 1, functools.partial(_small_calls, arrays))


def costs() -> Iterator[Cost]:
    if not _is_available():
        return
    for dtype, bags, length, is_skewed, best in LOOK_UPS:
        name = f"{dtype}, {bags:,} bags of {length:,}{', Zipf' * is_skewed}"
        yield _raced(name, best, work.look_ups(DEVICE, ROWS, dtype, bags, length, is_skewed))
    for sizes, batch, best in GROUP_LOOK_UPS:
        name = f"{len(sizes)} tables of Criteo's sizes, batch {batch:,}"
        yield _raced(name, best, work.group_look_ups(DEVICE, sizes, batch))
    for sizes, dim, batch, length, is_skewed, best in STEPS:
        name = f"step on {sum(sizes):,} x {dim}, batch {batch:,} x {length}{', Zipf' * is_skewed}"
        yield _raced(name, best, work.steps(DEVICE, sizes, dim, batch, length, is_skewed))
    for dtype, m, n, k, fastest in PRODUCTS:
        yield _raced(
            f"{dtype} product, {m} x {n} x {k}", fastest, work.products(DEVICE, dtype, m, n, k)
        )
    yield from _streaming()
    yield from _transfers()
    if DEVICE == "cuda":
        yield from _beside_other_work()


def _wait() -> None:
    getattr(torch, DEVICE).synchronize()


def _kernel_microseconds(calls: Sequence[Call]) -> float:
    """The mean of a call's kernels, copies and fills together."""
    for call in calls:
        call()
    _wait()
    with profile(activities=[getattr(ProfilerActivity, DEVICE.upper())]) as recording:
        for turn in range(TIMED_CALLS):
            calls[turn % len(calls)]()
        _wait()
    kind = getattr(DeviceType, DEVICE.upper())
    times = [e.time_range.elapsed_us() for e in recording.events() if e.device_type == kind]
    if DEVICE == "cuda" and not times:
        raise RuntimeError("the CUDA profiler saw no kernel")
    return float(sum(times)) / TIMED_CALLS


def _raced(name: str, best: float, pair: Pair) -> Cost:
    ours, theirs = pair.ours[0](), pair.theirs[0]()
    ours = ours.view(theirs.shape)
    # In slices, since a table may take a sixth of the GPU's memory.
    for our_part, their_part in zip(ours.chunk(16), theirs.chunk(16), strict=True):
        margin = pair.tolerance * max(1, float(their_part.abs().max()))
        torch.testing.assert_close(our_part, their_part.to(ours.dtype), rtol=0, atol=margin)
    name += f" (PyTorch: {_kernel_microseconds(pair.theirs):.1f} µs)"
    cost = Cost(name, _kernel_microseconds(pair.ours), round(SLACK * best, 1), "µs")
    dispatch.synchronize()
    return cost


def _streaming() -> Iterator[Cost]:
    for op, (call, moved) in work.streaming(DEVICE, STREAMED_ROWS).items():
        source, target = torch.zeros(2, moved // 512 * 256, dtype=torch.uint8, device=DEVICE)
        copy = _kernel_microseconds([functools.partial(target.copy_, source)])
        budget = round(SLACK / SHARES_OF_COPY[op], 2)
        yield Cost(op, _kernel_microseconds([call]) / copy, budget, "x a copy's time")


def _seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _transfers() -> Iterator[Cost]:
    values = np.ones((STREAMED_ROWS, work.DIM), np.float32)
    resident = dispatch.to_device(values, DEVICE)
    for name, speed, move in (
        ("upload", UPLOAD_GB_S, lambda: dispatch.to_device(values, DEVICE)),
        ("download", DOWNLOAD_GB_S, lambda: dispatch.to_host(resident)),
    ):
        seconds = statistics.median(_seconds(move) for _ in range(3))
        yield Cost(name, 1e12 * seconds / values.nbytes, round(SLACK * 1e3 / speed), "ms/GB")


def _small_inputs() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    ids = torch.randint(10_000, (256,), device=DEVICE)
    return ids, torch.randn(10_000, 64, device=DEVICE), torch.arange(0, 256, 8, device=DEVICE)


def _burst(call: Call) -> Any:
    for _ in range(BURST):
        result = call()
    _wait()
    return result


def _small_calls(arrays: str, threads: int) -> Contest:
    ids, table, offsets = inputs = _small_inputs()
    if arrays == "tensors":
        ours: Call = functools.partial(dispatch.torch.embedding_bag, *inputs, mode="sum")
    else:
        own = dispatch.to_device(tuple(x.cpu().numpy() for x in (table, ids, offsets)), DEVICE)
        bounds = "skip" if "skip" in arrays else "raise"
        with dispatch.using(checks="deferred"):
            ours = functools.partial(dispatch.plan("embedding_bag", *own, bounds=bounds), *own)
    theirs = functools.partial(torch.nn.functional.embedding_bag, *inputs, mode="sum")

    return Contest(
        ours=[functools.partial(_burst, ours)],
        peers={"torch": [functools.partial(_burst, theirs)]},
        agree=lambda result, peer: close(1e-5)(result, peer.cpu()),
    )


def _beside_other_work() -> Iterator[Cost]:
    call = functools.partial(dispatch.torch.embedding_bag, *_small_inputs(), mode="sum")
    expected = call()
    _wait()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
    seconds = _seconds(lambda: (call(), torch.cuda.current_stream().synchronize()))
    yield Cost("a small call while another stream has 100 ms queued", 1e3 * seconds, 1, "ms")

    _wait()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    graph.replay()
    torch.testing.assert_close(result, expected)
    seconds = _seconds(functools.partial(_burst, graph.replay))
    yield Cost("a small call replayed from a CUDA graph", 1e6 * seconds / BURST, 21, "µs")
