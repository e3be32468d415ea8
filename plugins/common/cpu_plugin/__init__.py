"""The Python half of a CPU plugin. The build installs it as `dispatch_<backend>`."""

import importlib
import platform

from dispatch.plugin import Kernel, Probe, hookimpl

PLUGIN_API = 3
DEVICE_KIND = "cpu"


def _probe_cpu() -> Probe:
    features = importlib.import_module("._probe", __name__).features()
    present = tuple(name for name, is_present, _ in features if is_present)
    missing = [name for name, is_present, is_required in features if is_required and not is_present]
    reason = f"this CPU lacks {', '.join(missing)}" if missing else ""
    return Probe(not missing, reason, f"{platform.machine()} CPU", present)


_found = _probe_cpu()
if _found.available:
    # This loads ISA code. It cannot wait for a call, which must find any thread limit in place.
    from .threads import show_pool_to_threadpoolctl

    show_pool_to_threadpoolctl()


@hookimpl
def dispatch_probe() -> Probe:
    return _found


@hookimpl
def dispatch_kernels(probe: Probe) -> list[Kernel]:
    from .kernels import all_kernels

    return all_kernels(probe.features)
