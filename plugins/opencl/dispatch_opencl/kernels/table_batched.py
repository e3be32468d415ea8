"""`table_batched_embedding_bag`."""

from __future__ import annotations

import itertools
import math
import struct
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dispatch.plugin import (
    Config,
    Kernel,
    Runner,
    Signature,
    TableGroup,
    Work,
    row_bytes,
    row_format,
)

from ..arrays import OpenCLArray
from ..buffers import Memory
from ..device import TABLE_BUFFERS, OpenCLDevice
from ..functions import Checks
from .common import chunks, declare_checking, is_wide
from .pooling import MODES, OPTIONS, Pooling, result_types, wrapping
from .rows import params_of, row_places, storage_of

NAME = "table_batched_embedding_bag"
MAX_LANES = 64
MOST_LEAN_FEATURES = 65535  # Some drivers allow no more in a grid's second dimension.
MOST_PLANS = 8  # For one group, each for other modes.
_job = struct.Struct("13q").pack  # Job in table_batched.cl.


class Batch(NamedTuple):
    """Features `first` to `first + length`, whose arrays lie in few enough buffers for a launch."""

    features: OpenCLArray
    first: int
    length: int
    lanes: int
    buffers: tuple[Any, ...]


class Plan(NamedTuple):
    """A group's launches. Every row of its tables starts at a multiple of `alignment`."""

    batches: list[Batch]
    alignment: int


_plans: weakref.WeakKeyDictionary[TableGroup, dict[Any, Plan]] = weakref.WeakKeyDictionary()


def _pooling(device: OpenCLDevice, signature: Signature) -> Pooling:
    features = [signature["tables"][table] for table in signature["features"]]
    tables = {(row_format(dtype, layout), dim) for dtype, layout, dim in features}
    is_plain = not signature["remapped"] and len(features) <= MOST_LEAN_FEATURES
    bags = signature["batch"] * len(features)
    return Pooling(device, "table_batched", signature, tables, bags, is_plain)


def _bind(device: OpenCLDevice, signature: Signature, config: Config, checks: Checks) -> Runner:
    pooling = _pooling(device, signature)
    lean, general = pooling.bound(config)
    dims = [signature["tables"][table][2] for table in signature["features"]]
    mode, all_features, most_pieces = signature["mode"], len(dims), max(dims) // pooling.values
    width = dims[0] if mode == "none" else sum(dims)
    wide_indices, wrap = signature["index"] == "int64", wrapping(signature)
    dtype, out_type = result_types(signature)

    def run(
        group: TableGroup,
        indices: OpenCLArray,
        offsets: OpenCLArray,
        samples: int,
        weights: OpenCLArray | None,
        skip: bool,
        out: OpenCLArray | None = None,
    ) -> OpenCLArray:
        total, bags = indices.shape[0], samples * all_features
        out = device.output(out, (total if mode == "none" else samples, width), dtype)
        batches, alignment = _plan(device, group, mode)
        for features, first, length, lanes, buffers in batches:
            if lean and not alignment % pooling.alignment and lean.covers(bags * most_pieces):
                kernel, layers, items = lean, length, samples * most_pieces
            else:
                kernel, layers = general(), 1
                items = total * lanes // length if mode == "none" else samples * lanes
            job = _job(
                *(wide_indices, offsets.dtype.itemsize == 8, bags + 1, total, bags),
                *(skip or wrap, out_type, width),
                *(first, length, all_features, samples, items),
            )
            kernel.checked(
                checks,
                items,
                out,
                indices,
                offsets,
                weights,
                features,
                job,
                *buffers,
                layers=layers,
            )
        return out

    return run


def _plan(device: OpenCLDevice, group: TableGroup, mode: str | tuple[str, ...]) -> Plan:
    plans = _plans.get(group, {})
    plan = plans.get(mode)
    if plan is None:
        modes = mode if isinstance(mode, tuple) else (mode,) * len(group.dims)
        strides = (row_places(group.tables[table]).stride for table in group.feature_table_map)
        plan = Plan(list(_in_batches(device, group, modes)), math.gcd(*strides))
        _plans[group] = {**(plans if len(plans) < MOST_PLANS else {}), mode: plan}
    return plan


def _in_batches(device: OpenCLDevice, group: TableGroup, modes: tuple[str, ...]) -> Iterator[Batch]:
    """One batch, unless the tables were uploaded one by one and are many."""
    rows: list[list[int]] = []
    buffers: dict[Memory, int] = {}
    first = lanes = 0

    def finished() -> Batch:
        padded = (*(memory.buffer for memory in buffers), *[None] * (TABLE_BUFFERS - len(buffers)))
        return Batch(device.upload(np.array(rows, np.int64)), first, len(rows), lanes, padded)

    columns = itertools.accumulate(group.dims, initial=0)
    for number, (table, column) in enumerate(zip(group.feature_table_map, columns, strict=False)):
        needed = [_whole(array) for array in _arrays(group, table) if array is not None]
        if len({*buffers, *needed}) > TABLE_BUFFERS:
            yield finished()
            rows, buffers, first, lanes = [], {}, number, 0
        for memory in needed:
            buffers.setdefault(memory, len(buffers))
        lane_bits = (min(max(chunks(group.dims[number]), 1), MAX_LANES) - 1).bit_length()
        mode = MODES.index(modes[number])
        rows.append([lanes, lane_bits, column, mode, *_described(group, table, buffers)])
        lanes += 1 << lane_bits
    yield finished()


def _described(group: TableGroup, number: int, buffers: dict[Memory, int]) -> Iterator[int]:
    """The fields of Feature in table_batched.cl, from `storage` on."""
    table, remapping = group.tables[number], group.index_remapping[number]
    yield storage_of(table.dtype, table.layout)
    yield remapping is not None and is_wide(remapping)
    yield group.id_limit(number)
    for array in _arrays(group, number):
        yield from (-1, 0) if array is None else (buffers[_whole(array)], array.memory.offset)
    yield from row_places(table)


def _arrays(group: TableGroup, number: int) -> tuple[OpenCLArray | None, ...]:
    table = group.tables[number]
    return table.data, params_of(table), group.index_remapping[number]


def _whole(array: OpenCLArray) -> Memory:
    return array.memory.arena or array.memory


def _work(signature: Signature) -> Work:
    tables = [signature["tables"][table] for table in signature["features"]]
    row = sum(row_bytes(dtype, dim) for dtype, _, dim in tables) // len(tables)
    written = 4 * signature["batch"] * sum(dim for _, _, dim in tables)
    return Work(signature["lookups"] * (8 + row) + written)


def kernels(device: OpenCLDevice) -> list[Kernel]:
    def variant(signature: Signature, config: Config) -> str:
        return f"{NAME}{'_lean' if _pooling(device, signature).is_lean(config) else ''}_opencl"

    return [
        declare_checking(
            device,
            NAME,
            _bind,
            _work,
            options=(*OPTIONS, "mode=none", "mode=mixed", "remapped"),
            configs=lambda signature, threads: _pooling(device, signature).configs(),
            variant=variant,
        )
    ]
