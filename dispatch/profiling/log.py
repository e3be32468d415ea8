"""What a profile keeps of its calls."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Hashable
from operator import is_
from time import perf_counter_ns
from typing import Any

import numpy as np

from ..arrays.convert import was_unsigned
from ..arrays.device_api import Device
from ..arrays.holders import ArrayHolder, arrays_in
from ..arrays.jagged import Jagged
from ..arrays.reading import as_array, is_foreign_array
from ..runtime.options import is_option
from ..runtime.outputs import kernel_can_fill
from ..runtime.routes import Binding, Route
from ..runtime.spec import Arguments, Operands, Work
from ..workloads.call_schema import Schema, call_schema
from .forms import Form

# args, kwargs, out, operands
Call = tuple[Operands, dict[str, Any], Any, Operands]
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
    sample: Schema | None = None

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
                arguments, facts = Arguments(*args, **kwargs), binding.signature.facts
                tally.sample = call_schema(binding.spec, route.prepare, arguments, facts)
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
    if isinstance(value, Jagged):
        return value.values.base is None or was_unsigned(value.values)
    if isinstance(value, list | tuple | range):
        return not value or not isinstance(value[0], ArrayHolder)
    array, arguments = as_array(value, "an argument"), set(map(id, given.values()))
    used = [other for other in arrays_in(operands) if isinstance(other, np.ndarray)]
    if not array.size or any(np.may_share_memory(array, other) for other in used):
        return False
    # Without a counterpart, only its shape was used. Lengths become offsets, with one more entry.
    return any(other.size - array.size in (0, 1) for other in used if id(other) not in arguments)


def _is_host_data(value: Any) -> bool:
    if isinstance(value, Jagged):
        value = value.values
    if isinstance(value, np.ndarray | list | tuple | range):
        return not is_option(value)
    return is_foreign_array(value) and isinstance(as_array(value, "an argument"), np.ndarray)
