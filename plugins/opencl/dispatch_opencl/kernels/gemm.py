"""`gemm` and `gemm_int8`."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from dispatch.plugin import Config, Kernel, PackedMatrix, Signature, Work, product_of

from ..arrays import OpenCLArray
from ..device import OpenCLDevice
from ..functions import Function, function
from . import gemm_configs
from .common import declare

_ELEMENTS = {"float32": "float", "float16": "ushort"}
GROUP_WIDTH = 16  # In tiles.
KEPT_RESHAPINGS = 8


class Matrices(NamedTuple):
    """Matrices of `size` elements each, then STRIDES in gemm.cl."""

    array: OpenCLArray
    size: int
    sixteen_outer: int = 0
    outer: int = 0
    four_k: int = 0
    k: int = 0


class Multiplier:
    """One configuration's kernels for one signature."""

    def __init__(self, device: OpenCLDevice, signature: Signature, config: Config) -> None:
        self._device, self._signature = device, signature
        self._config = {**gemm_configs.NEUTRAL, **gemm_configs.completed(device, signature, config)}
        strategy = self._config.pop("strategy")
        macros = {name.upper(): int(value) for name, value in self._config.items()}
        macros |= {
            "RESHAPE_LHS": int(strategy == "reshaped"),
            "RESHAPE_RHS": int(strategy != "native"),
        }
        kernel = functools.partial(function, device, "gemm.cl", **macros, **_types(signature))
        self._gemm = kernel("gemm")
        self._reshape_lhs = kernel("reshape_lhs") if macros["RESHAPE_LHS"] else None
        self._reshape_rhs = kernel("reshape_rhs") if macros["RESHAPE_RHS"] else None

    def floats(
        self, a: OpenCLArray, b: Any, bias: OpenCLArray | None, out: OpenCLArray | None = None
    ) -> OpenCLArray:
        relu = bool(self._signature["activation"])
        return self._multiply(a, b, out, np.float32, bias, relu, 0, 0, 0)

    def integers(
        self, a: OpenCLArray, b: Any, a_zero: int, b_zero: int, out: OpenCLArray | None = None
    ) -> OpenCLArray:
        flip = 128 if a.dtype == np.int8 else 0
        return self._multiply(a, b, out, np.int32, None, False, flip, a_zero + flip, b_zero)

    def _multiply(
        self, a: OpenCLArray, b: Any, out: OpenCLArray | None, dtype: type, *options: Any
    ) -> OpenCLArray:
        product = product_of(self._signature, a, b)
        m, n, k = product.m, product.n, product.k
        out = self._device.output(out, product.shape, dtype)
        if not out.size:
            return out
        left = _plain(a, m, k, is_along_k=not self._signature["a_transposed"])
        if self._reshape_lhs:
            left = self._reshaped(self._reshape_lhs, left, m, k, "m0", "v0")
        right = self._right(b, n, k)
        pairs = self._device.upload(product.pairs()) if product.batches > 1 else None
        across, down = (
            -(-size // int(self._config[tile])) for size, tile in ((n, "n0"), (m, "m0"))
        )
        group = self._gemm.group
        # A group is as wide as it must be to have work for all of its items.
        lane_bits = self._gemm.lane_bits(min(across, max(GROUP_WIDTH, group // down)))
        grid = -(-across >> lane_bits), -(-down // (group >> lane_bits))
        items = product.batches * math.prod(grid) * group
        self._gemm(items, out, *left, *right, pairs, m, n, k, *options, *grid, items, lane_bits)
        return out

    def _right(self, b: OpenCLArray | PackedMatrix, n: int, k: int) -> Matrices:
        if isinstance(b, PackedMatrix):
            right = _panels(b.data)
        else:
            right = _plain(b, n, k, is_along_k=self._signature["b_transposed"])
        if not self._reshape_rhs:
            return right
        if not isinstance(b, PackedMatrix):
            return self._reshaped(self._reshape_rhs, right, n, k, "n0", "h0")
        # Packing says that b is constant, so it is reshaped once.
        names = ("n0", "k0", "h0", "interleave_rhs", "transpose_rhs")
        key, kept = tuple(self._config[name] for name in names), right.array.memory.derived
        blocks = kept.get(key)
        if blocks is None:
            if len(kept) >= KEPT_RESHAPINGS:
                kept.clear()
            blocks = kept[key] = self._reshaped(self._reshape_rhs, right, n, k, "n0", "h0").array
        return Matrices(blocks, blocks.size)

    def _reshaped(
        self, reshape: Function, source: Matrices, extent: int, depth: int, *parameters: str
    ) -> Matrices:
        tile, side_by_side, k0 = (int(self._config[name]) for name in (*parameters, "k0"))
        tiles, steps = -(-extent // tile), -(-depth // k0)
        size = -(-tiles // side_by_side) * side_by_side * steps * tile * k0
        count = source.array.size // source.size if source.size else 0
        blocks = self._device.empty((count, size), source.array.dtype)
        reshape(count * tiles * steps, blocks, size, *source, count, extent, depth)
        return Matrices(blocks, size)


def _plain(array: OpenCLArray, extent: int, depth: int, is_along_k: bool) -> Matrices:
    outer, k = (depth, 1) if is_along_k else (1, extent)
    return Matrices(array, extent * depth, 16 * outer, outer, 4 * k, k)


def _panels(data: OpenCLArray) -> Matrices:
    panel = math.prod(data.shape[1:])
    outer, k = (1, 16) if data.ndim == 3 else (4, 1)
    return Matrices(data, data.size, panel, outer, 64, k)


def _types(signature: Signature) -> dict[str, Any]:
    if signature.op == "gemm_int8":
        return {"INTEGERS": 1, "A": "uchar", "B": "char"}
    return {"A": _ELEMENTS[signature["a_dtype"]], "B": _ELEMENTS[signature["b_dtype"]]}


def _work(signature: Signature) -> Work:
    m, n, k, batch = (signature[name] for name in ("m", "n", "k", "batch"))
    return Work(4 * batch * (m * k + k * n + m * n), 2 * batch * m * n * k)


def _variant(signature: Signature, config: Config) -> str:
    tile = "x".join(str(config[name]) for name in ("m0", "n0", "k0") if name in config)
    return "_".join(filter(None, [signature.op, "opencl", str(config.get("strategy", "")), tile]))


def kernels(device: OpenCLDevice) -> list[Kernel]:
    shared: dict[str, Any] = {
        "work": _work,
        "configs": lambda signature, threads: gemm_configs.configs(device, signature),
        "variant": _variant,
    }
    forms = ("a_transposed", "b_transposed", "packed")
    floats = (*forms, "a_dtype=float16", "b_dtype=float16", "bias", "activation=relu")
    integers = (*forms, "a_dtype=int8")
    return [
        declare(device, "gemm", lambda *call: Multiplier(*call).floats, options=floats, **shared),
        declare(
            device,
            "gemm_int8",
            lambda *call: Multiplier(*call).integers,
            options=integers,
            **shared,
        ),
    ]
