"""Jagged data and layout."""

from __future__ import annotations

import math

import numpy as np

from dispatch.plugin import Config, Kernel, Runner, Signature, Work

from ..arrays import OpenCLArray
from ..device import OpenCLDevice
from ..functions import Checks, Function, function
from .common import chunks, declare, declare_checking, is_wide, offsets_arguments

# Each group adds up the totals of those before it, so there must not be many.
MAX_SPANS = 1024
SHORTEST_SPAN = 4096
WORDS = {16: "uint4", 4: "uint", 2: "ushort", 1: "uchar"}
WORDS_PER_ITEM = 4


def _bind_lengths_to_offsets(
    device: OpenCLDevice, signature: Signature, config: Config, checks: Checks
) -> Runner:
    sum_spans = function(device, "lengths_to_offsets.cl", "sum_spans")
    scan = function(device, "lengths_to_offsets.cl", "lengths_to_offsets")

    def run(lengths: OpenCLArray, out: OpenCLArray | None = None) -> OpenCLArray:
        count = len(lengths)
        out = device.output(out, (count + 1,), np.int64)
        span = max(SHORTEST_SPAN, -(-count // MAX_SPANS))
        earlier_spans = max(count - 1, 0) // span
        totals = device.empty((earlier_spans,), np.int64)
        arguments = (totals, lengths, is_wide(lengths), count, span)
        sum_spans(earlier_spans * sum_spans.group, *arguments)
        scan.checked(checks, (earlier_spans + 1) * scan.group, out, *arguments)
        return out

    return run


def _bind_padding(
    device: OpenCLDevice, signature: Signature, config: Config, checks: Checks
) -> Runner:
    pad, word = _mover(device, "jagged_to_padded_dense", signature["item_bytes"])
    item_length = signature["item_bytes"] // word
    period = math.lcm(word, signature["itemsize"])

    def run(
        values: OpenCLArray,
        offsets: OpenCLArray,
        width: int,
        padding: bytes,
        out: OpenCLArray | None = None,
    ) -> OpenCLArray:
        rows = len(offsets) - 1
        out = device.output(out, (rows, width, *values.shape[1:]), values.dtype)
        row_length = width * item_length if rows else 0
        pattern = None
        if any(padding):
            pattern = device.upload(np.resize(np.frombuffer(padding, np.uint8), period))
        lane_bits = _lane_bits(row_length)
        pad.checked(
            checks,
            rows << lane_bits,
            *(out, values, *offsets_arguments(offsets, len(values)), item_length, row_length),
            *(pattern, period // word, lane_bits),
        )
        return out

    return run


def _bind_unpadding(device: OpenCLDevice, signature: Signature, config: Config) -> Runner:
    check, _ = _mover(device, "check_offsets", signature["item_bytes"])
    unpad, word = _mover(device, "dense_to_jagged", signature["item_bytes"])
    item_length = signature["item_bytes"] // word

    def run(
        dense: OpenCLArray, offsets: OpenCLArray, total: int, out: OpenCLArray | None = None
    ) -> OpenCLArray:
        rows, spans = len(dense), offsets_arguments(offsets, total)
        check.checked(Checks(signature.op), rows, *spans)
        out = device.output(out, (total, *dense.shape[2:]), dense.dtype)
        lane_bits = _lane_bits(total * item_length // max(rows, 1))
        unpad(
            rows << lane_bits,
            out,
            dense,
            *spans,
            item_length,
            dense.shape[1] * item_length,
            lane_bits,
        )
        return out

    return run


def _bind_permute(device: OpenCLDevice, signature: Signature, config: Config) -> Runner:
    permute, word = _mover(device, "permute_pooled_embeddings", signature["itemsize"])
    element_length = signature["itemsize"] // word

    def run(
        pooled: OpenCLArray, segments: OpenCLArray, out: OpenCLArray | None = None
    ) -> OpenCLArray:
        out = device.output(out, pooled.shape, pooled.dtype)
        rows, row_length = len(pooled), pooled.shape[1] * element_length
        arguments = (out, pooled, rows, row_length, segments, len(segments), element_length)
        permute(chunks(rows) * row_length, *arguments)
        return out

    return run


def _mover(device: OpenCLDevice, name: str, item_bytes: int) -> tuple[Function, int]:
    """A kernel of layout.cl for the widest word that divides the items, and that word's size."""
    word = next(size for size in WORDS if item_bytes % size == 0)
    return function(device, "layout.cl", name, WORD=WORDS[word]), word


def _lane_bits(row_length: int) -> int:
    return (row_length // WORDS_PER_ITEM >> 1).bit_length()


def _jagged_work(signature: Signature) -> Work:
    return Work(2 * signature["items"] * signature["item_bytes"])


def _permute_work(signature: Signature) -> Work:
    return Work(2 * signature["size"] * signature["itemsize"])


def kernels(device: OpenCLDevice) -> list[Kernel]:
    return [
        declare_checking(
            device, "lengths_to_offsets", _bind_lengths_to_offsets, lambda s: Work(24 * s["count"])
        ),
        declare_checking(device, "jagged_to_padded_dense", _bind_padding, _jagged_work),
        declare(device, "dense_to_jagged", _bind_unpadding, _jagged_work),
        declare(device, "permute_pooled_embeddings", _bind_permute, _permute_work),
    ]
