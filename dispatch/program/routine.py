"""Running a list of steps."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..runtime.calls import call
from .inputs import Sizes
from .op_steps import Call
from .steps import DATA_DEPENDENT, KINDS, Step, Value, spelled

# The most values that one step may make, which as float32 are 8 GB.
MAX_VALUES = 2**31
# A call that stays this far below the limit vouches for all that are no larger.
HEADROOM = 16
# Runs a step: its position, its arguments, and the bound on the values that it makes.
Runner = Callable[[int, list[Any], int], Any]


class Routine:
    """Steps whose last result is the program's. They serve the calls that have the sizes `when`.

    The first `given` values come from the call. `sample` has sizes at which all the steps can run.
    """

    def __init__(self, steps: Sequence[Step], given: int, when: Sizes, sample: Sizes) -> None:
        self.steps, self.given, self.when, self.sample = tuple(steps), given, when, sample
        if not self.steps:
            raise ValueError("it has no steps")
        for position, (kind, args, _) in enumerate(self.steps):
            if kind not in KINDS:
                raise ValueError(f"step {position} is {kind!r:.40}, which this dispatch lacks")
            if not all(0 <= n < given + position for n in _numbers(args)):
                raise ValueError(f"step {position} uses a value that is not there yet")
        self._last_uses = {n: at for at, step in enumerate(self.steps) for n in _numbers(step.args)}
        self._slots: list[Any] = []
        self._code = list(self._in_slots())
        self._can_vouch = not any(step.kind in DATA_DEPENDENT for step in self.steps)
        self._vouched: tuple[Sequence[int], int] = (), -1

    @np.errstate(all="ignore")
    def run(self, values: list[Any], sizes: Sequence[int]) -> Any:
        """`sizes` are all that the steps' own sizes can grow with."""
        largest, most = self._vouched
        if math.prod(sizes) > most or not all(map(operator.le, sizes, largest)):
            return self._run_within_limit(values, sizes)
        values += self._slots
        remaining = iter(self._code)
        try:
            for function, arguments_in, slot in remaining:
                values[slot] = function(*arguments_in(values))
        except (IndexError, TypeError, ValueError) as error:
            self._note(error, len(self._code) - 1 - operator.length_hint(remaining))
            raise
        return values[slot]

    def walk(self, values: list[Any], runner: Runner) -> Any:
        """The slow way, in which each step's arguments are checked and its size is known first."""
        values = list(values)
        for position, (name, args, _) in enumerate(self.steps):
            kind = KINDS[name]
            given = [values[arg.number] if type(arg) is Value else arg for arg in args]
            try:
                if not re.fullmatch(kind.takes, spelled(given)):
                    raise TypeError(f"{name} cannot take such arguments")
                if (count := kind.count(*given)) > MAX_VALUES:
                    raise ValueError(
                        f"{name} would make {count:,} values, and the limit is {MAX_VALUES:,};"
                        " pass a smaller batch"
                    )
                values.append(result := runner(position, given, count))
                if type(result) is int and abs(result) >= 2**63:
                    raise ValueError("a size has more than 64 bits")
            except Exception as error:
                self._note(error, position)
                raise
            for number in _numbers(args):
                if self._last_uses[number] == position:
                    values[number] = None
        return values[-1]

    def function(self, position: int, caller: Call = call) -> Callable[..., Any]:
        kind = KINDS[self.steps[position].kind]
        return functools.partial(kind.run, caller) if kind.is_op else kind.run

    def _run_within_limit(self, values: list[Any], sizes: Sequence[int]) -> Any:
        counts = []

        def run(position: int, args: list[Any], count: int) -> Any:
            counts.append(count)
            return self._code[position][0](*args)

        result = self.walk(values, run)
        if self._can_vouch and max(counts) * HEADROOM <= MAX_VALUES:
            largest, most = self._vouched
            self._vouched = list(map(max, sizes, largest or sizes)), max(most, math.prod(sizes))
        return result

    def _in_slots(self) -> Iterator[tuple[Callable[..., Any], Callable[[Any], Any], int]]:
        """A result takes the slot of a value that has had its last use, and so frees it."""
        slot_of, free = list(range(self.given)), []

        def new_slot(constant: Any = None) -> int:
            self._slots.append(constant)
            return self.given + len(self._slots) - 1

        for position, (_, args, _) in enumerate(self.steps):
            slots = [slot_of[arg.number] if type(arg) is Value else new_slot(arg) for arg in args]
            free += [slot_of[n] for n in set(_numbers(args)) if self._last_uses[n] == position]
            slot_of.append(free.pop() if free else new_slot())
            # For fewer than two items, only a slice gives a sequence.
            few = slice(slots[0], slots[0] + 1) if slots else slice(0)
            getter = operator.itemgetter(*slots) if len(slots) > 1 else operator.itemgetter(few)
            yield self.function(position), getter, slot_of[-1]

    def _note(self, error: Exception, position: int) -> None:
        kind, _, module = self.steps[position]
        error.add_note(f"in step {position} ({kind}){f', from the module {module}' * bool(module)}")


def _numbers(args: Sequence[Any]) -> list[int]:
    return [arg.number for arg in args if type(arg) is Value]
