"""Timing calls while a profile is open."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from numpy import ndarray

from ..runtime.backends import discovery_lock
from ..runtime.guards import GuardFunction
from ..runtime.routes import Route, set_observer
from ..runtime.spec import Operands
from ..tables.group import TableGroup
from .bags import with_bags_as_read
from .forms import form_of, takers
from .log import Log


class _Recorder:
    """The call path's observer, for all the open profiles."""

    def __init__(self) -> None:
        self.logs: tuple[Log, ...] = ()
        self._threads_in_a_call: set[int] = set()

    def run(self, route: Route, args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
        thread = get_ident()
        if thread in self._threads_in_a_call:  # A step of another call, whose time includes it.
            binding, operands, out = route.admit(args, kwargs, out)
            return binding.run(operands, out)
        try:
            self._threads_in_a_call.add(thread)
            start = perf_counter_ns()
            binding, operands, out = route.admit(args, kwargs, out)
            device = None if binding.moves_data else binding.device
            first = device.mark() if device else None
            result = binding.run(operands, out)
            marks = (device, first, device.mark()) if device else None
            end = perf_counter_ns()
        finally:
            self._threads_in_a_call.discard(thread)

        chosen_from, chosen_until = binding.chosen_between
        setup = chosen_until - chosen_from if chosen_from >= start else 0
        start += setup
        args, kwargs = with_bags_as_read(route.spec, args, kwargs, operands)
        key = _tally_key([thread, binding], args, kwargs, out)
        for log in self.logs:
            tally = log.tallies.get(key)
            if tally is None:
                tally = log.new_tally(key, route, binding, (args, kwargs, out, operands))
            tally.count += 1
            tally.setup_nanoseconds += setup
            if marks is None:
                tally.nanoseconds += end - start
                log.events.append((tally, start, end - start))
            else:
                log.add_marks(tally, start, *marks)
        return result

    def watching(self, route: Route, guard: GuardFunction) -> GuardFunction:
        """So that a repeated call is timed on the path that it takes without the profiler."""

        def run(args: Operands, kwargs: dict[str, Any], out: Any) -> Any:
            start = perf_counter_ns()
            result = guard(args, kwargs, out)
            elapsed = perf_counter_ns() - start
            if result is NotImplemented or (thread := get_ident()) in self._threads_in_a_call:
                return result
            key = _tally_key([thread, guard], args, kwargs, out)
            for log in self.logs:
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


_recorder = _Recorder()


@contextlib.contextmanager
def recording() -> Iterator[Log]:
    log = Log()
    with discovery_lock:
        _recorder.logs += (log,)
        set_observer(_recorder)
    try:
        yield log
    finally:
        with discovery_lock:
            _recorder.logs = tuple(other for other in _recorder.logs if other is not log)
            if not _recorder.logs:
                set_observer(None)
        log.read_marks()
        log.end = perf_counter_ns()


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
            # A group's form leaves out its features, and one guard serves any of them.
            if TableGroup in type(value).__mro__:  # `isinstance` is slow on an abstract class.
                parts[1] = (parts[1], value.format)
    if kwargs:
        parts += kwargs
    if out is not None:
        parts.append(form_of(out))
    return tuple(parts)
