"""How close the chosen kernel comes to the best candidate, before and after tuning."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import threadpoolctl

import dispatch
from dispatch.runtime import registry
from dispatch.runtime.kernel import Launch
from dispatch.runtime.policy import current_settings
from dispatch.runtime.routes import bind
from dispatch.runtime.selection import gather
from dispatch.runtime.spec import Arguments, OpSpec, Workload
from dispatch.tuning.outcome import Contender
from dispatch.tuning.timing import race, rest

from ..harness import Cost

UNTUNED_BUDGET, TUNED_BUDGET = 1.25, 1.05
# The tuner's race only says who is worth timing again. The figures come from a race of their own.
RIVALS, RIVAL_MARGIN = 3, 1.3
# Many short turns cancel drift best, but between two thread pools each turn needs a rest.
ROUNDS, RESTED_ROUNDS, TURN_SECONDS = 61, 15, 0.001


class Ratios(NamedTuple):
    """Times over the best candidate's."""

    call: str
    untuned: float
    tuned: float
    before: Contender
    best: Contender


def calls() -> list[tuple[OpSpec, Workload]]:
    specs = registry.ops(current_settings().disable)
    return [(specs[name], workload) for name in sorted(specs) for workload in specs[name].workloads]


def costs() -> Iterator[Cost]:
    for threads in sorted({1, dispatch.get_num_threads()}):
        found = [ratios(spec, workload, threads) for spec, workload in calls()]
        for field, budget in (("untuned", UNTUNED_BUDGET), ("tuned", TUNED_BUDGET)):
            values = {each.call: getattr(each, field) for each in found}
            label = f"{field}, thread limit {threads}"
            mean = float(np.exp(np.log(list(values.values())).mean()))
            yield Cost(f"{label}: geometric mean of {len(values)} calls", mean, budget, "x")
            worst, *others = sorted(values, key=values.__getitem__, reverse=True)
            yield Cost(f"{label}: the worst call", values[worst], budget, "x", worst)
            for call in others:
                if values[call] > budget:
                    yield Cost(f"{label}: {call}", values[call], budget, "x")


def ratios(spec: OpSpec, workload: Workload, threads: int) -> Ratios:
    batches = workload.make(np.random.default_rng(0))
    with (
        threadpoolctl.threadpool_limits(threads, "blas"),
        tempfile.TemporaryDirectory() as empty_store,
        dispatch.using(threads=threads, tuning="stored", cache_dir=empty_store),
    ):
        outcome = dispatch.tune(spec.name, *batches[0].args, **batches[0].kwargs)
        assert outcome.after is not None and outcome.after.us is not None
        close = [c for c in outcome.contenders if c.us and c.us < RIVAL_MARGIN * outcome.after.us]
        field = {str(c): c for c in (outcome.before, outcome.after, *close[:RIVALS])}
        # One rotation for all, so that nobody reads what another has just cached.
        rotation = itertools.cycle([spec.examine(batch)[1] for batch in batches])
        contestants = {name: [_runner(spec, batches, c, rotation)] for name, c in field.items()}
        has_rival_pools = threads > 1 and len({c.backend for c in field.values()}) > 1
        rounds = RESTED_ROUNDS if has_rival_pools else ROUNDS
        rest()
        timings = race(
            contestants,
            rounds=rounds,
            turn_seconds=TURN_SECONDS * ROUNDS / rounds,
            rests=has_rival_pools,
        )
    best = min(timings, key=lambda name: timings[name].median)
    untuned, tuned = (
        timings[str(choice)].median / timings[best].median
        for choice in (outcome.before, outcome.after)
    )
    return Ratios(f"{spec.name}, {workload.name}", untuned, tuned, outcome.before, field[best])


def _runner(
    spec: OpSpec,
    batches: Sequence[Arguments],
    contender: Contender,
    rotation: Iterator[tuple[object, ...]],
) -> Callable[[], object]:
    signature = spec.examine(batches[0])[0]
    offers = gather(spec, signature, current_settings().updated({"backend": contender.backend}))[0]
    offer = next(o for o in offers if o.name(signature, contender.config) == contender.kernel)
    runner = bind(spec, signature, offer, Launch(contender.threads, contender.config)).runner
    return lambda: runner(*next(rotation))
