"""Tensors as arrays and back, and which of them share memory."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays.holders import Array
from ..arrays.overlap import span_of
from ..arrays.reading import as_array
from ..arrays.tensors import plain_tensor
from ..tables.storage import own_copy
from .calls import PLAIN_TENSORS
from .private import form_check, storage_at


class _View(NamedTuple):
    value: Any
    addresses: list[int]
    forms: list[tuple[Any, ...]]
    has_forms: Callable[..., bool]


def remembered(tensors: Sequence[Tensor], key: Hashable, make: Callable[[Any, Any], Any]) -> Any:
    """`make(tensors, key)`, a value over their `unowned` memory, made anew only if one has moved.

    Making a group takes far longer than a small look-up, and a graph's op has no module to keep
    one. So the first tensor's storage does, and it goes when that memory goes.
    """
    attributes, addresses = vars(tensors[0].untyped_storage()), [*map(Tensor.data_ptr, tensors)]
    views = attributes.get("dispatch_views") or attributes.setdefault("dispatch_views", {})
    view = views.get(key)
    is_in_place = view is not None and view.addresses == addresses
    if is_in_place and view.has_forms(*tensors):
        return view.value
    forms = [(t.shape, t.stride(), t.dtype, t.device, t.is_neg()) for t in tensors]
    value = view.value if is_in_place and view.forms == forms else make(tensors, key)
    views[key] = _View(value, addresses, forms, form_check(tensors))
    return value


def owned(tensor: Tensor) -> Array:
    """The array over a tensor, as a table holds it."""
    return as_array(_as_stored(tensor), "weight")


def unowned(given: Tensor) -> Array:
    """By way of a tensor, so that calls on a GPU keep to PyTorch's stream and need not wait."""
    tensor = _as_stored(given)
    storage = tensor.untyped_storage()
    memory = storage_at(storage.data_ptr(), tensor.device, len(storage))
    place = tensor.storage_offset(), tensor.shape, tensor.stride()
    return as_array(tensor.new_empty(0).set_(memory, *place), "weight")


def tensor_over(array: Array) -> Tensor:
    """A tensor that shares an array's memory, or has a copy of what it could not write."""
    if not isinstance(array, np.ndarray):
        tensor = torch.from_dlpack(array)
        return tensor.clone() if array.is_read_only else tensor
    if not (array.flags.behaved and array.dtype.isnative and min(array.strides) >= 0):
        array = own_copy(array)
    return torch.from_numpy(array)


def sharing_pairs(tensors: Sequence[Tensor]) -> Iterator[tuple[int, int]]:
    """The positions of each two that share a byte. Parts of one storage may well share none."""
    places = {at: _place(t) for at, t in enumerate(tensors) if _has_address(t)}
    spans = {at: span_of(place) for at, place in places.items()}
    reaching: dict[torch.device, list[int]] = collections.defaultdict(list)
    for at in sorted(spans, key=spans.__getitem__):
        device = tensors[at].device
        near = [other for other in reaching[device] if spans[other][1] > spans[at][0]]
        yield from ((other, at) for other in near if np.shares_memory(places[other], places[at]))
        reaching[device] = [*near, at]


def _as_stored(tensor: Tensor) -> Tensor:
    tensor = plain_tensor(tensor, must_share=True)
    return tensor.view(torch.uint16) if tensor.dtype is torch.bfloat16 else tensor


def _has_address(tensor: Tensor) -> bool:
    """Whether it has values, and its `data_ptr`, shape and strides say where they are."""
    if type(tensor) not in PLAIN_TENSORS or tensor.layout is not torch.strided:
        return False
    return not (tensor.is_nested or tensor.is_meta) and tensor.data_ptr() != 0


def _place(tensor: Tensor) -> np.ndarray[Any, Any]:
    """An array at the same addresses. It must never be read, since they may be a GPU's."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        "typestr": f"|V{tensor.itemsize}",
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
