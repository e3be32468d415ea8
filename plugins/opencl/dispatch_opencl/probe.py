"""Finding the OpenCL devices and picking one."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from dispatch.plugin import Probe

SETTING = "DISPATCH_OPENCL_DEVICE"
KINDS = {
    "gpu": cl.device_type.GPU,
    "accelerator": cl.device_type.ACCELERATOR,
    "cpu": cl.device_type.CPU,
}
NO_DRIVER = "install a GPU's OpenCL driver, or PoCL to run on the CPU"


class Found(NamedTuple):
    """A device. `id` is "platform:device", and `problem` says why it cannot be used."""

    id: str
    name: str
    platform: str
    kind: str
    driver: str
    has_own_memory: bool
    compute_units: int
    memory_bytes: int
    largest_buffer_bytes: int
    features: tuple[str, ...]
    problem: str

    def __str__(self) -> str:
        return f"{self.id} {self.name} ({self.kind}, {self.platform})"


def probe() -> Probe:
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        return Probe(False, f"there is no OpenCL platform ({error}); {NO_DRIVER}")
    found: list[Found] = []
    listed = []
    for number, platform in enumerate(platforms):
        entry = {"name": platform.name, "version": platform.version}
        try:
            devices = [
                _examined(f"{number}:{place}", device)
                for place, device in enumerate(platform.get_devices())
            ]
        except cl.Error as error:  # One vendor's broken driver must not hide another's devices.
            devices, entry["problem"] = [], str(error)
        listed.append({**entry, "devices": [device._asdict() for device in devices]})
        found += devices
    try:
        chosen = choose(found, os.environ.get(SETTING, ""))
    except LookupError as error:
        return Probe(False, str(error), details={"platforms": listed})
    details = {"chosen": chosen.id, "driver": chosen.driver, "platforms": listed}
    return Probe(True, "", f"{chosen.name} ({chosen.platform})", chosen.features, details)


def choose(found: Sequence[Found], wanted: str) -> Found:
    """The best usable device among those that `wanted` names: by id, kind or part of a name."""
    if not found:
        raise LookupError(f"no OpenCL platform has a device; {NO_DRIVER}")
    matching = [device for device in found if _matches(device, wanted.strip().lower())]
    if not matching:
        raise LookupError(f"{SETTING}={wanted!r} matches none of: {'; '.join(map(str, found))}")
    usable = [device for device in matching if not device.problem]
    if not usable:
        raise LookupError("; ".join(f"{device} {device.problem}" for device in matching))
    order = [*KINDS, "other"]
    return min(usable, key=lambda d: (order.index(d.kind), not d.has_own_memory, -d.compute_units))


def device_at(identifier: str) -> Any:
    platform, device = map(int, identifier.split(":"))
    return cl.get_platforms()[platform].get_devices()[device]


def kind_of(device: Any) -> str:
    return next((kind for kind, bit in KINDS.items() if device.type & bit), "other")


def features_of(device: Any) -> tuple[str, ...]:
    single = device.single_fp_config
    present = {
        "float64": "cl_khr_fp64" in device.extensions.split(),
        "fma": single & cl.device_fp_config.FMA,
        "subnormals": single & cl.device_fp_config.DENORM,
        "exact-division": single & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
    }
    return tuple(name for name, is_present in present.items() if is_present)


def _matches(device: Found, wanted: str) -> bool:
    if re.fullmatch(r"[0-9]{1,2}( *: *[0-9]+)?", wanted):
        numbers = [str(int(number)) for number in wanted.split(":")]
        return device.id.split(":")[: len(numbers)] == numbers
    if wanted in KINDS:
        return device.kind == wanted
    return wanted in f"{device.name} ({device.platform})".lower()


def _examined(identifier: str, device: Any) -> Found:
    return Found(
        id=identifier,
        name=device.name.strip(),
        platform=device.platform.name.strip(),
        kind=kind_of(device),
        driver=device.driver_version.strip(),
        has_own_memory=not device.host_unified_memory,
        compute_units=device.max_compute_units,
        memory_bytes=device.global_mem_size,
        largest_buffer_bytes=device.max_mem_alloc_size,
        features=features_of(device),
        problem=_problem(device),
    )


def _problem(device: Any) -> str:
    version = re.match(r"OpenCL (\d+)\.(\d+)", device.version)
    if not version or tuple(map(int, version.groups())) < (1, 2):
        return f"has {device.version.strip()}, but OpenCL 1.2 is needed"
    if not device.available:
        return "is reported unavailable by its driver"
    if not device.compiler_available:
        return "has no compiler"
    if not device.endian_little:
        return "is big-endian"
    if device.profile != "FULL_PROFILE" and "cles_khr_int64" not in device.extensions:
        return "has no 64-bit integers"
    return ""
