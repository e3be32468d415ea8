"""What the profiler adds to a call."""

import functools
import statistics
from collections.abc import Iterator

import numpy as np

import dispatch
from dispatch.tuning.timing import Calls, time_calls

from ..harness import Cost

BUDGET_US = 3
CALLS, ROUNDS = 4000, 15


def costs() -> Iterator[Cost]:
    rng = np.random.default_rng(0)
    weight = rng.random((2000, 64), np.float32)
    table = dispatch.Table.from_array(weight)
    group = dispatch.TableGroup([table] * 26)
    indices, offsets = rng.integers(0, 2000, 26), np.zeros(1, np.int64)
    bag = functools.partial(dispatch.call, "embedding_bag")
    planned = dispatch.plan("embedding_bag", table, indices, offsets, mode="mean")
    batched = functools.partial(dispatch.call, "table_batched_embedding_bag")
    workloads = {
        "one bag": functools.partial(bag, table, indices, offsets),
        "one bag through plan": functools.partial(planned, table, indices, offsets),
        "one bag of an array, with an option": functools.partial(
            bag, weight, indices, offsets, mode="mean"
        ),
        "26 tables, batch 1": functools.partial(batched, group, indices, np.arange(27)),
    }
    lengths = np.ones(CALLS, np.int64)
    runs: dict[str, Calls] = {name: [call] * CALLS for name, call in workloads.items()}
    runs["the first call with a new shape"] = [
        functools.partial(dispatch.call, "lengths_to_offsets", lengths[:count])
        for count in range(CALLS // 2, CALLS)
    ]
    with dispatch.using(threads=1):
        rounds = [{name: _added_us(calls) for name, calls in runs.items()} for _ in range(ROUNDS)]
    for name in runs:
        yield Cost(f"profiling {name}", statistics.median(r[name] for r in rounds), BUDGET_US, "us")


def _added_us(calls: Calls) -> float:
    with dispatch.profile():
        recorded = time_calls(calls)
    return 1e6 * (recorded - time_calls(calls)) / len(calls)
