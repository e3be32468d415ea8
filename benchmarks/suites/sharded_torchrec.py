"""A training step of TorchRec on two gloo ranks, with `install()` against real FBGEMM.

The two cannot share a process. So each has its own pair of ranks, and the pairs take turns.
"""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from dispatch.tuning.timing import Timing

from .. import torchrec_ranks
from ..harness import OURS, ROUNDS, Row, Timings, close
from ..torchrec_ranks import BAGS, DIM, LENGTH, ROWS, TABLES

STEPS = 8

Ask = Callable[[object], list[float]]


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        sides = {side: stack.enter_context(_ranks(side, folder)) for side in (OURS, "FBGEMM")}
        for sharding in ("table", "column", "row"):
            name = f"{TABLES} tables of [{ROWS}, {DIM}], {BAGS} bags of {LENGTH}, by {sharding}"
            yield Row(name, 1.4, functools.partial(_race, sides, sharding), one_thread=True)


def _race(sides: dict[str, Ask], sharding: str, threads: int) -> Timings:
    close(1e-4)(*(np.array(ask(sharding)) for ask in sides.values()))
    rounds = [[ask(STEPS)[0] for ask in sides.values()] for _ in range(1 + ROUNDS)]
    return dict(zip(sides, map(Timing.of, zip(*rounds[1:], strict=True)), strict=True))


@contextlib.contextmanager
def _ranks(side: str, folder: str) -> Iterator[Ask]:
    with subprocess.Popen(
        [sys.executable, "-m", torchrec_ranks.__name__, side, Path(folder, side)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as ranks:

        def ask(request: object) -> list[float]:
            assert ranks.stdin and ranks.stdout
            print(request, file=ranks.stdin, flush=True)
            if not (answer := ranks.stdout.readline()):
                raise RuntimeError(f"the ranks of {side} have ended")
            return [float(number) for number in answer.split()]

        yield ask
