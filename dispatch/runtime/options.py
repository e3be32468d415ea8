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
# In a kernel's `options`, it stands for all those that plugin API 1 had.
API_1_OPTIONS = "the options of API 1"


class Option(NamedTuple):
    """A call uses an option where a fact is not `plain`: "weighted", or "mode=mean".

    api_1: the values that plugin API 1 had, with `plain` if it had the fact. It never grows.
    values: a call's values, where they are not just the fact of the option's name.
    """

    plain: Hashable
    api_1: tuple[Hashable, ...] = ()
    values: Callable[[Signature], Iterable[Hashable]] | None = None


def in_api_1(plain: Hashable, *others: Hashable) -> Option:
    return Option(plain, (plain, *others))


FLAG_IN_API_1 = in_api_1(False, True)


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
) -> list[str]:
    """The options that a call uses and a kernel has not declared."""
    used = {
        fact if value is True else f"{fact}={value}"
        for fact, option in options.items()
        for value in (option.values(signature) if option.values else [signature[fact]])
        if value != option.plain and not (value in option.api_1 and API_1_OPTIONS in declared)
    }
    return sorted(used.difference(declared))
