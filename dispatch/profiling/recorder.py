"""The path that calls take while a profile is open."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from operator import is_
from threading import get_ident
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy import ndarray

from ..runtime import routes
from ..runtime.arrays import ArrayHolder, arrays_in, as_array, is_foreign_array
from ..runtime.backends import discovery_lock
from ..runtime.device_api import Device
from ..runtime.errors import InvalidInput
from ..runtime.outputs import checked_output, kernel_can_fill
from ..runtime.routes import Binding, Call, Route, intercept, plain_run
from ..runtime.shortcuts import Shortcut
from ..runtime.spec import Arguments, Operands, Work
from ..tuning.sketches import Sketch, sketch_call
from .forms import Form, form_of, takers

MAX_TALLIES = 10_000
MAX_EVENTS = 100_000
MAX_PENDING_MARKS = 256


class Tally:
    """The calls of one thread with one form of arguments. Being one thread's, it needs no lock.

    An argument is known by its position, or by its name if it was passed by name.
    """

    # Defaults, which a new tally has no time to assign.
    count = nanoseconds = setup_nanoseconds = 0
    places: tuple[int | str, ...] | None = None
    key: tuple[Any, ...] = ()
    converted: tuple[int | str, ...] = ()
    uploaded: tuple[int | str, ...] = ()
    copies_out = False
    work: Work | None = None
    sample: Sketch | None = None

    def __init__(self, route: Route, binding: Binding, thread: int) -> None:
        self.route, self.binding, self.thread = route, binding, thread

    @property
    def forms(self) -> dict[int | str, Form] | None:
        """None for the calls of any shape that come after the log is full."""
        return None if self.places is None else dict(zip(self.places, self.key[2:], strict=False))


class Log:
    """What one profile has recorded. It holds no array."""

    def __init__(self) -> None:
        self.tallies: dict[Hashable, Tally] = {}
        self.events: deque[tuple[Tally, int, int]] = deque(maxlen=MAX_EVENTS)
        self.thread_names: dict[int, str] = {}
        self.end: int | None = None
        self._sampled: set[Binding] = set()
        self._pending: deque[tuple[Tally, int, Device, Any, Any]] = deque()
        self._pending_lock = threading.Lock()
        self.start = perf_counter_ns()

    def new_tally(self, key: tuple[Any, ...], route: Route, binding: Binding, call: Call) -> Tally:
        thread = key[0]
        args, kwargs, out, operands = call
        tally = Tally(route, binding, thread)
        if thread not in self.thread_names:
            self.thread_names[thread] = threading.current_thread().name
        if len(self.tallies) >= MAX_TALLIES:
            kernel = (thread, binding.spec.name, binding.offer.backend, binding.kernel.name)
            return self.tallies.setdefault(kernel, tally)
        tally.key = key
        tally.places = places = (*range(len(args)), *kwargs)
        self.tallies[key] = tally
        try:
            if binding.spec.work:
                tally.work = binding.spec.work(binding.signature, *operands)
            if kwargs or binding.device or not all(map(is_, args, operands)):
                given = dict(zip(places, (*args, *kwargs.values()), strict=True))
                tally.converted = _converted(given, operands)
                if binding.device and not binding.moves_data:
                    tally.uploaded = tuple(p for p in given if _is_host_data(given[p]))
            if out is not None:
                tally.copies_out = not kernel_can_fill(binding.kernel, out)
            if binding not in self._sampled:
                self._sampled.add(binding)
                tally.sample = sketch_call(route.prepare, Arguments(*args, **kwargs))
        except Exception:  # The call has succeeded, and its result must not be lost to this.
            logging.getLogger("dispatch").debug(
                "a call of %s cannot be described", binding.spec.name, exc_info=True
            )
        return tally

    def add_marks(self, tally: Tally, start: int, device: Device, *marks: Any) -> None:
        self._pending.append((tally, start, device, marks[0], marks[1]))
        if len(self._pending) > MAX_PENDING_MARKS:
            self.read_marks(keep=MAX_PENDING_MARKS // 2)

    def read_marks(self, keep: int = 0) -> None:
        """Reading a mark waits for it, so the newest are left while calls go on."""
        with self._pending_lock:
            while len(self._pending) > keep:
                tally, start, device, first, last = self._pending.popleft()
                elapsed = round(device.elapsed_us(first, last) * 1000)
                tally.nanoseconds += elapsed
                self.events.append((tally, start, elapsed))


_logs: tuple[Log, ...] = ()
_threads_in_a_call: set[int] = set()


@contextlib.contextmanager
def recording() -> Iterator[Log]:
    global _logs
    log = Log()
    with discovery_lock:
        _logs += (log,)
        intercept(_recorded_run, _recorded_shortcut)
    try:
        yield log
    finally:
        with discovery_lock:
            _logs = tuple(other for other in _logs if other is not log)
            if not _logs:
                intercept()
        log.read_marks()
        log.end = perf_counter_ns()


def _recorded_run(route: Route, args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
    """`Route.run` between two readings of a clock. All written out, for the same reason."""
    thread = get_ident()
    if thread in _threads_in_a_call:  # A step of another call, whose time includes it.
        return plain_run(route, args, kwargs, out)
    setup = 0
    try:
        _threads_in_a_call.add(thread)
        start = perf_counter_ns()
        key, operands = route.prepare(*args, **kwargs) if kwargs else route.prepare(*args)
        binding = route.bindings.get(key)
        if binding is None:
            setup = perf_counter_ns()
            binding = route.binding(key)
            setup = perf_counter_ns() - setup
            start += setup
        if out is not None:
            inputs = (*args, *kwargs.values())
            out = checked_output(out, route.spec, binding.signature, operands, inputs)
        binding.long_calls += 1
        if binding.long_calls >= routes.CALLS_BEFORE_SHORTCUT:
            route.consider_shortcut(key, binding, (args, kwargs, out, operands))
        device = None if binding.moves_data else binding.device
        first = device.mark() if device else None
        try:
            result = binding.runner(*operands) if out is None else binding.run(operands, out)
            is_invalid = False
        except InvalidInput:
            is_invalid = True
        if is_invalid:
            result = binding.recover(operands)
        marks = (device, first, device.mark()) if device else None
        elapsed = perf_counter_ns() - start
    finally:
        _threads_in_a_call.discard(thread)

    key = _tally_key([thread, binding], args, kwargs, out)
    for log in _logs:
        tally = log.tallies.get(key)
        if tally is None:
            tally = log.new_tally(key, route, binding, (args, kwargs, out, operands))
        tally.count += 1
        if setup:
            tally.setup_nanoseconds += setup
        if marks is None:
            tally.nanoseconds += elapsed
            log.events.append((tally, start, elapsed))
        else:
            log.add_marks(tally, start, *marks)
    return result


def _tally_key(
    parts: list[Any], args: Operands, kwargs: dict[str, Any], out: Any
) -> tuple[Any, ...]:
    """`parts`, which are the thread and what ran, and then the arguments' forms."""
    for value in (*args, *kwargs.values()) if kwargs else args:
        if type(value) is ndarray:
            parts.append((value.dtype, value.shape, value.strides))
        elif type(value) is str:
            parts.append((value,))
        else:
            parts.append(takers.get(type(value), form_of)(value))
    if kwargs:
        parts += kwargs
    if out is not None:
        parts.append(form_of(out))
    return tuple(parts)


def _recorded_shortcut(route: Route, shortcut: Shortcut) -> Shortcut:
    """So that a repeated call is timed on the path that it takes without the profiler."""

    def run(args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
        start = perf_counter_ns()
        result = shortcut(args, kwargs, out)
        elapsed = perf_counter_ns() - start
        if result is None or (thread := get_ident()) in _threads_in_a_call:
            return result
        key = _tally_key([thread, shortcut], args, kwargs, out)
        for log in _logs:
            tally = log.tallies.get(key)
            if tally is None:
                signature_key, operands = route.prepare(*args, **kwargs)
                call = (args, kwargs, out, operands)
                tally = log.new_tally(key, route, route.binding(signature_key), call)
            tally.count += 1
            tally.nanoseconds += elapsed
            log.events.append((tally, start, elapsed))
        return result

    return run


def _converted(given: dict[Any, Any], operands: Operands) -> tuple[int | str, ...]:
    """The arguments of which the kernel gets a copy."""
    operands = tuple(tuple(x) if isinstance(x, tuple) else x for x in operands)  # Named ones too.
    passed_on = set(map(id, operands))
    return tuple(
        place
        for place, value in given.items()
        if id(value) not in passed_on
        and _is_host_data(value)
        and _was_copied(value, given, operands)
    )


def _was_copied(value: Any, given: dict[Any, Any], operands: Operands) -> bool:
    if isinstance(value, list | tuple | range):
        return not value or not isinstance(value[0], ArrayHolder)
    array, arguments = as_array(value, "an argument"), set(map(id, given.values()))
    used = [other for other in arrays_in(operands) if isinstance(other, np.ndarray)]
    if not array.size or any(np.may_share_memory(array, other) for other in used):
        return False
    # Without a counterpart, only its shape was used. Lengths become offsets, with one more entry.
    return any(other.size - array.size in (0, 1) for other in used if id(other) not in arguments)


def _is_host_data(value: Any) -> bool:
    if isinstance(value, np.ndarray | list | tuple | range):
        return True
    return is_foreign_array(value) and isinstance(as_array(value, "an argument"), np.ndarray)
