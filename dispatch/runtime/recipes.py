"""How an op declares what its plain arguments become, so that a guard can skip its `prepare`.

The guard compares every option, and each array's type, layout and shape, with those of the call
that a recipe was written for. Only the axes that the recipe frees may differ, within a size class.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Literal, NamedTuple

import numpy as np

from ..arrays.device_api import DeviceArray
from ..arrays.holders import Array, ArrayHolder, arrays_in, device_of
from ..arrays.overlap import span_of
from ..arrays.tensors import untraced
from .options import is_option

NO_AXES, FIRST_AXIS, LEADING_AXES, ALL_AXES = slice(0), slice(1), slice(-1), slice(None)

# What a plugin's guard can make of plain arguments:
#   table          (matrix) to what its kernels take as a Table
#   flat           (array) to what they take as that array with one axis
#   sums           (lengths) to offsets with a final one, in any number of axes
#   multiples      (count, step) to the int64 array 0, step, 2 * step and so on
#   few multiples  the same for a small count, so the result may be kept
# None says that the kernels take the argument as it is.
Conversion = Literal["table", "flat", "sums", "multiples", "few multiples"]
Conversions = Mapping[Conversion, Callable[..., Any] | None]


class NotPlainError(Exception):
    """Calls like this one need `prepare`."""


class Kind(enum.IntEnum):
    CONSTANT, ARGUMENT, SIZE, CALL = range(4)


class Source(NamedTuple):
    """Where a value comes from in each call."""

    kind: Kind
    value: Any  # The constant, the argument's or size's number, or the function.
    inputs: tuple[Source, ...] = ()


class Rules(NamedTuple):
    """Axes are numbered through all of a call's arrays. The guard's `Size` explains a size."""

    sizes: tuple[tuple[int, int, int, int, int], ...]
    fixed_axes: tuple[int, ...]


class Given(NamedTuple):
    """An argument as the guard read it, which for a tensor is an array."""

    place: int
    value: Any
    first_axis: int


class Recipe:
    """What an op's `guard` function writes with. Arguments go by their parameters' names.

    A method raises `NotPlainError` if the operand that `prepare` made is not what is declared.
    """

    def __init__(
        self,
        given: Mapping[str, Given],
        defaults: Mapping[str, Any],
        conversions: Conversions,
        device: str,
    ) -> None:
        self._given = {name: each for name, each in given.items() if each.value is not None}
        self._values = {**defaults, **{name: each.value for name, each in given.items()}}
        self._conversions, self._device = conversions, device
        self._unused = {name for name, each in self._given.items() if not is_option(each.value)}
        self._sizes: list[tuple[int, int, int, int, int]] = []
        self._free: set[int] = set()

    def value(self, name: str) -> Any:
        """The argument in this call, or None if it was left out."""
        return self._values.get(name)

    def argument(self, name: str) -> Source:
        """An array or a holder of arrays, as it comes."""
        if name not in self._given:
            raise NotPlainError
        if any(device_of(array) != self._device for array in _parts(self.value(name))):
            raise NotPlainError
        self._unused.discard(name)
        return Source(Kind.ARGUMENT, self._given[name].place)

    def passed(self, name: str, operand: Any, free: slice = NO_AXES) -> Source | None:
        """The operand is that argument, or both are None. The `free` axes may have any length."""
        value = self.value(name)
        if value is None and operand is None:
            return None
        if operand is not value and not _is_same_view(operand, value):
            raise NotPlainError
        if axes := self._axes(name, free):
            self.size(name, free)
            if not isinstance(value, ArrayHolder):  # A signature may have the class of the whole.
                self._measured(self._axes(name, ALL_AXES))
            for axis in axes if len(axes) > 1 else ():
                self._measured(range(axis, axis + 1))
        return self.argument(name)

    def batched(self, name: str, operand: Any, free: slice) -> Source | None:
        """`passed`, where the free axes come first and the result starts with the same."""
        source = self.passed(name, operand, free)
        count = len(self._axes(name, free))
        self.result_starts_with(*(self.size(name, axis) for axis in range(count)))
        return source

    def table(self, name: str, operand: Any, free: slice = FIRST_AXIS) -> Source | None:
        """The operand is that Table, or one over that matrix."""
        value = self.value(name)
        if isinstance(value, ArrayHolder):
            return self.passed(name, operand, free)
        # A table holds bfloat16 as its bits.
        if not hasattr(value, "dtype") or operand.data.itemsize != value.itemsize:
            raise NotPlainError
        return self.converted("table", self.passed(name, operand.data.view(value.dtype), free))

    def size(
        self,
        name: str,
        axes: int | slice = 0,
        *,
        plus: int = 0,
        per: int = 1,
        equals: Source | None = None,
    ) -> Source:
        """Free some axes, and give (their product + `plus`) / `per`.

        The guard declines a call unless that is whole, is not negative and `equals` another size.
        """
        if isinstance(axes, int):
            axes = slice(axes, axes + 1 or None)
        chosen = self._axes(name, axes)
        self._free.update(chosen)
        return self._measured(chosen, plus, per, -1 if equals is None else equals.value)

    def result_starts_with(self, *sizes: Source) -> None:
        """The result's other axes are fixed. Without this, a call with `out` has no free size."""
        if "out" in self._given:
            self._unused.discard("out")
            for axis, size in enumerate(sizes):
                self.size("out", axis, equals=size)

    def computed(self, function: Callable[..., Any], *inputs: Any) -> Source:
        """`function(*inputs)` in each call. An input that is no `Source` is a constant."""
        if isinstance(function, FunctionType | MethodType | partial):
            function = untraced(function)
        return Source(Kind.CALL, function, tuple(map(_source, inputs)))

    def converted(self, conversion: Conversion, *inputs: Any) -> Source:
        if conversion not in self._conversions:
            raise NotPlainError
        function = self._conversions[conversion]
        return _source(inputs[0]) if function is None else self.computed(function, *inputs)

    def rules(self, axis_count: int) -> Rules:
        """Once all is declared. Data that nothing declared was read by `prepare`."""
        if self._unused - {"out"}:
            raise NotPlainError
        free = () if self._unused else self._free
        return Rules(tuple(self._sizes), tuple(a for a in range(axis_count) if a not in free))

    def _axes(self, name: str, chosen: slice) -> range:
        """Of a holder, those of its first array."""
        if name not in self._given:
            raise NotPlainError
        _, value, first = self._given[name]
        return range(first, first + next((array.ndim for array in _parts(value)), 0))[chosen]

    def _measured(self, axes: range, plus: int = 0, per: int = 1, equals: int = -1) -> Source:
        size = (axes.start, max(axes.start, axes.stop), plus, per, equals)
        if size not in self._sizes:
            self._sizes.append(size)
        return Source(Kind.SIZE, self._sizes.index(size))


def _source(value: Any) -> Source:
    if isinstance(value, Source):
        return value
    if not is_option(value):  # It would be kept alive, and stand for all later calls' data.
        raise NotPlainError
    return Source(Kind.CONSTANT, value)


def _parts(value: Any) -> tuple[Array, ...]:
    """The arrays that the guard sees of a value."""
    if isinstance(value, ArrayHolder):
        return tuple(array for name in value.guard_parts for array in _parts(getattr(value, name)))
    return arrays_in(value)


def _is_same_view(first: Any, second: Any) -> bool:
    def view(array: Array) -> tuple[Any, ...]:
        strides = getattr(array, "strides", ())
        steps = [step for step, length in zip(strides, array.shape, strict=False) if length > 1]
        return device_of(array), array.dtype, array.shape, array.size and (steps, span_of(array))

    are_arrays = all(isinstance(value, np.ndarray | DeviceArray) for value in (first, second))
    return are_arrays and view(first) == view(second)
