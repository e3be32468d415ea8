"""Variations of a call that read other rows, so that a large table is not timed from cache."""

import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.holders import arrays_in
from ..arrays.transfers import download
from ..runtime.cpus import cache_bytes
from ..runtime.operands import Role
from ..runtime.spec import Operands
from ..workloads.synthesize import like
from .repeatable import RepeatableCall

PRIVATE_CACHE_BYTES = 1 << 20
USUAL_SHARED_CACHE_BYTES = 1 << 25
MAX_SWEEP_BYTES = 1 << 29
MAX_BATCHES = 1 << 14
MAX_SCRATCH_COPIES = 64
# Smaller factors crowd the ids into the table's first rows, which then stay in the cache.
LEAST_FACTOR = 0.85


def cold_batches(call: RepeatableCall, deadline: float) -> list[Operands]:
    """Enough to read well over a cache's worth before one repeats, or as many as time allows.

    Scaling ids down keeps them valid whatever they index, and keeps their repeats and their order.
    """
    operands = call.operands
    batches = [call.private(operands)]
    arrays = arrays_in(operands)
    held = sum(array.nbytes for array in arrays)
    ids = _ids(call) if held >= PRIVATE_CACHE_BYTES else {}
    if not ids:
        return batches
    if call.spec.work:
        touched = call.spec.work(call.signature, *operands).bytes
    else:
        table = max(arrays, key=lambda array: array.nbytes)
        touched = sum(values.size for values in ids.values()) * table.nbytes // len(table)
    sweep = min(held, 3 * max(USUAL_SHARED_CACHE_BYTES, cache_bytes(3)), MAX_SWEEP_BYTES)
    most = MAX_SCRATCH_COPIES if call.spec.writes else MAX_BATCHES
    count = min(most, math.ceil(sweep / max(1, touched)))
    for factor in np.random.default_rng(0).uniform(LEAST_FACTOR, 1, count - 1):
        if time.perf_counter() > deadline:
            break
        batches.append(call.private(_with_ids_scaled(operands, ids, factor)))
    return batches


def _ids(call: RepeatableCall) -> dict[int, NDArray[Any]]:
    """The host values of the ids that name a table's rows, by the operand's position."""
    places = call.spec.positions(Role.IDS) if call.spec.positions(Role.TABLE) else ()
    return {place: download(call.operands[place]) for place in places}


def _with_ids_scaled(operands: Operands, ids: dict[int, NDArray[Any]], factor: float) -> Operands:
    scaled = list(operands)
    for place, values in ids.items():
        lower = np.minimum(values, (values * factor).astype(values.dtype))
        scaled[place] = like(operands[place], lower)
    return tuple(scaled)
