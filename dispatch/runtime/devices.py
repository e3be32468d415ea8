"""Moving data to and from devices, waiting for them, and adopting other libraries' arrays."""

from __future__ import annotations

from typing import Any

from ..arrays.device_api import DeviceArray
from ..arrays.holders import HOST, Array, ArrayHolder, arrays_in, device_of, map_arrays
from ..arrays.reading import as_array, set_adopter
from ..arrays.tensors import untraced
from ..arrays.transfers import download, upload
from . import registry
from .errors import BackendError
from .faults import raise_recorded
from .patches import with_whole_rows
from .policy import current_settings
from .settings import checked


@untraced
def to_device(value: Any, device: str) -> Any:
    """Copy an array, a table or a tuple of them to an accelerator backend, such as "opencl".

    Calls on the copy run there, and their results stay there.
    """
    name = checked("backend", device)
    if name in (HOST, registry.REFERENCE):
        return to_host(value)
    memory = registry.started(name, current_settings().disable).device
    if memory is None:
        raise BackendError(f"the backend {name!r} works on host memory and has none of its own")

    value = _movable(value)
    if any(device_of(array) not in (HOST, name) for array in arrays_in(value)):
        value = to_host(value)
    return with_whole_rows(upload)(value, memory)


@untraced
def to_host(value: Any) -> Any:
    """Copy an array, a table or a tuple of them back to the host. Host data is not copied."""
    if type(value) is tuple:
        return tuple(map(to_host, value))
    value = _movable(value)
    arrays = {id(array): array for array in arrays_in(value)}
    if all(device_of(array) == HOST for array in arrays.values()):
        return value
    copies = dict(zip(arrays, _downloaded(*arrays.values()), strict=True))
    for name in {device_of(array) for array in arrays.values()}:
        if (backend := registry.installed().get(name)) and backend.device:
            raise_recorded(backend.device)
    return map_arrays(value, lambda array: copies[id(array)])


@untraced
def synchronize() -> None:
    """Wait for the calls that are queued on devices, and raise a fault that a deferred one met."""
    for backend in registry.installed().values():
        if backend.device is not None:
            backend.device.synchronize()
            raise_recorded(backend.device)


@with_whole_rows
def _downloaded(*arrays: Array) -> list[Array]:
    return [download(array) for array in arrays]


def _movable(value: Any) -> Any:
    """Numbers stay as they are: ops take them as options, and return them beside arrays."""
    if type(value) is tuple:
        return tuple(map(_movable, value))
    if value is None or isinstance(value, ArrayHolder | int | float):
        return value
    return as_array(value, "value")


@set_adopter
def _adopted(value: Any, name: str) -> DeviceArray:
    reasons = []
    for backend in registry.enabled(current_settings().disable):
        if not backend.is_accelerator:
            continue
        probe = backend.start()
        if backend.device is None:
            reasons.append(f" ({backend.name} is not available: {probe.reason})")
            continue
        try:
            adopted = backend.device.adopt(value)
        except (TypeError, ValueError, BufferError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{name} cannot be used on {backend.name}: {error}") from None
        if adopted is not None:
            adopted.adopted_from = value
            return adopted
    raise TypeError(
        f"{name} is on a device that no installed backend can use{''.join(reasons)};"
        " copy it to the host"
    )
