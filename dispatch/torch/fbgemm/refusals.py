"""Refusing, by name, the parts of FBGEMM that we lack."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")


def lacks(what: str) -> str:
    return f"dispatch stands in for FBGEMM here, and lacks {what}"


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(lacks(what))


def refuse_given(**arguments: Any) -> None:
    """Each must be None, or a False or 0 that turns its feature off."""
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, int | float) and not value):
            refuse(f"the argument {name}")


def chosen(name: str, value: Any, choices: Mapping[Any, T]) -> T:
    """What one of an enumeration's members means here."""
    if value not in choices:
        names = ", ".join(choice.name for choice in choices)
        refuse(f"{name}={getattr(value, 'name', repr(value))}; it has {names}")
    return choices[value]


def lacking_class(name: str, purpose: str) -> type:
    """TorchRec imports these and tests for their instances, of which there can be none."""

    def new(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"{name}, which is for {purpose}")

    return type(name, (), {"__new__": new})
