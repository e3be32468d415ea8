"""Timing several contestants fairly."""

from __future__ import annotations

import gc
import itertools
import statistics
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

Name = TypeVar("Name", bound=Hashable)
Calls = Sequence[Callable[[], object]]


class Timing(NamedTuple):
    """Seconds a call: the median of the rounds, and their interquartile range as a share of it."""

    median: float
    spread: float

    @staticmethod
    def of(samples: Sequence[float]) -> Timing:
        median = statistics.median(samples)
        low, _, high = statistics.quantiles(samples, n=4) if len(samples) > 1 else (0, 0, 0)
        return Timing(median, (high - low) / median)


def race(
    contestants: Mapping[Name, Calls],
    *,
    rounds: int = 9,
    turn_seconds: float = 0.01,
    rest_seconds: float = 0,
) -> dict[Name, Timing]:
    """Time the contestants in turns, so that drift in the machine hits them alike.

    Each is a list of calls to rotate through, which keeps large inputs out of the cache.
    `rest_seconds` before a turn lets the previous contestant's threads stop spinning.
    """
    # One position for all, so that nobody reads the input that another has just cached.
    turns = itertools.count()
    rotations = {name: _rotation(calls, turns) for name, calls in contestants.items()}
    repeats = {name: _repeats(rotation, turn_seconds) for name, rotation in rotations.items()}
    samples: dict[Name, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, rotation in rotations.items():
            time.sleep(rest_seconds)
            _time(rotation, repeats[name] // 4)  # Wake its threads and warm its code again.
            samples[name].append(_time(rotation, repeats[name]) / repeats[name])
    return {name: Timing.of(times) for name, times in samples.items()}


def _rotation(calls: Calls, turns: Iterator[int]) -> Iterator[Callable[[], object]]:
    return (calls[turn % len(calls)] for turn in turns)


def _repeats(rotation: Iterator[Callable[[], object]], turn_seconds: float) -> int:
    _time(rotation, 1)
    count = 1
    while (seconds := _time(rotation, count)) < turn_seconds / 4:
        count *= 4
    return max(1, round(count * turn_seconds / seconds))


def _time(rotation: Iterator[Callable[[], object]], count: int) -> float:
    return time_calls(list(itertools.islice(rotation, count)))


def time_calls(calls: Calls) -> float:
    """The seconds that they take in all, with the garbage collector held back."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        start = time.perf_counter()
        for call in calls:
            call()
        return time.perf_counter() - start
    finally:
        if was_collecting:
            gc.enable()
