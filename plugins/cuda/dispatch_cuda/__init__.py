"""CUDA kernels for dispatch. Importing this loads neither the native module nor the driver."""

from dispatch.plugin import Device, Kernel, Probe, hookimpl

PLUGIN_API = 3
DEVICE_KIND = "accelerator"


@hookimpl
def dispatch_probe() -> Probe:
    from .probe import probe

    return probe()


@hookimpl
def dispatch_kernels(probe: Probe) -> list[Kernel]:
    from .calls import on_callers_stream
    from .kernels import all_kernels

    assert probe.details is not None
    return list(map(on_callers_stream, all_kernels(probe.details["multiprocessors"])))


@hookimpl
def dispatch_device(probe: Probe) -> Device:
    from .device import CudaDevice

    return CudaDevice()
