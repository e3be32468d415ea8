"""Collective steps that fail on every rank or on none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..runtime.errors import BackendError

STOPS = (KeyboardInterrupt, SystemExit)
# Another rank's error keeps its kind, so that every rank takes the same `except` branch.
ERROR_KINDS = (
    *STOPS,
    IndexError,
    TypeError,
    ValueError,
    MemoryError,
    FileNotFoundError,
    OSError,
    BackendError,
    RuntimeWarning,
)
# MPI before version 4 counts in a C int.
MAX_COUNT = 2**31 - 1


def world() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"dispatch.distributed needs mpi4py and an MPI library ({error});"
            " in a clone of dispatch, run: pip install '.[mpi]' mpich"
        ) from None
    return MPI.COMM_WORLD


@contextlib.contextmanager
def together(comm: Any) -> Iterator[None]:
    """Every rank runs the block. If one raises, all do, and Ctrl-C on any outranks other errors.

    The block may communicate only where no rank can have left it early.
    """
    failure: BaseException | None = None
    try:
        yield
    except (Exception, *STOPS) as error:
        failure = error
    failures = np.zeros(1, np.int32)
    comm.Allreduce(np.array([failure is not None], np.int32), failures)
    if not failures[0]:
        return
    kind = next((kind for kind in ERROR_KINDS if isinstance(failure, kind)), RuntimeError)
    reports = comm.allgather(None if failure is None else (kind, str(failure) or repr(failure)))
    failed: list[Any] = [(rank, *report) for rank, report in enumerate(reports) if report]
    rank, first, message = min(failed, key=lambda report: report[1] not in STOPS)
    if failure is not None and kind is first:
        raise failure
    raise first(f"on rank {rank}: {message}") from failure


class Parcels:
    """One buffer for an all-to-all exchange, with a part for each rank."""

    def __init__(self, counts: Any, dtype: DTypeLike) -> None:
        self._counts = [int(count) for count in counts]
        self._starts = [0, *np.cumsum(self._counts).tolist()]
        if self._starts[-1] > MAX_COUNT:
            raise ValueError(
                f"one exchange would carry {self._starts[-1]:,} values, and MPI can count only"
                f" {MAX_COUNT:,}; use smaller batches"
            )
        self._data = np.empty(self._starts[-1], dtype)

    def __getitem__(self, rank: int) -> NDArray[Any]:
        return self._data[self._starts[rank] : self._starts[rank + 1]]

    def send_to(self, received: Parcels, comm: Any) -> None:
        comm.Alltoallv(*([p._data, (p._counts, p._starts[:-1])] for p in (self, received)))
