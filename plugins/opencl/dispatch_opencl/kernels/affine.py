"""Affine quantization: per tensor, per channel, and choosing the parameters."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dispatch.plugin import Config, Kernel, Runner, Signature, Work

from ..arrays import OpenCLArray
from ..device import OpenCLDevice
from ..functions import Checks, Function, function
from .common import (
    CHUNK,
    INPUT_OPTIONS,
    chunks,
    declare,
    declare_checking,
    input_macros,
    refuse_inexact,
)

LOWEST_CODES = {"int8": -128, "uint8": 0}
CHUNKS_PER_ITEM = 32  # Between one pair of atomics and the next, in choose_qparams.


def _converter(device: OpenCLDevice, signature: Signature, name: str) -> tuple[Function, Any]:
    """The kernel for the op's direction, and the type of its result."""
    if signature.op.startswith("dequantize"):
        return function(device, "dequantize_affine.cl", name), np.float32
    real = "double" if signature["dtype"] == "float64" else "float"
    macros = input_macros(signature["dtype"])
    return function(device, "quantize_affine.cl", name, REAL=real, **macros), signature["codes"]


def _bind_per_tensor(device: OpenCLDevice, signature: Signature, config: Config) -> Runner:
    convert, dtype = _converter(device, signature, "per_tensor")
    real = np.float64 if signature.facts.get("dtype") == "float64" else np.float32
    lowest = (LOWEST_CODES[signature["codes"]],)

    def run(
        x: OpenCLArray, scale: float, zero_point: int, *limits: int, out: OpenCLArray | None = None
    ) -> OpenCLArray:
        out = device.output(out, x.shape, dtype)
        convert(chunks(x.size), out, x, x.size, real(scale), zero_point, *(limits or lowest))
        return out

    return run


def _bind_per_channel(
    device: OpenCLDevice, signature: Signature, config: Config, checks: Checks
) -> Runner:
    convert, dtype = _converter(device, signature, "per_channel")

    def run(
        x: OpenCLArray,
        scales: OpenCLArray,
        zero_points: OpenCLArray,
        outer: int,
        *rest: int,
        out: OpenCLArray | None = None,
    ) -> OpenCLArray:
        out = device.output(out, x.shape, dtype)
        convert.checked(
            checks, chunks(x.size), out, x, x.size, scales, zero_points, scales.size, *rest
        )
        return out

    return run


def _bind_choose(
    device: OpenCLDevice, signature: Signature, config: Config, checks: Checks
) -> Runner:
    macros = input_macros(signature["dtype"])
    find_extents = function(device, "choose_qparams.cl", "find_extents", **macros)
    choose = function(device, "choose_qparams.cl", "choose_qparams", **macros)
    options = signature["symmetric"], LOWEST_CODES[signature["codes"]]
    # Two numbers are returned on the host, so that call waits anyway.
    checks = checks if signature["per_channel"] else Checks(signature.op)

    def run(x: OpenCLArray, outer: int, channels: int, inner: int) -> tuple[Any, Any]:
        extents = device.upload(np.zeros((channels, 2), np.float32))
        if x.size:
            lane_bits = find_extents.lane_bits(chunks(inner))
            tile_inner = CHUNK * CHUNKS_PER_ITEM << lane_bits
            tile_outer = max(1, tile_inner // max(inner, CHUNK))
            tiles = -(-outer // tile_outer) * channels * -(-inner // tile_inner)
            tiling = (tile_outer, tile_inner, tiles, lane_bits)
            find_extents(tiles << lane_bits, extents, x, outer, channels, inner, *tiling)
        scales, points = device.empty((channels,), np.float32), device.empty((channels,), np.int32)
        choose.checked(checks, channels, scales, points, extents, channels, *options)
        if signature["per_channel"]:
            return scales, points
        return scales.to_host().item(), points.to_host().item()

    return run


def _work(signature: Signature) -> Work:
    return Work(5 * signature["size"])


def kernels(device: OpenCLDevice) -> list[Kernel]:
    options = ("codes=uint8", *INPUT_OPTIONS)
    checking = functools.partial(declare_checking, device, work=_work, refuse=refuse_inexact)
    return [
        declare(
            device, "quantize_per_tensor", _bind_per_tensor, _work, refuse_inexact, options=options
        ),
        declare(
            device,
            "dequantize_per_tensor",
            _bind_per_tensor,
            _work,
            refuse_inexact,
            options=options,
        ),
        checking("quantize_per_channel", _bind_per_channel, options=(*options, "grouped")),
        checking("dequantize_per_channel", _bind_per_channel, options=(*options, "grouped")),
        checking(
            "choose_qparams",
            _bind_choose,
            out="never",
            options=(*options, "symmetric", "per_channel"),
        ),
    ]
