"""A model's arguments and results, as structures with tensors at their leaves."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...arrays.imported import is_imported_subclass
from ...program.functions import Record
from ...program.inputs import FixedInput, Input, NestedInput, UnusedInput

LITERALS = (type(None), bool, int, float, str)
# Makes an argument, given a value for each leaf.
Maker = Callable[[Sequence[Any]], Any]


class Leaf(NamedTuple):
    """`value` is a tensor, or the KeyedBags of a KeyedJaggedTensor. `free` has a Dim by axis."""

    name: str
    value: Any
    free: dict[int, Any]

    def least(self, axis: int) -> int:
        """The smallest size that the user has allowed."""
        return getattr(self.free.get(axis), "min", None) or 0


class Arguments:
    """The example of a call. In `tree`, each leaf is still an UnusedInput."""

    def __init__(self, model: nn.Module, args: Any, kwargs: Mapping[str, Any], shapes: Any) -> None:
        args = args if type(args) in (tuple, list) else (args,)
        if hasattr(shapes, "dynamic_shapes"):  # A ShapesCollection.
            shapes = shapes.dynamic_shapes(model, tuple(args), dict(kwargs))
        self.leaves: list[Leaf] = []
        self._frees_first_axes = shapes is None
        given, defaults = _by_name(model, args, kwargs)
        shapes = _parts_of(shapes, list(given), "dynamic_shapes")
        parts: dict[str, Input] = {name: FixedInput(name, x) for name, x in defaults.items()}
        self._makers: dict[str, Maker] = {}
        for name, value in given.items():
            parts[name], self._makers[name] = self._parsed(value, name, shapes.get(name))
        order = {name: at for at, name in enumerate(inspect.signature(model.forward).parameters)}
        self._positional = list(given)[: len(args)]
        by_keyword = [name for name in parts if name not in self._positional]
        names = (*self._positional, *sorted(by_keyword, key=lambda n: order.get(n, len(order))))
        self.tree = NestedInput("the arguments", names, tuple(parts[name] for name in names))

    def call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """With these values at the leaves."""
        made = {name: make(values) for name, make in self._makers.items()}
        return function(*[made.pop(name) for name in self._positional], **made)

    def _parsed(self, value: Any, name: str, free: Any) -> tuple[Input, Maker]:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, LITERALS):
            return FixedInput(name, value), lambda _: value
        if isinstance(value, Tensor | np.ndarray) or _is_torchrec(value, "KeyedJaggedTensor"):
            place = len(self.leaves)
            self.leaves.append(self._leaf(value, name, free))
            return UnusedInput(name), lambda values: values[place]
        if (items := _items_of(value)) is None:
            raise TypeError(
                f"{name} is a {type(value).__name__}; an example may hold tensors, a"
                " KeyedJaggedTensor, numbers and strings, in lists, dicts and dataclasses"
            )
        has_fields = hasattr(value, "_fields") or not isinstance(value, Mapping | list | tuple)
        frees = _parts_of(free, list(items), f"the dynamic_shapes of {name}")
        parsed = [
            self._parsed(
                item, f"{name}.{key}" if has_fields else f"{name}[{key!r}]", frees.get(key)
            )
            for key, item in items.items()
        ]
        keys = tuple(items) if has_fields or isinstance(value, Mapping) else None
        return (
            NestedInput(name, keys, tuple(part for part, _ in parsed)),
            lambda values: _like(value, items, [make(values) for _, make in parsed]),
        )

    def _leaf(self, value: Any, name: str, free: Any) -> Leaf:
        auto = torch.export.Dim.AUTO
        if not isinstance(value, Tensor | np.ndarray):
            from .keyed_bags import KeyedBags

            return Leaf(name, KeyedBags.of(value, name), {0: auto})
        tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value)
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise TypeError(f"{name} is sparse or nested; pass its values and offsets instead")
        if self._frees_first_axes:
            free = [auto][: tensor.ndim]
        dims = free.items() if isinstance(free, Mapping) else enumerate(free or ())
        fixed = (None, torch.export.Dim.STATIC)
        kept = {axis: dim for axis, dim in dims if dim not in fixed and type(dim) is not int}
        if not all(-tensor.ndim <= axis < tensor.ndim for axis in kept):
            raise ValueError(f"dynamic_shapes names an axis that {name} lacks: {list(kept)}")
        return Leaf(name, tensor, {axis % tensor.ndim: dim for axis, dim in kept.items()})


def mapped_result(result: Any, convert: Callable[[Any], Any]) -> Any:
    """A model's result in the structure that its program gives, with each leaf converted."""
    if _is_torchrec(result, "KeyedTensor"):
        result = result.to_dict()
    elif _is_torchrec(result, "JaggedTensor"):
        result = Record.of(("values", "lengths"), result.values(), result.lengths())
    if (items := _items_of(result)) is None:
        return convert(result)
    values = [mapped_result(item, convert) for item in items.values()]
    if isinstance(result, Mapping):
        return dict(zip(items, values, strict=True))
    if _field_names(result) is not None:
        return Record.of(tuple(items), *values)
    return values if isinstance(result, list) else tuple(values)


def result_leaves(result: Any) -> list[Any]:
    leaves: list[Any] = []
    mapped_result(result, leaves.append)
    return leaves


def _is_torchrec(value: Any, name: str) -> bool:
    return is_imported_subclass(type(value), "torchrec", name)


def _field_names(value: Any) -> Sequence[str] | None:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    # The results of ops such as `topk` have only the second.
    names = getattr(value, "_fields", getattr(value, "__match_args__", None))
    return names if isinstance(value, tuple) else None


def _items_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        if not all(type(key) in (str, int) for key in value):
            raise TypeError(
                f"a program's dicts have strings or integers as keys, not {list(value)}"
            )
        return dict(value)
    if (names := _field_names(value)) is not None:
        return {name: getattr(value, name) for name in names}
    return dict(enumerate(value)) if isinstance(value, list | tuple) else None


def _like(model: Any, keys: Any, items: list[Any]) -> Any:
    if isinstance(model, list | tuple):
        return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)
    made = copy.copy(model)
    for key, item in zip(keys, items, strict=True):
        if isinstance(made, Mapping):
            made[key] = item  # type: ignore[index]
        else:
            object.__setattr__(made, key, item)
    return made


def _parts_of(shapes: Any, keys: list[Any], what: str) -> Mapping[Any, Any]:
    if shapes is None:
        return {}
    if isinstance(shapes, Mapping) and shapes.keys() <= set(keys):
        return shapes
    if isinstance(shapes, list | tuple) and len(shapes) == len(keys):
        return dict(zip(keys, shapes, strict=True))
    raise ValueError(f"{what} must be a dict or a tuple with entries for {keys}, not {shapes!r}")


def _by_name(model: nn.Module, args: Any, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """The arguments, and the defaults of parameters that come before a given one."""
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"the example does not fit the model's forward: {error}") from None
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    given = {names[at] if at < len(names) else f"args[{at}]": x for at, x in enumerate(args)}
    given |= kwargs
    last = max((at for at, name in enumerate(names) if name in given), default=0)
    skipped = {n: signature.parameters[n].default for n in names[:last] if n not in given}
    return given, {n: x if isinstance(x, LITERALS) else repr(x) for n, x in skipped.items()}
