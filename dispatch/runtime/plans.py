"""The function that `plan` returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ..arrays.reading import as_array
from ..arrays.transfers import download
from .operands import Role
from .options import frozen, is_option
from .routes import Route
from .spec import Arguments, OpSpec, Prepared

_DATA = object()


def make_plan(shared: Route, sample: Arguments) -> Callable[..., Any]:
    key, _ = shared.spec.prepared(sample.args, sample.kwargs)
    options = _options_of(shared.spec, sample)
    defaults = {name: value for name, value in options.items() if value is not _DATA}
    route = Route(shared.spec, shared.settings, _with_options(shared.spec, options), defaults)
    route.binding(key)

    def run(*args: Any, **kwargs: Any) -> Any:
        guard, out = route.guard, kwargs.pop("out", None) if kwargs else None
        result = guard(args, kwargs, out)
        return route.run(args, kwargs, out) if result is NotImplemented else result

    run.__name__ = run.__qualname__ = f"planned_{route.spec.name}"
    return run


def _options_of(spec: OpSpec, sample: Arguments) -> dict[str, Any]:
    """The value to bind for each argument, or `_DATA`."""
    # Bags may come in another form next time, and the op itself objects if they have none.
    forms = (Role.OFFSETS, Role.LENGTHS)
    given = spec.by_name(sample.args, sample.kwargs)
    return {n: _bound(value) for n, value in given.items() if spec.roles.get(n) not in forms}


def _bound(value: Any) -> Any:
    if getattr(value, "ndim", None) == 0 and not is_option(value):
        return download(as_array(value, "an option"))[()]
    return frozen(value) if is_option(value) else _DATA


def _with_options(spec: OpSpec, bound: dict[str, Any]) -> Callable[..., Prepared]:
    declared = inspect.signature(spec.prepare, follow_wrapped=False)
    parameters = list(declared.parameters.values())
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    nameless = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
    # What is left for the plan to fill in, by the number of positional arguments.
    rest = [
        {name: value for name, value in bound.items() if name not in positional[:count]}
        for count in range(len(positional) + 1)
    ]

    def planned(*args: Any, **kwargs: Any) -> Prepared:
        kwargs = {**rest[min(len(args), len(positional))], **kwargs}
        for name, value in kwargs.items():
            if value is _DATA:
                raise TypeError(
                    f"this plan was made with {name}, and plans keep no arrays;"
                    f" pass {name}, or None to go without it"
                )
        args += tuple(kwargs.pop(name) for name in nameless[len(args) :] if name in kwargs)
        return spec.prepare(*args, **kwargs)

    # Profiles read a plan's options as its defaults.
    vars(planned)["__signature__"] = declared.replace(
        parameters=[
            p
            if p.default is p.empty or bound.get(p.name, _DATA) is _DATA
            else p.replace(default=bound[p.name])
            for p in parameters
        ]
    )
    return planned
