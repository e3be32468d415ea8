"""A graph's free sizes, and the conditions on them under which it was traced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from .arguments import Leaf
from .graph import Graph, Node
from .sizes import NO_LIMIT, Shape, as_size, is_static

# A leaf's position, and one of its axes.
Place = tuple[int, int]
# `torch.export` takes every free size to be at least this, without asking the model.
ASSUMED_LEAST = 2


def free_places(shapes: Sequence[Shape]) -> dict[Place, Any]:
    places = (
        (at, axis, size) for at, shape in enumerate(shapes) for axis, size in enumerate(shape)
    )
    return {(at, axis): size for at, axis, size in places if not is_static(size)}


def size_names(leaves: Sequence[Leaf], shapes: Sequence[Shape]) -> dict[Place, str]:
    """Equal sizes get one name. A flat list of integers may be ids, so the batch is not that."""
    places, names, firsts = free_places(shapes), dict[Any, str](), dict[Any, bool]()
    for (at, axis), size in places.items():
        name = getattr(leaves[at].free.get(axis), "__name__", "")
        if name.isidentifier() and name not in names.values():
            names.setdefault(size, name)
        elif not (name or axis):
            firsts[size] = firsts.get(size, True) and _may_be_ids(leaves[at].value)
    batches = [size for size, may_be_ids in firsts.items() if not may_be_ids or len(firsts) == 1]
    if batches and "batch" not in names.values():
        names.setdefault(batches[0], "batch")
    for (at, axis), size in places.items():
        names.setdefault(size, f"{leaves[at].name}.shape[{axis}]")
    return {place: names[size] for place, size in places.items()}


def traced_sizes(leaves: Sequence[Leaf], shapes: Sequence[Shape]) -> dict[Any, int]:
    """The value that each symbol has for these leaves."""
    known: dict[Any, int] = {}
    for (at, axis), size in free_places(shapes).items():
        if len(unknown := list(size.free_symbols - known.keys())) == 1:
            (value,) = sympy.solve(size.subs(known) - leaves[at].value.shape[axis], unknown[0])
            known[unknown[0]] = int(value)
    return known


def bind_sizes(graph: Graph, shapes: Sequence[Shape], names: Mapping[Place, str]) -> None:
    """Gives the graph each symbol in terms of the named sizes, and checks the others."""
    sizes = dict.fromkeys((shapes[at][axis], name) for (at, axis), name in names.items())
    for size, name in sorted(sizes, key=lambda pair: not isinstance(pair[0], sympy.Symbol)):
        given = Node("free_size", name)
        unknown = [] if is_static(size) else list(size.free_symbols - graph.sizes.keys())
        if unknown == [size]:
            graph.sizes[size] = given
            continue
        if len(unknown) == 1 and (slope := as_size(size.diff(unknown[0]))) and is_static(slope):
            rest = as_size(slope * unknown[0] - size)
            graph.sizes[unknown[0]] = Node("size_floordiv", Node("size_add", given, rest), slope)
        graph.check(Node("size_eq", given, size), f"{name} does not fit the other inputs' shapes")


def save_conditions(
    graph: Graph,
    environment: Any,
    leaves: Sequence[Leaf],
    shapes: Sequence[Shape],
    names: Mapping[Place, str],
) -> None:
    """`environment` is the trace's ShapeEnv, which has every test that the model made of a size."""
    places, labels = free_places(shapes), dict[Any, Any]()
    for (at, axis), size in places.items():
        name, leaf = names[at, axis], leaves[at]
        what = name if name.startswith(leaf.name) else f"{name}, axis {axis} of {leaf.name},"
        if size in labels and not leaf.least(axis):
            continue
        labels[size] = sympy.Symbol(name)
        limits = environment.bound_sympy(size)
        is_bound_below = isinstance(size, sympy.Symbol) and limits.lower > ASSUMED_LEAST
        if least := max(leaf.least(axis), limits.lower if is_bound_below else 0):
            graph.check(Node("size_lt", int(least) - 1, size), f"{what} must be at least {least}")
        if (most := limits.upper) < NO_LIMIT:
            graph.check(Node("size_lt", size, int(most) + 1), f"{what} must be at most {most}")
    for guard in environment.guards:
        holds = environment.replace(guard.expr)
        if isinstance(holds, sympy.Le | sympy.Lt) and holds.lhs in labels and holds.rhs.is_Integer:
            most = environment.bound_sympy(holds.lhs).upper
            if most.is_Integer and holds.func(most, holds.rhs):
                continue  # The range says as much.
        if holds.free_symbols and holds.free_symbols <= graph.sizes.keys():
            graph.check(holds, f"the model was exported only for {holds.subs(labels)}")


def _may_be_ids(value: Any) -> bool:
    return getattr(value, "ndim", None) == 1 and not value.is_floating_point()
