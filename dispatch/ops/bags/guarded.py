"""What a look-up's plain arguments become, for the ops' `guard` functions."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...arrays.bag_forms import WEIGHTS
from ...arrays.convert import as_indices
from ...arrays.holders import Array
from ...runtime.recipes import ALL_AXES, Conversion, NotPlainError, Recipe, Source
from .forms import NO_PADDING, Bags

FEW_BAGS = 256


class GuardedBags(NamedTuple):
    indices: Any
    offsets: Any
    batch: Source
    weights: Any


def guarded_bags(call: Recipe, bags: Bags, features: int = 1) -> GuardedBags:
    """Any number of ids in any number of bags. `bags.count` is that of each feature."""
    if call.value("offsets") is None and call.value("lengths") is None:
        return _rectangular(call, bags)
    indices = call.passed("indices", bags.indices, ALL_AXES)
    weights = _weights(call, bags.weights)
    if (lengths := call.value("lengths")) is None:
        extra = len(bags.offsets) - bags.count * features
        batch = call.size("offsets", plus=-extra, per=features)
        return GuardedBags(indices, call.passed("offsets", bags.offsets), batch, weights)
    summed = call.converted("sums", call.passed("lengths", as_indices(lengths, "lengths", None)))
    batch = call.size("lengths", -1, per=features if lengths.ndim == 1 else 1)
    return GuardedBags(indices, summed, batch, weights)


def guarded_features(call: Recipe, given: Any) -> tuple[Any, ...]:
    """A group op's first five operands, and then the number of rows in the look-up's result."""
    group = call.passed("group", given.group)
    bags = Bags(given.indices, given.offsets, given.batch, given.weights)
    if call.value("offsets") is None and call.value("lengths") is None:
        raise NotPlainError
    guarded = guarded_bags(call, bags, len(given.group.dims))
    is_pooled = not isinstance(mode := call.value("mode"), str) or mode != "none"
    return group, *guarded, guarded.batch if is_pooled else call.size("indices")


def guarded_padding(call: Recipe, padding: int) -> Source | int:
    """The row stays inside a table of any height."""
    if padding == NO_PADDING:
        return padding
    if (given := int(call.value("padding_idx"))) < 0:
        return call.size("weight", plus=given)
    call.size("weight", plus=-given - 1)
    return padding


def _rectangular(call: Recipe, bags: Bags) -> GuardedBags:
    shape: tuple[int, ...] = getattr(call.value("indices"), "shape", ())
    if len(shape) != 2 or shape[0] != bags.count:
        raise NotPlainError
    indices = call.converted("flat", call.passed("indices", bags.indices.reshape(shape), ALL_AXES))
    weights = _weights(call, None if bags.weights is None else bags.weights.reshape(shape))
    count = call.size("indices", 0)
    kind: Conversion = "few multiples" if bags.count < FEW_BAGS else "multiples"
    starts = call.converted(kind, count, call.size("indices", 1))
    return GuardedBags(indices, starts, count, weights and call.converted("flat", weights))


def _weights(call: Recipe, weights: Array) -> Source | None:
    source = call.passed(WEIGHTS, weights)
    for axis in range(weights.ndim if source else 0):
        call.size(WEIGHTS, axis, equals=call.size("indices", axis))
    return source
