"""Gathering the report."""

from __future__ import annotations

import json
import platform
import subprocess
import sys
from typing import Any

import numpy as np

from .._version import __version__
from ..runtime import registry, store
from ..runtime.backends import Backend
from ..runtime.cpus import usable_cpus
from ..runtime.errors import BackendError
from ..runtime.hooks import API_VERSION
from ..runtime.kernel import Probe
from ..runtime.policy import current_settings
from ..runtime.selection import TURNED_OFF, resolve, without_idle_accelerators
from ..runtime.settings import Settings, config_path
from ..runtime.spec import OpSpec
from .hardware import cpu_name, plugins_for_this_hardware

PROBE_TIMEOUT_S = 120
_PROBE_SCRIPT = """
import json, sys
sys.path[:] = json.loads(sys.argv[2])
from dispatch.diagnostics.report import probed_here, registry
print("\\n" + json.dumps(probed_here(registry.installed()[sys.argv[1]]), default=str))
"""


def full_report() -> dict[str, Any]:
    settings = current_settings()
    specs = registry.ops(settings.disable)
    reference = _entry(registry.REFERENCE, np.__version__, Probe(True, device=cpu_name()), specs)
    plugins = [_plugin(backend, settings) for backend in registry.installed().values()]
    return {
        "version": __version__,
        "plugin_api": API_VERSION,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpu": {"name": cpu_name(), "machine": platform.machine(), "usable": usable_cpus()},
        "threads": settings.threads,
        "config": {"path": str(config_path()), "found": config_path().is_file()},
        "settings": json.loads(json.dumps(settings._asdict())),
        "tuning_store": {
            "path": str(store.store_path(settings.cache_dir)),
            "entries": len(store.entries(settings.cache_dir)),
        },
        "backends": [*plugins, reference],
        "install": [
            advice._asdict()
            for advice in plugins_for_this_hardware()
            if advice.backend not in registry.installed()
        ],
        "ops": [_sample_choice(specs[name], settings) for name in sorted(specs)],
    }


def probed_here(backend: Backend) -> dict[str, Any]:
    probe = backend.start()
    ops = {kernel.op for kernel in backend.kernels}
    return _entry(backend.name, backend.version(), probe, ops)


def _plugin(backend: Backend, settings: Settings) -> dict[str, Any]:
    if backend.name in settings.disable:
        return _unavailable(backend, TURNED_OFF)
    if backend.is_accelerator and backend.probe is None:
        return _probed_apart(backend)
    return probed_here(backend)


def _probed_apart(backend: Backend) -> dict[str, Any]:
    command = [sys.executable, "-c", _PROBE_SCRIPT, backend.name, json.dumps(sys.path, default=str)]
    try:
        child = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=PROBE_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return _unavailable(backend, f"its probe gave no answer in {PROBE_TIMEOUT_S} s")
    # A driver may print before or after the answer.
    for line in child.stdout.splitlines():
        if line.startswith('{"name":'):
            entry: dict[str, Any] = json.loads(line)
            return entry
    last_words = "".join(child.stderr.strip().splitlines()[-1:])
    return _unavailable(
        backend, f"its probe died with status {child.returncode} {last_words}".strip()
    )


def _unavailable(backend: Backend, reason: str) -> dict[str, Any]:
    return _entry(backend.name, backend.version(), Probe(False, reason), ())


def _entry(name: str, version: str, probe: Probe, ops: Any) -> dict[str, Any]:
    return {
        "name": name,
        "available": bool(probe.available),
        "reason": probe.reason,
        "version": version,
        "device": probe.device,
        "features": list(probe.features),
        "ops": sorted(ops),
        "details": dict(probe.details or {}),
    }


def _sample_choice(spec: OpSpec, settings: Settings) -> dict[str, Any]:
    """The kernel for the op's first sample workload. Accelerators that are not running stay so."""
    entry = {"name": spec.name, "workload": None, "backend": None, "kernel": None}
    if not spec.workloads:
        return {**entry, "reason": "the op has no sample workload"}
    entry["workload"] = spec.workloads[0].name
    named = settings.named_backend(spec.name)
    for wanted in [named] if named else settings.prefer:
        backend = registry.installed().get(wanted)
        if backend and backend.is_accelerator and backend.probe is None:
            how = "named" if named else "preferred, if it can run the call"
            return {**entry, "backend": wanted, "reason": how}
    signature, _ = spec.examine(spec.workloads[0].make(np.random.default_rng(0))[0])
    try:
        choice = resolve(spec, signature, without_idle_accelerators(settings))[2]
    except BackendError as error:
        return {**entry, "reason": str(error)}
    return {**entry, "backend": choice.backend, "kernel": choice.kernel, "reason": choice.reason}
