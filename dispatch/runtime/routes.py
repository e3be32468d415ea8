"""From a call's arguments to its bound kernel, and running that."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any, Protocol

from ..arrays.device_api import Device
from ..arrays.holders import HOST
from ..arrays.tensors import mark_written, untraced
from ..arrays.transfers import staged
from . import registry
from .backends import discovery_lock
from .errors import InvalidInput, cause_of
from .faults import after_recorded
from .fronts import FRONTS, NeedsFront
from .guards import Guard, GuardFunction, GuardSupport, PreparedCall, either, no_guard
from .interrupts import uninterrupted
from .kernel import Kernel, Launch, Runner
from .operands import Role
from .outputs import checked_output, copy_into, kernel_can_fill
from .selection import Offer, resolve
from .settings import Settings
from .signature import Signature
from .spec import Operands, OpSpec, Prepared
from .store import TuningWarning

MAX_CACHED_KEYS = 1024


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
    is_deferred: bool = False
    guard: GuardSupport | None = None
    chosen_between: tuple[int, int] = (0, 0)  # By `perf_counter_ns`.

    def run(self, operands: Operands, out: Any = None) -> Any:
        """Run with an `out` that is already checked, and turn a kernel's refusal into an error."""
        try:
            if out is None:
                return self.runner(*operands)
            if self.moves_data or not kernel_can_fill(self.kernel, out):
                copy_into(out, self.runner(*operands))
            else:
                self.runner(*operands, out=out)
            return out
        except InvalidInput:
            diagnose = self.spec.diagnose
        retry = diagnose(self.signature, *operands) if diagnose else None
        if retry is None:
            raise ValueError(
                f"{self.kernel.name} rejected input that is valid now;"
                " did another thread change it during the call?"
            )
        return self.run(retry, out)


def bind(
    spec: OpSpec, signature: Signature, offer: Offer, launch: Launch, checks: str | None = None
) -> Binding:
    # A host result has to be waited for anyway, and a warning counts every bad index.
    must_wait = signature.device == HOST or signature.facts.get("bounds") == "warn"
    deferred = offer.kernel.bind_deferred if checks == "deferred" and not must_wait else None
    runner = (deferred or offer.kernel.bind)(signature, launch)
    if spec.writes:
        runner = uninterrupted(runner)
    backend = registry.installed().get(offer.backend)
    device = backend.device if backend else None
    moves_data = device is not None and signature.device == HOST
    if device is not None:
        runner = after_recorded(staged(runner, device, moves_data), device)
    # An op that names no operands may read tables too.
    if not spec.writes and (spec.positions(Role.TABLE) or not spec.operands):
        runner = offer.kernel.with_whole_rows(runner)
    return Binding(
        spec, signature, offer.kernel, launch, runner, offer, device, moves_data, bool(deferred)
    )


def _chosen(spec: OpSpec, signature: Signature, settings: Settings) -> Binding:
    offer, launch, choice = resolve(spec, signature, settings)
    try:
        binding = bind(spec, signature, offer, launch, settings.checks)
        binding.guard = _guard_for(binding, settings)
        return binding
    except Exception as error:
        if not choice.tuned:
            raise
        message = f"the stored tuning of {signature} is not used: {cause_of(error)}"
    warnings.warn(message, TuningWarning, stacklevel=2)
    return _chosen(spec, signature, settings._replace(tuning="off"))


def _guard_for(binding: Binding, settings: Settings) -> GuardSupport | None:
    if binding.spec.guard is None or binding.moves_data:
        return None
    if binding.offer.backend != registry.REFERENCE or settings.named_backend(binding.spec.name):
        return binding.kernel.guard
    # The reference has won on merit, as the BLAS may, so it borrows a CPU plugin's.
    for backend in registry.enabled(settings.disable):
        for kernel in () if backend.is_accelerator else backend.kernels:
            if kernel.guard:
                return GuardSupport(kernel.guard.make)
    return None


class Route:
    """One op under one policy or plan: the cache from a call's key to its kernel.

    A plan's `prepare` fills in its options, which are `defaults`.
    """

    __slots__ = (
        "__weakref__",
        "_defaults",
        "_guards",
        "bindings",
        "guard",
        "prepare",
        "settings",
        "spec",
    )

    def __init__(
        self,
        spec: OpSpec,
        settings: Callable[[], Settings],
        prepare: Callable[..., Prepared],
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.prepare = prepare
        self.guard: GuardFunction = no_guard
        self.bindings: dict[Hashable, Binding] = {}
        self._defaults = defaults or {}
        self._guards: dict[str, Guard] = {}  # By device.
        with discovery_lock:
            _routes.add(self)

    def call(self, args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
        """The guard, and then the long path. The hottest callers write it out to save a frame."""
        result = self.guard(args, kwargs, out)
        return self.run(args, kwargs, out) if result is NotImplemented else result

    @untraced
    def run(self, args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
        """A call that the guard has declined."""
        try:
            if _observer is not None:
                return _observer.run(self, args, kwargs, out)
            binding, operands, out = self.admit(args, kwargs, out)
            return binding.run(operands, out)
        except NeedsFront:
            if self.spec.name not in FRONTS:
                raise
        named = {**self._defaults, **self.spec.by_name(args, kwargs)}
        return FRONTS[self.spec.name](named, lambda restated: self.call((), restated, out))

    def admit(
        self, args: Operands, kwargs: dict[str, Any], out: Any
    ) -> tuple[Binding, Operands, Any]:
        """All that comes before the kernel: the checks, and choosing it."""
        key, operands = self.prepare(*args, **kwargs) if kwargs else self.prepare(*args)
        binding = self.bindings.get(key) or self.binding(key)
        given_out = out
        if out is not None:
            inputs = (*args, *kwargs.values())
            out = checked_output(out, self.spec, binding.signature, operands, inputs)
            mark_written(out)
        for name in self.spec.writes:
            mark_written(self.spec.by_name(args, kwargs).get(name))
        guard = self._guards.get(binding.signature.device)
        is_new = binding.guard and (not guard or guard.has_more_to_learn(args, kwargs, given_out))
        if is_new and (out is None or kernel_can_fill(binding.kernel, out)):
            given = (args, kwargs, given_out, self._defaults)
            bound = (binding.signature.device, binding.runner, operands)
            self._teach_guard(key, binding, PreparedCall(self.spec, *given, *bound))
        return binding, operands, out

    def binding(self, key: Hashable) -> Binding:
        binding = self.bindings.get(key)
        if binding is None:
            if len(self.bindings) >= MAX_CACHED_KEYS:
                self.forget()
            bindings, start = self.bindings, perf_counter_ns()
            binding = bindings[key] = _chosen(self.spec, self.spec.describe(key), self.settings())
            binding.chosen_between = start, perf_counter_ns()
        return binding

    def forget(self) -> None:
        with discovery_lock:
            # A new dict, so that a look-up still resolving in another thread fills the old one.
            self.bindings = {}
            self._guards, self.guard = {}, no_guard

    def _teach_guard(self, key: Hashable, binding: Binding, call: PreparedCall) -> None:
        with discovery_lock:
            if not binding.guard or self.bindings.get(key) is not binding:
                return
            guard = self._guards.get(call.device)
            if guard is None or guard.is_outdated:
                guard = self._guards[call.device] = Guard(binding.guard)
                self.offer_guards()
            guard.learn(call, binding.guard.conversions)

    def offer_guards(self) -> None:
        offered = [guard.run for guard in self._guards.values()]
        if _observer:
            # It times a device's calls by its marks, which only the long path makes.
            on_host = self._guards.get(HOST)
            offered = [_observer.watching(self, on_host.run)] if on_host else []
        self.guard = functools.reduce(either, offered) if offered else no_guard


class Observer(Protocol):
    """Sees every thread's calls, as the profiler does."""

    def run(self, route: Route, args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
        """Make a call, by `route.admit` and then its binding's `run`."""

    def watching(self, route: Route, guard: GuardFunction) -> GuardFunction:
        """A stand-in for a guard. Unlike a flag, it costs unobserved calls nothing."""


_routes: weakref.WeakSet[Route] = weakref.WeakSet()
_observer: Observer | None = None


def set_observer(observer: Observer | None) -> None:
    global _observer
    with discovery_lock:
        _observer = observer
        for route in list(_routes):
            route.offer_guards()


def forget_choices() -> None:
    """Make every policy and plan choose its kernels again."""
    with discovery_lock:
        for route in list(_routes):
            route.forget()
