"""A benchmark row, and racing one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

import dispatch
from dispatch.tuning.timing import Calls, Timing, race, rest

from .backends import chosen_backend

OURS = "dispatch"
ROUNDS, TURN_SECONDS = 15, 0.01
# For calls of a tenth of a second or more, each of which evens out noise as many turns would.
FEW_ROUNDS = 7

# By contestant, with ours under `OURS`.
Timings = Mapping[str, Timing]


class Contest(NamedTuple):
    """Each contestant is a list of calls to rotate through. Their first results must agree.

    `limits` are loops that do only what the hardware must, such as touching the same cache
    lines, and the fastest counts. `agree` takes our result and a peer's, and raises if they
    differ. It is None where they do different work. `detail` follows the row's name, where that
    does not say what was raced.
    """

    ours: Calls
    peers: Mapping[str, Calls]
    agree: Callable[[Any, Any], None] | None
    limits: Sequence[Calls] = ()
    detail: str = ""
    rounds: int = ROUNDS


class Row(NamedTuple):
    """`make` takes the thread count. It gives a contest, or the timings of other processes.

    A target above 1 is for one thread with AVX-512, and elsewhere becomes 1. With a
    `limit_target`, reaching that share of the limit also meets the target.
    """

    name: str
    target: float
    make: Callable[[int], Contest | Timings]
    limit_target: float | None = None
    one_thread: bool = False


class Cost(NamedTuple):
    """A measured figure that must not pass its budget. What may change by run goes in `detail`."""

    name: str
    value: float
    budget: float
    unit: str
    detail: str = ""


class Outcome(NamedTuple):
    """`ratio` is the fastest peer's time over ours, and `of_limit` the limit's time over ours."""

    name: str
    threads: int
    seconds: float
    peer: str
    peer_seconds: float
    ratio: float
    spread: float
    target: float
    of_limit: float | None
    limit_target: float | None
    detail: str

    @property
    def holds(self) -> bool:
        if self.limit_target and self.of_limit and self.of_limit >= self.limit_target:
            return True
        return self.ratio * (1 + self.spread) >= self.target


def close(tolerance: float) -> Callable[[Any, Any], None]:
    """Agreement to within a share of the largest value."""

    def agree(ours: Any, theirs: Any) -> None:
        expected = np.asarray(theirs, np.float64)
        margin = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(dispatch.to_host(ours), expected, rtol=0, atol=margin)

    return agree


def identical(ours: Any, theirs: Any) -> None:
    np.testing.assert_array_equal(dispatch.to_host(ours), np.asarray(theirs))


def ceiling(name: str, times: float, make: Callable[[int], Contest]) -> Row:
    """Ours may take so many times as long as the peer, which is an easier call of our own."""
    return Row(name, 1 / times, make)


def run_row(row: Row, threads: int) -> Outcome:
    made = row.make(threads)
    contest = made if isinstance(made, Contest) else None
    timings = _race(made, threads) if isinstance(made, Contest) else made
    of_limit = _share_of_limit(contest, threads) if contest and contest.limits else None
    peer = min(timings.keys() - {OURS}, key=lambda name: timings[name].median)
    ours, theirs = timings[OURS], timings[peer]
    has_full_target = threads == 1 and chosen_backend() == "avx512"
    return Outcome(
        name=row.name,
        threads=threads,
        seconds=ours.median,
        peer=peer,
        peer_seconds=theirs.median,
        ratio=theirs.median / ours.median,
        spread=max(ours.spread, theirs.spread),
        target=row.target if has_full_target else min(row.target, 1.0),
        of_limit=of_limit,
        limit_target=row.limit_target if of_limit else None,
        detail=contest.detail if contest else "",
    )


def _race(contest: Contest, threads: int) -> Timings:
    with on_threads(threads):
        if contest.agree:
            ours = contest.ours[0]()
            for calls in contest.peers.values():
                contest.agree(ours, calls[0]())
        return race(
            {OURS: contest.ours, **contest.peers},
            rounds=contest.rounds,
            turn_seconds=TURN_SECONDS,
            rests=threads > 1,
        )


def _share_of_limit(contest: Contest, threads: int) -> float:
    """In a race of its own: the limits read our table, and would keep it warmer than a peer's."""
    with on_threads(threads):
        rest()
        heat = race(dict(enumerate(contest.limits)), rounds=3, turn_seconds=0.002)
        fastest = contest.limits[min(heat, key=lambda number: heat[number].median)]
        ours, limit = race({OURS: contest.ours, "limit": fastest}).values()
    return limit.median / ours.median


@contextlib.contextmanager
def on_threads(threads: int) -> Iterator[None]:
    dispatch.set_num_threads(threads)
    with threadpoolctl.threadpool_limits(threads), contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
            stack.enter_context(torch.inference_mode())
        yield
