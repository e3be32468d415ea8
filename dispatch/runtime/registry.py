"""The installed backends and the ops that they and the core define."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

from ..arrays.wording import quoted
from .backends import Backend, discovery_lock
from .errors import BackendError, PluginWarning, UnknownOpError, cause_of, suggestion
from .hooks import PROJECT
from .spec import OpSpec

REFERENCE = "numpy"
AUTOMATIC = "auto"


class _CoreOps(Mapping[str, OpSpec]):
    """Looking an op up imports its module, which adds it to `defined`."""

    def __init__(self) -> None:
        self.modules: dict[str, str] = {}
        self.defined: dict[str, OpSpec] = {}

    def __getitem__(self, name: str) -> OpSpec:
        if name not in self.defined:
            importlib.import_module(self.modules[name])
        return self.defined[name]

    def __contains__(self, name: object) -> bool:
        return name in self.modules

    def __iter__(self) -> Iterator[str]:
        return iter(self.modules)

    def __len__(self) -> int:
        return len(self.modules)


core_ops = _CoreOps()


def installed() -> dict[str, Backend]:
    """Every plugin with an entry point, by name. Imports none of them."""
    with discovery_lock:
        return _discover()


def enabled(disabled: Collection[str]) -> list[Backend]:
    """The plugins that are not disabled, imported."""
    backends = [backend for name, backend in installed().items() if name not in disabled]
    for backend in backends:
        backend.load()
    return backends


def ops(disabled: Collection[str]) -> Mapping[str, OpSpec]:
    specs = ChainMap[str, OpSpec]({}, cast(Any, core_ops))  # It writes only to the first.
    for backend in enabled(disabled):
        taken = [spec.name for spec in backend.ops if spec.name in specs]
        if taken:
            backend.leave_out(f"it defines the op {taken[0]!r}, which already exists")
        specs.update((spec.name, spec) for spec in backend.ops)
    return specs


def find_op(name: str, disabled: Collection[str]) -> OpSpec:
    specs = ops(disabled)
    if name not in specs:
        raise UnknownOpError(f"there is no op {quoted(name)}; {suggestion(name, specs)}")
    return specs[name]


def started(name: str, disabled: Collection[str]) -> Backend:
    """The named plugin, ready to use, or a BackendError that says why not."""
    if name not in installed():
        hint = suggestion(name, [REFERENCE, *installed()])
        raise BackendError(f"the backend {quoted(name)} is not installed; {hint}")
    if name in disabled:
        raise BackendError(f"the backend {name!r} is turned off by the `disable` setting")
    backend = installed()[name]
    probe = backend.start()
    if not probe.available:
        raise BackendError(f"the backend {name!r} is not available: {probe.reason}")
    return backend


@functools.cache
def _discover() -> dict[str, Backend]:
    backends: dict[str, Backend] = {}
    for entry in sorted(_entry_points(), key=lambda entry: entry.name):
        if entry.name in (REFERENCE, AUTOMATIC) or entry.name in backends:
            _warn(f"the dispatch plugin {entry.value!r} is left out: {entry.name!r} is taken")
        else:
            backends[entry.name] = Backend(
                entry.name, entry.load, functools.partial(getattr, entry.dist, "version")
            )
    return backends


def _entry_points() -> Iterator[Any]:
    """Package by package, so that one with damaged metadata hides no other."""
    from importlib.metadata import distributions  # Slow to import, and only a first call needs it.

    seen = set()
    for package in distributions():
        try:
            entries = package.entry_points.select(group=PROJECT)
        except (TypeError, ValueError) as error:
            _warn(f"{package.name} has a damaged entry point, so it is left out: {cause_of(error)}")
            continue
        if entries and package.name not in seen:  # As with imports, the first on the path counts.
            seen.add(package.name)
            yield from entries


def _warn(message: str) -> None:
    warnings.warn(message, PluginWarning, stacklevel=2)
