"""Options: the facts that a kernel would get wrong if it ignored them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays.bag_forms import is_bag_form
from ..arrays.device_api import DeviceArray
from ..arrays.holders import ArrayHolder
from ..arrays.reading import is_foreign_array
from .signature import Signature

_SCALARS = (int, float, str, bytes, type, np.generic, np.dtype)


class Option(NamedTuple):
    """A call uses an option where a fact is not `plain`: "weighted", or "mode=mean".

    values: a call's values, where they are not just the fact of the option's name.
    meaning: for someone who wonders why a kernel passed the call over.
    """

    plain: Hashable
    values: Callable[[Signature], Iterable[Hashable]] | None = None
    meaning: str = ""


FLAG = Option(False)


def options_for(fact: str, *values: Hashable) -> tuple[str, ...]:
    """For a kernel's `options`: `options_for("mode", "mean", "max")`."""
    return tuple(fact if value is True else f"{fact}={value}" for value in values)


def is_option(value: Any) -> bool:
    """Whether an argument says how to run a call, as a mode for each feature does, or is data."""
    if value is None or isinstance(value, _SCALARS):
        return True
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "U" and value.ndim == 1
    if isinstance(value, list | tuple | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return bool(value) and all(isinstance(item, str) for item in items)
    is_array = isinstance(value, ArrayHolder | DeviceArray) or is_foreign_array(value)
    return not (is_array or hasattr(value, "__len__") or is_bag_form(value))


def frozen(option: Any) -> Any:
    """The option as it is now, whatever its owner does to it."""
    if isinstance(option, np.ndarray):
        return tuple(option.tolist())
    if isinstance(option, Mapping):
        return dict(option)
    return tuple(option) if isinstance(option, list) else option


def undeclared(
    options: Mapping[str, Option], signature: Signature, declared: Collection[str]
) -> dict[str, Option]:
    """The options that a call uses and a kernel has not declared, by name."""
    used = {
        name: option
        for fact, option in options.items()
        for value in (option.values(signature) if option.values else [signature[fact]])
        if value != option.plain
        for name in options_for(fact, value)
    }
    return {name: used[name] for name in sorted(used) if name not in declared}
