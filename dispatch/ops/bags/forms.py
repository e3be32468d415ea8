"""Bags of indices, in any of their forms, as flat indices and offsets."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...arrays.bag_forms import WEIGHTS, Target, as_ids, as_weights, read_bags
from ...arrays.convert import INT64, as_indices, as_int, check_ndim
from ...arrays.device_api import DeviceArray
from ...arrays.holders import Array
from ...arrays.shapes import ArrayShape
from ...runtime.calls import call_unforced
from ...runtime.operands import Ids, Offsets, Weights
from ...runtime.options import FLAG, Option

MODES = ("sum", "mean", "max")
BOUNDS = ("raise", "skip", "warn", "wrap")
NO_PADDING = -1
BAG_OPTIONS = {
    "weighted": FLAG,
    "bounds": Option("raise"),
    "unsigned": FLAG,  # The ids are uint64, as only those that wrap can be.
}


class Bags(NamedTuple):
    """Bag b is `indices[offsets[b]:offsets[b + 1]]`.

    `offsets` has `count + 1` entries, or `count`, and then the last bag runs to the end.
    """

    indices: Ids
    offsets: Offsets
    count: int  # type: ignore[assignment]
    weights: Weights


def is_unsigned(indices: Array) -> bool:
    return bool(indices.dtype.kind == "u")


def refuse_weights(mode: str, given: Any, name: str = WEIGHTS) -> NoReturn:
    """Where none were `given`, they came with the bags, as a sparse matrix's data do."""
    source = "indices brings its own" if given is None else f"{name} was given"
    raise ValueError(f'mode="{mode}" takes no weights, but {source}')


def target_of(device: str, weight_type: DTypeLike, bounds: Any) -> Target:
    return Target(device, weight_type, isinstance(bounds, str) and bounds == "wrap")


def as_bags(
    indices: Any,
    offsets: Any,
    lengths: Any,
    weights: Any,
    include_last_offset: bool,
    device: str,
    weight_type: DTypeLike = np.float32,
    bounds: Any = "raise",
) -> Bags:
    """Check the forms and shapes. The values are left to the kernel, which reads them anyway."""
    if offsets is not None and lengths is not None:
        raise ValueError("pass offsets or lengths, not both")
    target = target_of(device, weight_type, bounds)
    if offsets is None and lengths is None and (bags := read_bags(indices, weights, target)):
        return Bags(bags.values, bags.offsets, bags.bag_count, bags.weights)
    indices = as_ids(indices, "indices", target)
    if weights is not None:
        weights = as_weights(weights, "per_sample_weights", target)
        if weights.shape != indices.shape:
            raise ValueError(
                f"per_sample_weights has shape {weights.shape}, but indices has {indices.shape}"
            )
    if offsets is None and lengths is None:
        return _rectangular(indices, weights)
    if indices.ndim != 1:
        given = "offsets" if lengths is None else "lengths"
        raise ValueError(f"with {given}, indices must be 1-D, but its shape is {indices.shape}")
    if lengths is not None:
        offsets = offsets_from_lengths(lengths, len(indices), "indices", device)
        return Bags(indices, offsets, len(offsets) - 1, weights)
    offsets = as_indices(offsets, "offsets", device)
    check_ndim(offsets, "offsets", 1)
    if include_last_offset and not len(offsets):
        raise ValueError("offsets is empty, but it must end with the number of indices")
    return Bags(indices, offsets, len(offsets) - include_last_offset, weights)


def offsets_from_lengths(lengths: Any, total: int, of: str, device: str) -> Array:
    """Offsets with a final one. Host lengths must sum to `total`, the size of `of`."""
    lengths = as_indices(lengths, "lengths", device)
    if isinstance(lengths, ArrayShape):
        return ArrayShape((lengths.size + 1,), INT64)
    offsets = call_unforced("lengths_to_offsets", lengths)
    if isinstance(offsets, np.ndarray) and offsets[-1] != total:
        raise ValueError(f"lengths sum to {offsets[-1]}, but {of} has {total} entries")
    return offsets


def as_padding(padding_idx: Any, rows: int) -> int:
    """The padding row counted from the start."""
    padding = as_int(padding_idx, "padding_idx")
    if not -rows <= padding < rows:
        raise ValueError(f"padding_idx is {padding}, outside [{-rows}, {rows})")
    return padding % rows


def bag_edges(offsets: Array, total: int, first: int, last: int) -> NDArray[np.int64]:
    """The `last - first + 1` boundaries of some bags."""
    edges = np.full(last - first + 1, total, np.int64)
    known = offsets[first : last + 1]
    edges[: len(known)] = known
    return edges


def _rectangular(indices: Array, weights: Array) -> Bags:
    if indices.ndim != 2:
        raise ValueError(
            f"indices has shape {indices.shape}; without offsets or lengths"
            " it must be 2-D, or a list or column of lists"
        )
    count, length = indices.shape
    if isinstance(indices, DeviceArray):
        offsets = indices.multiples(count, length)
    else:
        offsets = np.arange(0, count * length, length) if length else np.zeros(count, np.int64)
    flat = (count * length,)
    weights = None if weights is None else weights.reshape(flat)
    return Bags(indices.reshape(flat), offsets, count, weights)
