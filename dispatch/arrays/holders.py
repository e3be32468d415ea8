"""Arrays on the host or a device, and finding those inside a value."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from .device_api import DeviceArray

HOST = "cpu"

# A NumPy array or a DeviceArray. Which of the two follows from the call's device.
Array = Any


class ArrayHolder(ABC):
    """A value made of arrays, such as a table, which can be moved or laid out anew.

    `guard_parts` names the attributes that hold all that an op's `prepare` reads of it: numbers,
    words, objects that never change, tuples of those, and all its arrays or none. Without any, no
    guard takes it.
    """

    __slots__ = ()
    guard_parts: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def arrays(self) -> tuple[Array, ...]:
        """The arrays that it holds."""

    @abstractmethod
    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """The same value over `function(array)` for each of its arrays."""

    def written_arrays(self) -> tuple[Array, ...]:
        """Those that an op which writes to it may change."""
        return self.arrays()

    def summary(self) -> tuple[str, str]:
        """Its type and shape, and its layout, for a profile: `("int4[30522, 384]", "fused")`."""
        shapes = " + ".join(f"{array.dtype}{list(array.shape)}" for array in self.arrays())
        return shapes, type(self).__name__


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
