"""A plugin's native guard, which runs repeated calls without `prepare`, and teaching it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ..arrays.holders import ArrayHolder
from ..arrays.imported import if_imported
from ..arrays.tensor_access import TensorAccess, tensor_access
from ..arrays.tensors import mark_written
from .errors import InvalidInput
from .recipes import Conversions, Given, NotPlainError, Recipe, Rules, Source
from .spec import Operands, OpSpec

# Takes a call's `(args, kwargs, out)` and returns its result, or NotImplemented to decline.
GuardFunction = Callable[[Operands, dict[str, Any], Any], Any]
# A guard forgets nothing, so one that has this many recipes is replaced.
MOST_RECIPES = 4096


class GuardTypes(NamedTuple):
    """What a guard tells arguments apart by, beside Python's own types."""

    tensors: TensorAccess | None
    singletons: tuple[type, ...]  # Their instances are compared by identity.
    numbers: tuple[type, ...] = (np.number, np.bool_)  # Theirs by their bytes.
    holder: type = ArrayHolder
    invalid_input: type = InvalidInput


class GuardSupport(NamedTuple):
    """A kernel's `guard`. `make` is the `make_guard` of `plugins/common/src/guard`."""

    make: Callable[[GuardTypes], tuple[GuardFunction, GuardFunction, Callable[..., None]]]
    conversions: Conversions = MappingProxyType({})


class PreparedCall(NamedTuple):
    """A valid call, which `runner(*operands)` runs. `defaults` are a plan's options."""

    spec: OpSpec
    args: Operands
    kwargs: dict[str, Any]
    out: Any
    defaults: Mapping[str, Any]
    device: str
    runner: Callable[..., Any]
    operands: Operands


class Guard:
    """For one op's calls on one device."""

    def __init__(self, support: GuardSupport) -> None:
        self._tensors, self._recipes = tensor_access(), 0
        self._floats_seen: set[tuple[Any, ...]] = set()
        singletons = (type, np.dtype, if_imported("torch", "dtype") or type)
        self.run, self._is_new, self._learn = support.make(GuardTypes(self._tensors, singletons))

    @property
    def is_outdated(self) -> bool:
        return self._recipes >= MOST_RECIPES or self._tensors is not tensor_access()

    def has_more_to_learn(self, args: Operands, kwargs: dict[str, Any], out: Any) -> bool:
        """Quick, since every call that it declines asks."""
        lacks_tensors = self._tensors is None and "torch" in sys.modules
        if not (self._is_new(args, kwargs, out) or lacks_tensors):
            return False
        # A float, such as a scale, may never come again, and learning costs several calls.
        floats = tuple(x for x in (*args, *kwargs.values()) if isinstance(x, float | np.floating))
        if not floats or floats in self._floats_seen:
            return True
        if len(self._floats_seen) >= MOST_RECIPES:
            self._floats_seen.clear()
        self._floats_seen.add(floats)
        return False

    def learn(self, call: PreparedCall, conversions: Conversions) -> None:
        """One thread at a time."""

        def write(read: list[tuple[Any, int]], axes: int) -> tuple[Rules | None, list[Source]]:
            try:
                return _written(call, conversions, read, axes)
            except NotPlainError:
                return None, []

        self._recipes += 1
        self._learn(call.args, call.kwargs, call.out, write)


def no_guard(args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
    return NotImplemented


def either(first: GuardFunction, second: GuardFunction) -> GuardFunction:
    def run(args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
        result = first(args, kwargs, out)
        return second(args, kwargs, out) if result is NotImplemented else result

    return run


def _written(
    call: PreparedCall, conversions: Conversions, read: list[tuple[Any, int]], axes: int
) -> tuple[Rules, list[Source]]:
    """The rules for a call's sizes, and the calls to make in its place."""
    assert call.spec.guard is not None
    names = ("out", *call.spec.by_name(call.args, call.kwargs))
    if len(names) != len(read):  # `prepare` takes *args.
        raise NotPlainError
    given = {name: Given(at, *read[at]) for at, name in enumerate(names)}
    recipe = Recipe(given, call.defaults, conversions, call.device)
    kernel = recipe.computed(call.runner, *call.spec.guard(recipe, *call.operands))
    written = (recipe.argument(name) for name in call.spec.writes)
    notices = [recipe.computed(mark_written, each) for each in written if tensor_access()]
    return recipe.rules(axes), [*notices, kernel]
