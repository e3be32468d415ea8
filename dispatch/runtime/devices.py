"""`to_device` and `to_host`."""

from __future__ import annotations

from typing import Any

from . import registry
from .arrays import Array, ArrayHolder, as_array, device_of, map_arrays
from .errors import BackendError
from .policy import current_settings
from .settings import checked
from .signature import HOST
from .transfers import download, upload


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

    def move(array: Array) -> Array:
        return array if device_of(array) == name else upload(download(array), memory)

    return map_arrays(_movable(value), move)


def to_host(value: Any) -> Any:
    """Copy an array, a table or a tuple of them back to the host. Host data is not copied."""
    return map_arrays(_movable(value), download)


def _movable(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_movable, value))
    return value if value is None or isinstance(value, ArrayHolder) else as_array(value, "value")
