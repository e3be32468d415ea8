"""Bags that came as columns or frames, replaced by what was read from them."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays.bag_forms import bags_in, is_bag_form
from ..arrays.jagged import Jagged
from ..runtime.operands import Role, roles_in
from ..runtime.spec import Operands, OpSpec

Call = tuple[Operands, dict[str, Any]]


class _BagNames(NamedTuple):
    """By role, the names of an op's parameters and operands."""

    parameters: dict[Role, str]
    operands: dict[Role, str]
    order: tuple[str, ...]


def with_bags_as_read(
    spec: OpSpec, args: Operands, kwargs: dict[str, Any], operands: Operands
) -> Call:
    """The same call, in arguments that can be described without their libraries."""
    if not spec.operands:
        return tuple(map(_read_again, args)), {n: _read_again(v) for n, v in kwargs.items()}
    for at in spec.positions(Role.ROW_BAGS):
        if kwargs.get(name := spec.operands._fields[at]) is not None:
            kwargs = {**kwargs, name: operands[at]}
    names = _bag_names(spec.prepare, spec.operands)
    if names is None:
        return args, kwargs
    given = dict(zip(names.order, args, strict=False), **kwargs)
    ids, weights = names.parameters[Role.IDS], names.parameters.get(Role.WEIGHTS, "")
    for role in (Role.OFFSETS, Role.LENGTHS):
        if given.get(names.parameters.get(role, "")) is not None:
            return args, kwargs
    if all(_is_plain(given.get(name)) for name in (ids, weights)):
        return args, kwargs
    read = spec.operands(*operands)
    bags = Jagged(*(getattr(read, names.operands.get(role, ""), None) for role in _PARTS))
    if len(bags.offsets) == getattr(read, "bag_count", None):  # The rows of a 2-D array.
        return args, kwargs
    given[ids] = bags
    if given.get(weights) is not None and bags.weights is not None:
        given[ids], given[weights] = bags._replace(weights=None), Jagged(bags.weights, bags.offsets)
    return tuple(given[name] for name in names.order[: len(args)]), {n: given[n] for n in kwargs}


def _is_plain(bags: Any) -> bool:
    """Lists of lists are described as they are, which is how stored profiles know them."""
    is_list = isinstance(bags, list | tuple)
    return bags is None or (is_list and all(hasattr(bag, "__len__") for bag in bags))


_PARTS = (Role.IDS, Role.OFFSETS, Role.WEIGHTS)


@functools.lru_cache(maxsize=256)
def _bag_names(prepare: Callable[..., Any], operands: Any) -> _BagNames | None:
    own, passed = ({role: n for n, role in roles_in(each).items()} for each in (prepare, operands))
    if Role.IDS not in own or not {Role.IDS, Role.OFFSETS} <= passed.keys():
        return None
    return _BagNames(own, passed, tuple(inspect.signature(prepare).parameters))


def _read_again(value: Any) -> Any:
    """Without roles, nothing tells which operands came from which argument."""
    if is_bag_form(value):
        with contextlib.suppress(TypeError, ValueError, ImportError):
            if bags := bags_in(value, "an argument"):
                return bags._replace(values=np.asarray(bags.values))
    return value
