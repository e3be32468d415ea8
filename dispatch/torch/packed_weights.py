"""The packed copy of a layer's weight, which is never stale.

A write through `.data` or by a fused optimizer leaves `_version` as it was. But whatever asks
PyTorch for a writable pointer ends a storage's copy-on-write state, so that state is the watch.
Someone who may already have a pointer defeats it, and then each call compares the values.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays.reading import as_array
from ..tables.dense import layer_weight
from ..tables.packed import PackedMatrix
from ..tables.table import Table
from .calls import PLAIN_TENSORS
from .private import has_other_holders, is_watched, watch_for_writes

# The storage keeps them. So they go with its memory, and no copy or pickle of a module has them.
ATTRIBUTE = "dispatch_packed"
_lock = threading.Lock()


@dataclass
class Copy:
    packed: PackedMatrix | Table
    source: Tensor | None  # The values that it was made from, until the watch has held for a call.
    is_watched: bool = False


def packed_weight(weight: Tensor, dense: str) -> PackedMatrix | Table:
    copies = vars(weight.untyped_storage()).setdefault(ATTRIBUTE, {})
    key = dense, weight.dtype, weight.shape, weight.stride(), weight.storage_offset()
    copy: Copy | None = copies.get(key)
    # In this order, since `_refresh` clears every mark before it watches again.
    if copy is not None and is_watched(weight) and copy.is_watched:
        copy.source = None
        return copy.packed
    with _lock:
        return _refresh(copies, key, weight, dense).packed


def forget(weight: Any) -> None:
    """Free its copies, and end the watch."""
    if (
        type(weight) in PLAIN_TENSORS
        and weight.layout is torch.strided
        and vars(weight.untyped_storage()).pop(ATTRIBUTE, None)
    ):
        weight.data_ptr()


def _refresh(copies: dict[Any, Copy], key: Any, weight: Tensor, dense: str) -> Copy:
    if not is_watched(weight):
        for each in copies.values():
            each.is_watched = False
    # The watch starts before the values are read.
    is_safe = not has_other_holders(weight) and watch_for_writes(weight)
    copy = copies.get(key)
    source = None if copy is None else copy.source
    if copy is None or source is None or not _has_bits(weight, source, is_safe):
        source = weight.detach().clone(memory_format=torch.contiguous_format)
        copy = copies[key] = Copy(_packed(source, dense), source)
    copy.is_watched = is_safe
    return copy


def _has_bits(weight: Tensor, source: Tensor, must_keep_watch: bool) -> bool:
    """NumPy compares several times faster, but viewing a tensor as an array ends its watch."""
    now = weight.detach().clone() if must_keep_watch else weight.detach()
    bits = torch.int32 if weight.itemsize == 4 else torch.int16
    return np.array_equal(*(as_array(each.view(bits), "weight") for each in (now, source)))


def _packed(values: Tensor, dense: str) -> PackedMatrix | Table:
    floats = values.float()
    try:
        return layer_weight(floats, dense)
    except ValueError:  # The type cannot hold some value, such as the NaN of a diverged model.
        return layer_weight(floats, "float32")
