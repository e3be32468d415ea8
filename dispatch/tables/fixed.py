"""Values whose parts are fixed once they are made, and whose memory may be a tensor's."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple, NoReturn, Self

from ..arrays.holders import HOST, ArrayHolder, device_of
from ..arrays.overlap import share_bytes
from .mapping import Target, flush, targets_of


class Fixed:
    """Each declared attribute is assigned once, since kernels keep what they learn from it."""

    __slots__ = ()

    def __setattr__(self, name: str, value: object) -> None:
        # `table.data += 1` assigns the array that is already there.
        if hasattr(type(self), name) and getattr(self, name, value) is not value:
            self.__delattr__(name)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> NoReturn:
        kind = type(self).__name__
        raise AttributeError(f"a {kind}'s {name} cannot be changed; make a new {kind}")


class WatchedTensor(NamedTuple):
    """A tensor whose memory is viewed. PyTorch may move that memory, and free the old."""

    name: str
    tensor: Any
    place: tuple[Any, ...]


def tensors_to_watch(value: Any, name: str) -> list[WatchedTensor]:
    has_memory = hasattr(value, "data_ptr") and not hasattr(value, "__dispatch_values__")
    return [WatchedTensor(name, value, _place(value))] if has_memory else []


def _place(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride()


class Weights(Fixed, ArrayHolder):
    """What tables, groups and packed matrices share."""

    __slots__ = ("_own_file", "_watched")
    _watched: dict[str, list[WatchedTensor]]
    _own_file: Target  # Set if this is all of a file that dispatch saved, mapped for writing.

    @property
    def device(self) -> str:
        return device_of(self.arrays()[0])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays())

    def on_host(self, verb: str) -> Self:
        """Itself, or an error that says it cannot be "saved", say, on a device."""
        if self.device != HOST:
            kind = type(self).__name__
            raise ValueError(f"a {kind} on {self.device} cannot be {verb}; use dispatch.to_host")
        return self

    def as_whole_file(self) -> Self:
        """Note that this is all that its file holds."""
        if targets := targets_of(self.arrays()):
            self._own_file = targets[0]
        return self

    def flushed_as(self, path: str | os.PathLike[str]) -> bool:
        """Flush, if `path` is that file. Replacing it would cut this off from it."""
        file = getattr(self, "_own_file", None)
        is_own = file is not None and file.is_at(file.path) and file.is_at(os.path.expanduser(path))
        if is_own:
            flush(self.arrays())
        return is_own

    @property
    def watched(self) -> dict[str, list[WatchedTensor]]:
        return getattr(self, "_watched", {})

    def watching(self, **watched: list[WatchedTensor]) -> Self:
        """From now on, reading each named attribute is an error if one of its tensors moved."""
        if any(watched.values()):
            self._watched = watched
            object.__setattr__(self, "__class__", _watching_class(type(self), *watched))
        return self

    def watching_as(self, source: Self) -> Self:
        """Watch the tensors of the value that this was mapped from, unless it is a copy."""
        is_view = source.watched and any(map(share_bytes, self.arrays(), source.arrays()))
        return self.watching(**source.watched) if is_view else self


@functools.cache
def _watching_class(kind: Any, *parts: str) -> Any:
    """A subclass that checks, so that values in other memory pay nothing."""

    def checked(part: str, slot: Any) -> property:
        def read(self: Weights) -> Any:
            for name, tensor, place in self._watched[part]:
                if _place(tensor) != place:
                    raise ValueError(
                        f"the tensor given as {name} has moved or changed shape, as by"
                        f" share_memory() or `.data =`; make the {kind.__name__} again"
                    )
            return slot.__get__(self)

        return property(read, slot.__set__)

    # A guard compares only forms, so it may skip the check that its kernel then makes.
    raw = {f"_raw_{name}": getattr(kind, name) for name in kind.guard_parts}
    guarded = {name: checked(name, getattr(kind, name)) for name in parts}
    members = {"__slots__": (), "guard_parts": tuple(raw), **raw, **guarded}
    return type(kind)(kind.__name__, (kind,), members)
