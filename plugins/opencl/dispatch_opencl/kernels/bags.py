"""`embedding_bag`."""

from __future__ import annotations

import struct

import numpy as np

from dispatch.plugin import Config, Kernel, Runner, Signature, Table, Work, row_bytes, row_format

from ..arrays import OpenCLArray
from ..device import OpenCLDevice
from ..functions import Checks, function
from ..programs import ELEMENTS
from .common import chunks, declare_checking
from .pooling import MODES, OPTIONS, Pooling, result_types, wrapping
from .rows import refuse_table

# Rows that are normalized and then rounded pass through so much float32 at a time.
SCRATCH_BYTES = 1 << 22
FLOAT32 = ELEMENTS.index("float32")
_job = struct.Struct("22q").pack  # Job in embedding_bag.cl.


def _pooling(device: OpenCLDevice, signature: Signature) -> Pooling:
    tables = [(row_format(signature["dtype"], signature["layout"]), signature["dim"])]
    is_plain = not signature["positional"]
    return Pooling(device, "embedding_bag", signature, tables, signature["bags"], is_plain)


def _bind(device: OpenCLDevice, signature: Signature, config: Config, checks: Checks) -> Runner:
    pooling, dim = _pooling(device, signature), signature["dim"]
    lean, general = pooling.bound(config)
    pieces, alignment = dim // pooling.values, pooling.alignment
    row = row_format(signature["dtype"], signature["layout"])
    storage, mode = ELEMENTS.index(row.element), MODES.index(signature["mode"])
    codes_start, params_start = row.values_start, row.params_start(dim)
    has_half_params, wrap = row.params == "float16", wrapping(signature)
    wide_indices = signature["index"] == "int64"
    dtype, out_type = result_types(signature)
    normalize = signature["l2_normalize"] and function(device, "normalize.cl", "normalize_rows")

    def run(
        table: Table,
        indices: OpenCLArray,
        offsets: OpenCLArray,
        bags: int,
        weights: OpenCLArray | None,
        positional: OpenCLArray | None,
        padding: int,
        skip: bool,
        out: OpenCLArray | None = None,
    ) -> OpenCLArray:
        out = device.output(out, (bags, dim), dtype)
        data, params = table.data, table.scale_bias
        rows, columns = data.shape
        stride, total = columns * data.dtype.itemsize, indices.shape[0]
        params, params_stride = (data, stride) if params is None else (params, row.param_bytes)
        longest = total if positional is None else len(positional)

        def pool(target: OpenCLArray, target_type: int, first: int, count: int) -> None:
            if lean and not stride % alignment and lean.covers(count * pieces):
                kernel, lane_bits, items = lean, 0, count * pieces
            else:
                kernel = general()
                lane_bits = kernel.lane_bits(chunks(dim))
                items = count << lane_bits
            job = _job(
                *(wide_indices, offsets.dtype.itemsize == 8, offsets.shape[0], total, bags),
                *(skip or wrap, target_type, dim),
                *(rows, dim, stride, codes_start, params_stride, params_start, has_half_params),
                *(storage, mode, padding, longest, lane_bits, first, count),
            )
            kernel.checked(
                checks, items, target, indices, offsets, weights, data, params, positional, job
            )

        if not normalize:
            pool(out, out_type, 0, bags)
            return out
        step, sums = max(bags, 1), out
        if out_type != FLOAT32:
            step = min(step, SCRATCH_BYTES // max(4 * dim, 1) or 1)
            sums = device.empty((step, dim), np.float32)
        bits = normalize.lane_bits(chunks(dim))
        for first in range(0, max(bags, 1), step):
            count = min(step, bags - first)
            pool(sums, FLOAT32, first, count)
            normalize(count << bits, out, out_type, first, sums, count, dim, bits)
        return out

    return run


def _work(signature: Signature) -> Work:
    dim = signature["dim"]
    gathered = signature["lookups"] * (8 + row_bytes(signature["dtype"], dim))
    return Work(gathered + 4 * signature["bags"] * dim)


def kernels(device: OpenCLDevice) -> list[Kernel]:
    def variant(signature: Signature, config: Config) -> str:
        form = "_lean" if _pooling(device, signature).is_lean(config) else ""
        return f"embedding_bag_{signature['dtype']}{form}_opencl"

    return [
        declare_checking(
            device,
            "embedding_bag",
            _bind,
            _work,
            refuse=refuse_table,
            options=(*OPTIONS, "positional", "padded", "l2_normalize"),
            configs=lambda signature, threads: _pooling(device, signature).configs(),
            variant=variant,
        )
    ]
