"""One installed plugin: importing it, probing it and containing its failures."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import pluggy

from ..arrays.device_api import Device
from ..arrays.wording import quoted
from . import hooks
from .errors import PluginWarning, cause_of
from .kernel import Kernel, Probe
from .spec import OpSpec

T = TypeVar("T")
DEVICE_KINDS = ("cpu", "accelerator")


class _DiscoveryLock:
    """Reentrant, and free again in a forked child whose parent thread held it."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


discovery_lock = _DiscoveryLock()


class Backend:
    """A plugin in two lazy stages: `load` imports it, and `start` probes its hardware.

    They are apart because probing an accelerator starts a driver, which breaks forked children.
    """

    def __init__(self, name: str, importer: Callable[[], Any], version: Callable[[], str]) -> None:
        self.name = name
        self.version = version
        self.is_accelerator = False
        self.failure = ""
        self.ops: list[OpSpec] = []
        self.kernels: list[Kernel] = []
        self.probe: Probe | None = None
        self.device: Device | None = None
        self.plugin: Any = None
        self._importer = importer
        self._hooks: pluggy.HookRelay | None = None

    def load(self) -> None:
        with discovery_lock:
            if self._hooks is None and not self.failure:
                self._guarded("load", self._load)

    def start(self) -> Probe:
        with discovery_lock:
            self.load()
            if self.probe is None:
                self._guarded("start", self._start)
            assert self.probe is not None
            return self.probe

    def leave_out(self, failure: str) -> None:
        self.failure = failure
        self.probe = Probe(False, failure)
        self.ops, self.kernels, self.device = [], [], None
        message = f"the dispatch plugin {self.name!r} is left out: {failure}"
        warnings.warn(message, PluginWarning, stacklevel=2)

    def _guarded(self, stage: str, action: Callable[[], None]) -> None:
        try:
            action()
        except (Exception, SystemExit) as error:
            self.leave_out(f"it failed to {stage} ({cause_of(error)})")

    def _load(self) -> None:
        plugin = self._importer()
        needed = getattr(plugin, "PLUGIN_API", 1)
        if needed > hooks.API_VERSION:
            raise RuntimeError(
                f"it needs plugin API {needed} and this dispatch has {hooks.API_VERSION};"
                " upgrade dispatch-kernels"
            )
        kind = getattr(plugin, "DEVICE_KIND", "cpu")
        if kind not in DEVICE_KINDS:
            raise ValueError(f"DEVICE_KIND is {kind!r}, not one of {DEVICE_KINDS}")
        # A manager each, so that one plugin's failure cannot cut another's hook call short.
        manager = pluggy.PluginManager(hooks.PROJECT)
        manager.add_hookspecs(hooks)
        manager.register(plugin, self.name)
        manager.check_pending()
        if not manager.get_hookcallers(plugin):
            raise TypeError("it has no function marked with dispatch.plugin.hookimpl")
        self.is_accelerator = kind == "accelerator"
        self.ops = _all_of(OpSpec, manager.hook.dispatch_ops(), "dispatch_ops")
        self._hooks = manager.hook
        self.plugin = plugin

    def _start(self) -> None:
        assert self._hooks is not None
        answer = self._hooks.dispatch_probe()
        (probe,) = _all_of(Probe, [Probe(True) if answer is None else answer], "dispatch_probe")
        if probe.available:
            kernels = self._hooks.dispatch_kernels(probe=probe)
            self.kernels = _all_of(Kernel, kernels, "dispatch_kernels")
            _check_names(self.kernels)
            if self.is_accelerator:
                device = self._hooks.dispatch_device(probe=probe)
                if not isinstance(device, Device):
                    raise TypeError(f"dispatch_device returned {quoted(device)}, not a Device")
                self.device = device
        self.probe = probe


def _check_names(kernels: Iterable[Kernel]) -> None:
    """A stored measurement finds its kernel by name."""
    seen = set()
    for kernel in kernels:
        if (kernel.op, kernel.name) in seen:
            raise ValueError(f"it has two kernels of {kernel.op} named {kernel.name!r}")
        seen.add((kernel.op, kernel.name))


def _all_of(kind: type[T], values: Iterable[object] | None, hook: str) -> list[T]:
    checked = []
    for value in values or ():
        if not isinstance(value, kind):
            raise TypeError(f"{hook} returned {quoted(value)}, not a {kind.__name__}")
        checked.append(value)
    return checked
