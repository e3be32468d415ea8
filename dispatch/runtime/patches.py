"""Writing rows while other threads read them. Readers take no lock unless a write met them.

A reader notes `COUNTS[ENDED]`, runs, and compares that with `COUNTS[BEGUN]`. If they are equal, no
write was under way at any time. Otherwise `rerun_if_torn` looks whether one touched the call's
arrays, and if so runs it again in a turn of its own. Turns go in order of arrival, so none starves.
A read that is too long to repeat takes turns from the start, and gives way to each writer.
"""

from __future__ import annotations

import array
import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..arrays.holders import Array, arrays_in, device_of
from ..arrays.overlap import span_of

BEGUN, ENDED = 0, 1
COUNTS = array.array("q", [0, 0])
# The same memory, for a native `Kernel.with_whole_rows`.
PATCH_COUNTS = np.frombuffer(memoryview(COUNTS).toreadonly(), np.int64)
MOST_REMEMBERED = 1024

Span = tuple[str, int, int]
Function = TypeVar("Function", bound=Callable[..., Any])


class _Turn(NamedTuple):
    thread: int
    writes: bool
    spans: tuple[Span, ...]
    wanted: Array = None  # Its one entry is set when another turn waits for this one.

    def excludes(self, other: _Turn) -> bool:
        return (self.writes or other.writes) and _meet(self.spans, other.spans)


_changed = threading.Condition()
_turns: list[_Turn] = []
# Recent writes, each with `COUNTS[ENDED]` after it. None stands for all older ones.
_written: dict[tuple[Span, ...] | None, float] = {None: 0}


def with_whole_rows(runner: Callable[..., Any]) -> Callable[..., Any]:
    """`runner`, which must write nothing but its result, made to see each row whole."""

    def run(*operands: Any, **out: Any) -> Any:
        seen = COUNTS[ENDED]
        result = runner(*operands, **out)
        return (
            result
            if COUNTS[BEGUN] == seen
            else rerun_if_torn(seen, result, runner, *operands, **out)
        )

    return run


def rerun_if_torn(
    seen: int, result: Any, runner: Callable[..., Any], *operands: Any, **out: Any
) -> Any:
    """A call's result, or that of a second run if its arrays were written since `seen`."""
    if getattr(getattr(runner, "func", runner), "takes_turns", False):
        return result
    spans = _spans(arrays_in(operands))
    with _changed:
        is_torn = any(
            ended > seen and (s is None or _meet(s, spans)) for s, ended in _written.items()
        )
    if not is_torn:
        return result
    with _turn(spans, writes=False):
        return runner(*operands, **out)


def reading(arrays: Iterable[Array]) -> contextlib.AbstractContextManager[None]:
    """Keep writers away from these arrays, for work that cannot be done twice."""
    return _turn(_spans(arrays), writes=False)


def takes_turns(function: Function) -> Function:
    """Mark a kernel or a reference that reads tables only in turns, so that it never runs twice."""
    vars(function)["takes_turns"] = True
    return function


@contextlib.contextmanager
def reading_in_turns(operands: Any) -> Iterator[tuple[Array, Callable[[], None]]]:
    """Like `reading`. It gives an int64 that is set while a writer waits, and a way to let it in.

    Rows may change during a call of that function, and at no other time.
    """
    spans, wanted = _spans(arrays_in(operands)), np.zeros(1, np.int64)
    with contextlib.ExitStack() as held:

        def give_way() -> None:
            if wanted[0]:
                held.close()
                wanted[0] = 0
                held.enter_context(_turn(spans, writes=False, wanted=wanted))

        held.enter_context(_turn(spans, writes=False, wanted=wanted))
        yield wanted, give_way


@contextlib.contextmanager
def writing(arrays: Iterable[Array]) -> Iterator[None]:
    spans = _spans(arrays)
    with _turn(spans, writes=True):
        _note(spans, BEGUN)
        try:
            yield
        finally:
            _note(spans, ENDED)


def _note(spans: tuple[Span, ...], count: int) -> None:
    with _changed:
        COUNTS[count] += 1
        _written[spans] = COUNTS[ENDED] if count == ENDED else math.inf
        if len(_written) > MOST_REMEMBERED:
            oldest = min(filter(None, _written), key=_written.__getitem__)
            _written[None] = _written.pop(oldest)


@contextlib.contextmanager
def _turn(spans: tuple[Span, ...], writes: bool, wanted: Array = None) -> Iterator[None]:
    turn = _Turn(threading.get_ident(), writes, spans, wanted)

    def is_due() -> bool:
        return not any(map(turn.excludes, _turns[: _turns.index(turn)]))

    # A kernel may call another op during its turn.
    if any(other.thread == turn.thread for other in tuple(_turns)):
        yield
        return
    try:
        with _changed:
            for other in _turns:
                if other.wanted is not None and turn.excludes(other):
                    other.wanted[0] = 1
            _turns.append(turn)
            _changed.wait_for(is_due)
        yield
    finally:
        with _changed:
            _turns[:] = (other for other in _turns if other is not turn)
            _changed.notify_all()


def _spans(arrays: Iterable[Array]) -> tuple[Span, ...]:
    return tuple((device_of(array), *span_of(array)) for array in arrays)


def _meet(some: tuple[Span, ...], others: tuple[Span, ...]) -> bool:
    return any(a[0] == b[0] and a[1] < b[2] and b[1] < a[2] for a in some for b in others)


def _forget_other_threads() -> None:
    global _changed
    _changed = threading.Condition()
    _turns.clear()
    _written.clear()
    _written[None] = COUNTS[ENDED] = COUNTS[BEGUN]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
