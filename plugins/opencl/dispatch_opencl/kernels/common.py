"""Declaring a kernel, and the arguments that several kernels share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from dispatch.plugin import (
    BackendError,
    Config,
    Kernel,
    Launch,
    Runner,
    Signature,
    Work,
    options_for,
)

from ..arrays import BACKEND, OpenCLArray
from ..device import OpenCLDevice
from ..functions import Checks, default_group

CHUNK = 8  # As in basics.cl.
WORK_GROUPS = (32, 64, 128, 256)
_INPUT_MACROS: dict[str, dict[str, Any]] = {
    "float32": {"INPUT": "float", "FLOAT": 1},
    "float16": {"INPUT": "ushort", "HALF": 1},
    "bfloat16": {"INPUT": "ushort", "BFLOAT": 1},
    "float64": {"INPUT": "double", "DOUBLE": 1},
    "bool": {"INPUT": "uchar"},
    **{
        f"{sign}int{bits}": {"INPUT": f"{sign}{name}"}
        for sign in ("", "u")
        for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long"))
    },
}
INPUT_OPTIONS = options_for("dtype", *_INPUT_MACROS)


class _Rates(NamedTuple):
    """Rough, and per microsecond. They only order candidates until `tune` measures them."""

    bytes: float
    flops: float


_GPU, _OTHER = _Rates(200_000, 1_000_000), _Rates(3000, 20_000)
_LAUNCH_MICROSECONDS = 60
_TRANSFER_BYTES_PER_MICROSECOND = 4000


def declare(
    device: OpenCLDevice,
    op: str,
    bind: Callable[[OpenCLDevice, Signature, Config], Runner],
    work: Callable[[Signature], Work],
    refuse: Callable[[OpenCLDevice, Signature], str | None] = lambda device, signature: None,
    out: Literal["never", "contiguous"] = "contiguous",
    options: tuple[str, ...] = (),
    **details: Any,
) -> Kernel:
    def bound(signature: Signature, launch: Launch) -> Runner:
        return bind(device, signature, launch.config)

    return Kernel(
        op=op,
        name=f"{op}_{BACKEND}",
        bind=bound,
        cost=functools.partial(_cost, device, work),
        refuse=lambda signature, threads: refuse(device, signature),
        out=out,
        options=options,
        **details,
    )


def declare_checking(
    device: OpenCLDevice,
    op: str,
    bind: Callable[[OpenCLDevice, Signature, Config, Checks], Runner],
    work: Callable[[Signature], Work],
    **details: Any,
) -> Kernel:
    """A kernel that checks values, at once or deferred."""

    def immediate(device: OpenCLDevice, signature: Signature, config: Config) -> Runner:
        return bind(device, signature, config, Checks(op))

    def deferred(signature: Signature, launch: Launch) -> Runner:
        return bind(device, signature, launch.config, Checks(op, defer=True))

    return declare(device, op, immediate, work, bind_deferred=deferred, **details)


def work_group_configs(device: OpenCLDevice) -> list[Config]:
    default = default_group(device)
    return [{"work_group": size} for size in sorted(WORK_GROUPS, key=lambda size: size != default)]


def work_group(config: Config) -> int | None:
    if set(config) - {"work_group"} or config.get("work_group") not in (None, *WORK_GROUPS):
        raise BackendError(f"{dict(config)} must be a work_group out of {WORK_GROUPS}")
    return int(config["work_group"]) if config else None


def chunks(length: int) -> int:
    return -(-length // CHUNK)


def is_wide(indices: OpenCLArray) -> bool:
    return indices.itemsize == 8


def offsets_arguments(offsets: OpenCLArray, total: int) -> tuple[OpenCLArray, bool, int, int]:
    """OFFSETS in offsets.cl."""
    return offsets, is_wide(offsets), len(offsets), total


def input_macros(dtype: str) -> dict[str, Any]:
    """For input.cl."""
    return _INPUT_MACROS[dtype]


def refuse_inexact(device: OpenCLDevice, signature: Signature) -> str | None:
    """Why the device cannot give the same bytes as other backends, in an op that quantizes."""
    dtype = signature.facts.get("dtype", "float32")
    if dtype == "float64" and "float64" not in device.features:
        return f"{device.name} has no {dtype}"
    if "subnormals" not in device.features:
        return f"{device.name} flushes subnormal numbers to zero, which would change the result"
    return None


def _cost(
    device: OpenCLDevice, work: Callable[[Signature], Work], signature: Signature, threads: int
) -> float:
    rates = _GPU if device.kind == "gpu" else _OTHER
    moved, flops = work(signature)
    uploaded = 0 if signature.device == BACKEND else moved + signature.sizes.get("table_bytes", 0)
    running = max(moved / rates.bytes, flops / rates.flops)
    return _LAUNCH_MICROSECONDS + running + uploaded / _TRANSFER_BYTES_PER_MICROSECOND
