"""What the core's ops use to define themselves."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..runtime import registry
from ..runtime.op_functions import op_function
from ..runtime.signature import Signature, class_size
from ..runtime.spec import OpSpec, Prepared
from ..tables.formats import TableFormat

P = ParamSpec("P")
R = TypeVar("R")


def core_op(spec: OpSpec, prepare: Callable[P, Prepared], returns: type[R]) -> Callable[P, R]:
    """Register an op and return its function, typed after `prepare`."""
    prepare.__name__ = prepare.__qualname__ = spec.name  # Python's TypeErrors quote it.
    registry.core_ops.defined[spec.name] = spec
    return op_function(spec, returns)


def keyed_by(op: str, facts: Sequence[str], sizes: Sequence[str]) -> Callable[[Any], Signature]:
    """A `describe` for keys of the device, these facts, and the bit lengths of these sizes.

    A table's format may stand for the device, and brings the table's facts.
    """

    def describe(key: tuple[Any, ...]) -> Signature:
        given = dict(zip(("device", *facts, *sizes), key, strict=True))
        if isinstance(form := given["device"], TableFormat):
            given = form.facts() | given | {"device": form.device}
        classes = {name: class_size(given.pop(name)) for name in sizes}
        named = {name: v.name if isinstance(v, np.dtype) else v for name, v in given.items()}
        return Signature(op, sizes=classes, **named)

    return describe


class Examples:
    """A module of cases and workloads. Calls need neither, so it is imported at first use."""

    def __init__(self, package: str | None, module: str) -> None:
        self._path = f"{package}.{module}"

    def __getattr__(self, name: str) -> Any:
        return _Deferred(lambda: getattr(importlib.import_module(self._path), name))


class _Deferred(Sequence[Any]):
    """Stands for a function or a list."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load

    def __call__(self, *args: Any) -> Any:
        return self._load()(*args)

    def __getitem__(self, index: Any) -> Any:
        return self._load()[index]

    def __len__(self) -> int:
        return len(self._load())
