"""Knowing whether a `GradScaler` has scaled a gradient, so that a rule never applies one that is.

PyTorch has no hook for that, so `scale` and `unscale_` are wrapped. Both give what they gave.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor
from torch.amp import GradScaler

from ..arrays.tensors import untraced
from .private import after_backward, scalers_round


class _ScaledPass:
    """Lives as long as a backward pass that has gone through a scaled loss."""


_passes: weakref.WeakSet[_ScaledPass] = weakref.WeakSet()
# Those that have scaled a tensor outside a graph, such as a gradient, and in which round.
_scalers: weakref.WeakKeyDictionary[GradScaler, object] = weakref.WeakKeyDictionary()
_wrappers: weakref.WeakSet[Any] = weakref.WeakSet()


def is_scaling() -> bool:
    """Whether a gradient that arrives now may be scaled."""
    if _passes:
        return True
    return bool(_scalers) and any(scalers_round(s) is noted for s, noted in _scalers.items())


def watch_scalers(unscaling: Callable[[Any], AbstractContextManager[None]]) -> None:
    """From now on, with all subclasses. `unscaling(optimizer)` is around each `unscale_`."""

    def watch(kind: type[GradScaler]) -> None:
        scale, unscale = kind.scale, kind.unscale_

        @functools.wraps(scale)
        def watched_scale(self: GradScaler, *args: Any, **kwargs: Any) -> Any:
            scaled = scale(self, *args, **kwargs)
            return _noted(scaled, self) if self.is_enabled() else scaled

        @functools.wraps(unscale)
        def watched_unscale(self: GradScaler, optimizer: Any) -> Any:
            if not self.is_enabled():
                return unscale(self, optimizer)
            with unscaling(optimizer):
                return unscale(self, optimizer)

        for name, wrapper in (("scale", watched_scale), ("unscale_", watched_unscale)):
            if getattr(kind, name) not in _wrappers:
                _wrappers.add(wrapper)
                setattr(kind, name, wrapper)
        for subclass in kind.__subclasses__():
            watch(subclass)

    watch(GradScaler)
    GradScaler.__init_subclass__ = classmethod(watch)


@untraced
def _noted(scaled: Any, scaler: GradScaler) -> Any:
    if not isinstance(scaled, Tensor):
        items = (_noted(item, scaler) for item in scaled)
        return type(scaled)(items) if isinstance(scaled, list | tuple) else items
    if scaled.requires_grad:
        scaled.register_hook(_note_pass)
    else:
        _scalers[scaler] = scalers_round(scaler)
    return scaled


def _note_pass(grad: Tensor) -> None:
    _passes.add(noted := _ScaledPass())
    after_backward(lambda: noted)  # The pass keeps it alive.
