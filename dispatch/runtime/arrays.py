"""Seeing other libraries' arrays as NumPy's, and finding the arrays inside a value."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from . import registry
from .device_api import DeviceArray
from .signature import HOST

# A NumPy array or a DeviceArray. Which of the two follows from the call's device.
Array = Any

_ARRAY_PROTOCOLS = ("__array__", "__dlpack__", "__cuda_array_interface__")
_DLPACK_HOST_MEMORY = (1, 3, 11)  # plain, and pinned by CUDA or ROCm


class ArrayHolder(ABC):
    """A value made of arrays, such as a table, which can be moved or laid out anew.

    `shortcut_parts` may name the slots that hold all its arrays and all else that an op's
    `prepare` reads, which lets calls on it take shortcuts.
    """

    __slots__ = ()
    shortcut_parts: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def arrays(self) -> tuple[Array, ...]:
        """The arrays that it holds."""

    @abstractmethod
    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """The same value over `function(array)` for each of its arrays."""

    def summary(self) -> tuple[str, str]:
        """Its type and shape, and its layout, for a profile: `("int4[30522, 384]", "fused")`."""
        shapes = " + ".join(f"{array.dtype}{list(array.shape)}" for array in self.arrays())
        return shapes, type(self).__name__


_PLAIN_TYPES = {np.ndarray, type(None), bool, int, float, str, list}
_OWN_TYPES = (ArrayHolder, np.ndarray, np.generic, DeviceArray)


def map_arrays(value: Any, function: Callable[[Array], Array]) -> Any:
    """Apply `function` to an array, or to those in a holder or a tuple. Others pass through."""
    if isinstance(value, np.ndarray | DeviceArray):
        return function(value)
    if isinstance(value, ArrayHolder):
        return value.map_arrays(function)
    if type(value) is tuple:
        return tuple(map_arrays(item, function) for item in value)
    return value


def arrays_in(value: Any) -> tuple[Array, ...]:
    """The arrays that `map_arrays` would visit."""
    if type(value) is np.ndarray or isinstance(value, np.ndarray | DeviceArray):
        return (value,)
    if isinstance(value, ArrayHolder):
        return value.arrays()
    if type(value) is tuple:
        return tuple(array for item in value for array in arrays_in(item))
    return ()


def device_of(array: Array) -> str:
    return HOST if isinstance(array, np.ndarray) else str(array.device)


def bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # Slow to import, and only bfloat16 needs it.

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_foreign_array(value: object) -> bool:
    """Whether `value` is another library's array, whose memory NumPy may share."""
    if type(value) in _PLAIN_TYPES or isinstance(value, _OWN_TYPES):
        return False
    return any(hasattr(value, name) for name in _ARRAY_PROTOCOLS)


def as_array(
    value: Any, name: str, device: str | None = None, *, copy: bool | None = None
) -> Array:
    """`value` as a plain NumPy array or a DeviceArray, sharing its memory where it has any.

    With `device`, the array must be there or on the host. With `copy=False`, it must be a view.
    """
    if type(value) is np.ndarray:
        return value
    array = value if isinstance(value, DeviceArray) else _converted(value, name, copy)
    if device is not None and device_of(array) not in (HOST, device):
        raise ValueError(
            f"{name} is on {array.device}, but the call runs on {device};"
            " move data with dispatch.to_device or dispatch.to_host"
        )
    return array


def _converted(value: Any, name: str, copy: bool | None) -> Array:
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise TypeError(f"{name} has masked entries; fill or drop them first")
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        value = value.detach()  # A parameter refuses to export itself.
        if value.dtype == torch.bfloat16 and value.device.type == "cpu":
            return value.view(torch.int16).numpy().view(bfloat16())
    if _is_on_accelerator(value):
        return _adopted(value, name)
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        if torch is not None and isinstance(value, torch.Tensor):
            return value.numpy()
        return np.asarray(value, copy=copy)
    except (TypeError, ValueError, BufferError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} cannot be read as an array: {error}") from None


def _is_on_accelerator(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _DLPACK_HOST_MEMORY
    return hasattr(value, "__cuda_array_interface__")


def _adopted(value: Any, name: str) -> DeviceArray:
    from .policy import current_settings  # The policy's routes import this module.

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
            return adopted
    raise TypeError(
        f"{name} is on a device that no installed backend can use{''.join(reasons)};"
        " copy it to the host"
    )
