"""Finding the GPUs, picking one and starting it."""

import os
from typing import Any

from dispatch.plugin import BackendError, Probe

from .native import library

DEVICE_SETTING = "DISPATCH_CUDA_DEVICE"
POOL_SETTING = "DISPATCH_CUDA_POOL_MIB"
OLDEST_CAPABILITY = (7, 5)
DEFAULT_POOL_SHARE = 16


def probe() -> Probe:
    found = library.Survey()
    details: dict[str, Any] = {
        "driver": _version(found.driver_version) if found.driver_version else None,
        "runtime": _version(found.runtime_version),
        "devices": [_description(gpu) for gpu in found.gpus],
    }
    try:
        _check_driver(found)
        gpu = _choose(found.gpus, found.current)
        _start(gpu)
    except BackendError as error:
        return Probe(False, str(error), details=details)
    details |= {"chosen": gpu.ordinal, "multiprocessors": gpu.multiprocessors}
    return Probe(True, "", gpu.name, (f"sm_{gpu.major}{gpu.minor}",), details)


def _check_driver(found: Any) -> None:
    if not found.driver_version or found.error_name == "cudaErrorStubLibrary":
        raise BackendError("there is no NVIDIA driver; in a container, pass it a GPU")
    if found.error_name == "cudaErrorInsufficientDriver":
        raise BackendError(
            f"the NVIDIA driver is too old: it supports CUDA {_version(found.driver_version)},"
            f" and this plugin was built with {_version(found.runtime_version)}"
        )
    if found.error_name == "cudaErrorNoDevice" or not (found.error or found.gpus):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f"; CUDA_VISIBLE_DEVICES is {visible!r}"
        raise BackendError(f"the NVIDIA driver finds no GPU{hint}")
    if found.error:
        is_fork = found.error_name == "cudaErrorInitializationError"
        hint = "; a forked child cannot use CUDA if its parent did" if is_fork else ""
        raise BackendError(f"the NVIDIA driver failed to start: {found.error}{hint}")


def _choose(gpus: list[Any], current: int) -> Any:
    """The thread's current GPU goes first, since each rank of a job selects its own."""
    wanted = _number(DEVICE_SETTING)
    candidates = [gpu for gpu in gpus if wanted in (None, gpu.ordinal)]
    if not candidates:
        raise BackendError(f"{DEVICE_SETTING} is {wanted}, but the GPUs are {_listed(gpus)}")
    for gpu in sorted(candidates, key=lambda gpu: gpu.ordinal != current):
        if (gpu.major, gpu.minor) >= OLDEST_CAPABILITY:
            return gpu
    oldest = ".".join(map(str, OLDEST_CAPABILITY))
    raise BackendError(
        f"the GPU is not supported: compute capability {oldest} or later is needed,"
        f" and there is {_listed(candidates)}"
    )


def _start(gpu: Any) -> None:
    mebibytes = _number(POOL_SETTING)
    limit = gpu.memory // DEFAULT_POOL_SHARE if mebibytes is None else mebibytes << 20
    library.start(gpu)
    try:
        library.check_machine_code()
    except (BackendError, MemoryError) as error:
        raise BackendError(f"this build cannot run on {_listed([gpu])}: {error}") from None
    library.start_fault_records()
    library.limit_pool(min(limit, gpu.memory))


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not (text.isascii() and text.isdecimal()):
        raise BackendError(f"{variable} must be a whole number, not {text!r}")
    return int(text) if text else None


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _listed(gpus: list[Any]) -> str:
    return ", ".join(f"{gpu.ordinal}: {gpu.name} ({gpu.major}.{gpu.minor})" for gpu in gpus)


def _description(gpu: Any) -> dict[str, Any]:
    return {
        "ordinal": gpu.ordinal,
        "name": gpu.name,
        "capability": f"{gpu.major}.{gpu.minor}",
        "memory_bytes": gpu.memory,
    }
