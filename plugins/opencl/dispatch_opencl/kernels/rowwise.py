"""`quantize_rowwise` and `dequantize_rowwise`."""

from __future__ import annotations

import numpy as np

from dispatch.plugin import Config, Kernel, Runner, Signature, Table, Work, row_format

from ..arrays import OpenCLArray
from ..device import OpenCLDevice
from ..functions import Checks, function
from .common import INPUT_OPTIONS, chunks, declare, declare_checking, input_macros, refuse_inexact
from .rows import ROW_OPTIONS, params_of, refuse_table, row_places, storage_of


def _bind_quantize(
    device: OpenCLDevice, signature: Signature, config: Config, checks: Checks
) -> Runner:
    dim, bits, macros = signature["dim"], signature["bits"], input_macros(signature["dtype"])
    quantize = function(device, "quantize_rowwise.cl", "quantize_rowwise", **macros)
    row = row_format(f"int{bits}", signature["layout"])
    layout = (row.width(dim), row.values_start, row.params_start(dim), row.params == "float16")
    lane_bits = quantize.lane_bits(chunks(dim))

    def run(x: OpenCLArray, out: OpenCLArray | None = None) -> OpenCLArray:
        out = device.output(out, (len(x), row.width(dim)), np.uint8)
        quantize.checked(checks, len(x) << lane_bits, out, x, len(x), dim, bits, *layout, lane_bits)
        return out

    return run


def _bind_dequantize(device: OpenCLDevice, signature: Signature, config: Config) -> Runner:
    dequantize = function(device, "dequantize_rowwise.cl", "dequantize_rowwise")
    storage = storage_of(signature["dtype"], signature["layout"])
    lane_bits = dequantize.lane_bits(chunks(signature["dim"]))

    def run(table: Table, out: OpenCLArray | None = None) -> OpenCLArray:
        out = device.output(out, (table.rows, table.dim), np.float32)
        arguments = (storage, table.data, params_of(table), *row_places(table))
        dequantize(table.rows << lane_bits, out, *arguments, lane_bits)
        return out

    return run


def _work(signature: Signature) -> Work:
    return Work(5 * signature["rows"] * signature["dim"])


def kernels(device: OpenCLDevice) -> list[Kernel]:
    return [
        declare_checking(
            device,
            "quantize_rowwise",
            _bind_quantize,
            _work,
            refuse=refuse_inexact,
            options=("bits=4", "bits=2", "layout=tbe", "direct=False", *INPUT_OPTIONS),
        ),
        declare(
            device, "dequantize_rowwise", _bind_dequantize, _work, refuse_table, options=ROW_OPTIONS
        ),
    ]
