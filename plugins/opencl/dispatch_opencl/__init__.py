"""The OpenCL backend of dispatch.

Every process that uses dispatch imports this module, so it imports pyopencl only in its hooks.
"""

from dispatch.plugin import Device, Kernel, Probe, hookimpl

PLUGIN_API = 3
DEVICE_KIND = "accelerator"


@hookimpl
def dispatch_probe() -> Probe:
    from .probe import probe

    return probe()


@hookimpl
def dispatch_kernels(probe: Probe) -> list[Kernel]:
    from .device import opened
    from .kernels import all_kernels

    return all_kernels(opened(probe))


@hookimpl
def dispatch_device(probe: Probe) -> Device:
    from .device import opened

    return opened(probe)
