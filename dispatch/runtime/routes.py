"""From a call's arguments to its bound kernel, and running that."""

from __future__ import annotations

import operator
import warnings
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from . import registry
from .backends import discovery_lock
from .device_api import Device
from .errors import InvalidInput, cause_of
from .kernel import Kernel, Launch, Runner
from .outputs import checked_output, copy_into, kernel_can_fill
from .selection import Offer, resolve
from .settings import Settings
from .signature import HOST, Signature
from .spec import Operands, OpSpec, Prepared
from .store import TuningWarning
from .transfers import staged

MAX_CACHED_KEYS = 1024
# Making a shortcut costs as much as several calls, so it waits for a signature that stays.
CALLS_BEFORE_SHORTCUT = 16


@dataclass(slots=True, eq=False)
class Binding:
    """A kernel bound to one signature."""

    spec: OpSpec
    signature: Signature
    kernel: Kernel
    launch: Launch
    runner: Runner
    offer: Offer
    device: Device | None = None
    moves_data: bool = False

    def run(self, operands: Operands, out: Any = None) -> Any:
        """Run with an `out` that is already checked, and turn a kernel's refusal into an error."""
        try:
            return self._attempt(operands, out)
        except InvalidInput:
            pass
        return self.recover(operands, out)

    def recover(self, operands: Operands, out: Any = None) -> Any:
        """What follows a kernel's InvalidInput: the op's own error, or a second attempt."""
        diagnose = self.spec.diagnose
        retry = diagnose(self.signature, *operands) if diagnose else None
        if retry is None:
            raise ValueError(
                f"{self.kernel.name} rejected input that is valid now;"
                " did another thread change it during the call?"
            )
        return self.run(retry, out)

    def _attempt(self, operands: Operands, out: Any) -> Any:
        if out is None:
            return self.runner(*operands)
        if self.moves_data or not kernel_can_fill(self.kernel, out):
            copy_into(out, self.runner(*operands))
        else:
            self.runner(*operands, out=out)
        return out


def bind(spec: OpSpec, signature: Signature, offer: Offer, launch: Launch) -> Binding:
    runner = offer.kernel.bind(signature, launch)
    backend = registry.installed().get(offer.backend)
    if backend is None or backend.device is None:
        return Binding(spec, signature, offer.kernel, launch, runner, offer)
    on_host = signature.device == HOST
    runner = staged(runner, backend.device, on_host)
    return Binding(spec, signature, offer.kernel, launch, runner, offer, backend.device, on_host)


def _chosen(spec: OpSpec, signature: Signature, settings: Settings) -> Binding:
    offer, launch, choice = resolve(spec, signature, settings)
    try:
        return bind(spec, signature, offer, launch)
    except Exception as error:
        if not choice.tuned:
            raise
        message = f"the stored tuning of {signature} is not used: {cause_of(error)}"
    warnings.warn(message, TuningWarning, stacklevel=2)
    return _chosen(spec, signature, settings._replace(tuning="off"))


class Route:
    """One op under one policy or plan: the cache from a call's key to its kernel."""

    __slots__ = (
        "__weakref__",
        "_last",
        "_repeats",
        "bindings",
        "prepare",
        "settings",
        "shortcut",
        "spec",
    )

    def __init__(
        self, spec: OpSpec, settings: Callable[[], Settings], prepare: Callable[..., Prepared]
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.prepare = prepare
        self.shortcut: Runner | None = None
        self.bindings: dict[Hashable, Binding] = {}
        self._last: Binding | None = None
        self._repeats = 0
        with discovery_lock:
            _routes.add(self)

    def run(self, args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
        key, operands = self.prepare(*args, **kwargs) if kwargs else self.prepare(*args)
        binding = self.bindings.get(key) or self.binding(key)
        if out is not None:
            inputs = (*args, *kwargs.values())
            return binding.run(
                operands, checked_output(out, self.spec, binding.signature, operands, inputs)
            )
        if not kwargs and binding.kernel.shortcut:
            self.consider_shortcut(binding, args, operands)
        try:
            return binding.runner(*operands)
        except InvalidInput:
            pass
        return binding.recover(operands)

    def binding(self, key: Hashable) -> Binding:
        binding = self.bindings.get(key)
        if binding is None:
            if len(self.bindings) >= MAX_CACHED_KEYS:
                self.forget()
            bindings = self.bindings
            binding = bindings[key] = _chosen(self.spec, self.spec.describe(key), self.settings())
        return binding

    def forget(self) -> None:
        # A new dict, so that a look-up still resolving in another thread fills the old one.
        self.bindings = {}
        self.shortcut = None

    def consider_shortcut(self, binding: Binding, args: Operands, operands: Operands) -> None:
        if binding is not self._last:
            self._last, self._repeats = binding, 0
        self._repeats += 1
        if self._repeats % CALLS_BEFORE_SHORTCUT:
            return
        is_reference = binding.kernel.shortcut is self.spec.reference_shortcut
        if is_reference or all(map(operator.is_, args, operands)):
            assert binding.kernel.shortcut is not None
            shortcut = binding.kernel.shortcut(binding.signature, binding.launch, *operands)
            wrap = _wrap_shortcut
            if wrap is not None and shortcut is not None:
                shortcut = wrap(self, binding, shortcut)
            self.shortcut = shortcut
            if wrap is not _wrap_shortcut:  # Another thread has just called `intercept`.
                self.shortcut = None


ShortcutWrapper = Callable[[Route, Binding, Runner], Runner]

_routes: weakref.WeakSet[Route] = weakref.WeakSet()
_wrap_shortcut: ShortcutWrapper | None = None
plain_run = Route.run


def intercept(run: Callable[..., Any] = plain_run, wrap: ShortcutWrapper | None = None) -> None:
    """Replace `Route.run` and wrap the shortcuts, for every thread. No arguments undo that.

    Unlike a flag, this costs other calls nothing.
    """
    global _wrap_shortcut
    with discovery_lock:
        Route.run = run  # type: ignore[method-assign]
        _wrap_shortcut = wrap
        for route in list(_routes):
            route.shortcut = None


def forget_choices() -> None:
    """Make every policy and plan choose its kernels again."""
    with discovery_lock:
        for route in list(_routes):
            route.forget()
