"""The pluggy hooks. They run at discovery, never per call, and only ever gain arguments."""

from __future__ import annotations

from collections.abc import Iterable

import pluggy

from ..arrays.device_api import Device
from .kernel import Kernel, Probe
from .spec import OpSpec

PROJECT = "dispatch"
API_VERSION = 3

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec(firstresult=True)
def dispatch_probe() -> Probe | None:
    """Say whether the backend can run here. Without this hook it always can."""


@hookspec(firstresult=True)
def dispatch_kernels(probe: Probe) -> Iterable[Kernel] | None:
    """List the backend's kernels. Called only after a successful probe."""


@hookspec(firstresult=True)
def dispatch_ops() -> Iterable[OpSpec] | None:
    """List new ops. Called before the probe: their references work on any machine."""


@hookspec(firstresult=True)
def dispatch_device(probe: Probe) -> Device | None:
    """Give an accelerator's memory. Called only after a successful probe."""
