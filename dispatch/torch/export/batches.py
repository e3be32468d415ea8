"""The example at other sizes, for tracing and for comparing a program with its model."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from .arguments import Leaf
from .building import BATCHED
from .conditions import ASSUMED_LEAST
from .graph import Node
from .lowering import Lowering
from .sizes import NO_LIMIT, Shape, as_size, is_static

# Offsets that end with the number of ids are 2 long for a batch of 1.
SMALL = range(ASSUMED_LEAST + 1)
# With more free sizes, only each alone and all together are made small.
FEW_SIZES = 3
MAKES_OFFSETS = ("cast", "concatenate", "cumsum", "put_slice", "reshape", "select", "slice")
Assignment = Mapping[Any, int]


def resized(value: Any, shape: Shape) -> Any:
    """Its samples are repeated, so that values which belong together stay together."""
    if not isinstance(value, Tensor):
        return value.resized(*shape)
    if not value.numel():
        return value.new_zeros(shape)
    for axis, (old, new) in enumerate(zip(value.shape, shape, strict=True)):
        value = value.index_select(axis, torch.arange(new, device=value.device) % old)
    return value


def traceable(leaves: Sequence[Leaf]) -> Iterator[list[Leaf]]:
    """A trace takes a size of 0 or 1 for fixed. These are the example's likely larger forms."""
    sizes = {leaf.value.shape[axis] for leaf in leaves for axis in leaf.free}
    if min(sizes, default=ASSUMED_LEAST) < ASSUMED_LEAST:
        for limit in dict.fromkeys([max(sizes), min(max(sizes), 1)]):
            yield [grown(leaf, limit) for leaf in leaves]
    yield list(leaves)


def grown(leaf: Leaf, limit: int = NO_LIMIT) -> Leaf:
    """With each free size larger, unless it is above the limit."""
    axes = enumerate(leaf.value.shape)
    shape = [n + ASSUMED_LEAST * (axis in leaf.free and n <= limit) for axis, n in axes]
    return leaf._replace(value=resized(leaf.value, tuple(shape)))


class Batches:
    """Values for the leaves, for any assignment of numbers to the symbols in their shapes."""

    def __init__(self, leaves: Sequence[Leaf], lowering: Lowering) -> None:
        self._leaves, self._shapes = leaves, lowering.shapes
        self._environment = lowering.environment
        self.traced: Assignment = lowering.traced
        # For each input that delimits bags, whether it has their lengths, and the look-up.
        self._delimiters = [
            (*source, node)
            for node in lowering.graph.nodes()
            if node.kind in ("embedding_bag", BATCHED) and node.args[2]
            for source in _sources(node.args[2])
        ]

    def at(self, assignment: Assignment) -> list[Any] | None:
        """None if some size would be too small."""
        sizes = {**self.traced, **assignment}
        for *_, bags in self._delimiters:
            if _evaluated(bags.shape[0], sizes) == 0 and bags.args[1].shape[0] in sizes:
                sizes[bags.args[1].shape[0]] = 0
        shapes = [tuple(_evaluated(size, sizes) for size in shape) for shape in self._shapes]
        for leaf, shape in zip(self._leaves, shapes, strict=True):
            if not all(is_static(n) and n >= leaf.least(axis) for axis, n in enumerate(shape)):
                return None
        values = {
            x.name: resized(x.value, shape) for x, shape in zip(self._leaves, shapes, strict=True)
        }
        counts: dict[str, int] = {}
        for name, are_lengths, bags in self._delimiters:
            count = _evaluated(bags.args[1].shape[0], sizes)
            if is_static(count) and isinstance(value := values[name], Tensor) and value.ndim:
                counts[name] = min(count, counts.get(name, count))
                values[name] = _delimiters(value, counts[name], are_lengths, bags)
        return list(values.values())

    def usual(self) -> Iterator[tuple[str, list[Any]]]:
        """Batches on which any difference is a fault of the program."""
        yield "the example", [leaf.value for leaf in self._leaves]
        for extra in (-1, 0, 3):
            largest = {
                symbol: int(min(2 * size + extra, self._environment.bound_sympy(symbol).upper))
                for symbol, size in self.traced.items()
            }
            if largest and (values := self.at(largest)):
                yield "a larger batch", values
        if values := self.at({}):
            yield "empty bags", [_emptied(value, 0) for value in values]
            yield "one id to a feature", [_emptied(value, 1) for value in values]

    def small(self) -> Iterator[Assignment]:
        """Those that fix fewer symbols come first."""
        small = {symbol: self._small_values(symbol) for symbol in self.traced}
        if len(small) > FEW_SIZES:
            yield from ({symbol: size} for symbol, sizes in small.items() for size in sizes)
            yield from (dict.fromkeys(small, size) for size in SMALL)
            return
        for count in range(1, len(small) + 1):
            for chosen in itertools.combinations(small, count):
                for sizes in itertools.product(*(small[symbol] for symbol in chosen)):
                    yield dict(zip(chosen, sizes, strict=True))

    def _small_values(self, symbol: Any) -> list[int]:
        """With those that make one bag of each feature, which may take many offsets."""
        sizes, values = range(self.traced[symbol]), set(SMALL)
        for count in {bags.shape[0] for *_, bags in self._delimiters}:
            if not is_static(count) and count.free_symbols == {symbol}:
                values.add(bisect.bisect_left(sizes, 1, key=functools.partial(count.subs, symbol)))
        return sorted(values)


def _evaluated(size: Any, sizes: Assignment) -> Any:
    return as_size(size.subs(sizes)) if isinstance(size, sympy.Basic) else size


def _sources(offsets: Node, are_lengths: bool = False) -> Iterator[tuple[str, bool]]:
    if offsets.kind == "input":
        yield offsets.args[0], are_lengths
    elif offsets.kind in MAKES_OFFSETS:
        for operand in offsets.operands:
            yield from _sources(operand, are_lengths or offsets.kind == "cumsum")


def _delimiters(like: Tensor, ids: int, are_lengths: bool, look_up: Node) -> Tensor:
    """Bags that grow, from an empty one. A group's run through all of `like`."""
    is_group = look_up.kind == BATCHED
    entries = like.numel() if is_group else like.shape[-1]
    bags = entries - (not are_lengths and (is_group or look_up.args[6]))
    edges = torch.arange(bags + 1) ** 2 * ids // max(bags, 1) ** 2
    made = (edges.diff() if are_lengths else edges[:entries]).to(like)
    return made.view_as(like) if is_group else made.expand_as(like).clone()


def _emptied(value: Any, ids: int) -> Any:
    """Named bags keep so many ids. Where integers are padded, 0 is the usual padding."""
    if not isinstance(value, Tensor):
        return value.resized(*value.shape, most=ids * (torch.arange(*value.shape) == 0))
    return value if ids or value.is_floating_point() or value.ndim < 2 else torch.zeros_like(value)
