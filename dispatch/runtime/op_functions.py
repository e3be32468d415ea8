"""Each op as a function of its own, for `dispatch.ops`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from . import registry
from .calls import call
from .errors import UnknownOpError
from .policy import current_policy
from .spec import OpSpec, Prepared

P = ParamSpec("P")
R = TypeVar("R")


def core_op(spec: OpSpec, prepare: Callable[P, Prepared], returns: type[R]) -> Callable[P, R]:
    """Register one of the core's ops and return its function, typed after `prepare`."""
    prepare.__name__ = prepare.__qualname__ = spec.name  # Python's TypeErrors quote it.
    registry.add_core_op(spec)
    return _op_function(spec, returns)


def plugin_op_function(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    try:
        return _op_function(current_policy().route(name).spec, Any)
    except UnknownOpError as error:
        raise AttributeError(str(error)) from None


def _op_function(spec: OpSpec, returns: object) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return call(name, *args, **kwargs)

    name = function.__name__ = function.__qualname__ = spec.name
    function.__module__ = "dispatch.ops"
    function.__doc__ = spec.prepare.__doc__
    signature = inspect.signature(spec.prepare).replace(return_annotation=returns)
    vars(function)["__signature__"] = signature
    return function
