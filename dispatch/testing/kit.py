"""Running all of a backend's cases, and reporting on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..arrays.holders import arrays_in
from ..runtime import registry
from ..runtime.errors import BackendError, cause_of
from ..runtime.policy import current_settings, using
from ..runtime.spec import Case
from .case_run import CaseRun
from .compare import Mismatch

BRIEF_INPUT_BYTES = 1 << 15


class Problem(NamedTuple):
    case: str
    message: str


@dataclass
class OpReport:
    """One op on one backend. `declined` lists cases that the backend said it cannot run."""

    backend: str
    op: str
    passed: int = 0
    failures: list[Problem] = field(default_factory=list)
    declined: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.failures


def check(
    backend: str,
    ops: Sequence[str] | None = None,
    *,
    full: bool = False,
    strict: bool = False,
    brief: bool = False,
    seed: int = 0,
    on_case: Callable[[str, str], None] = lambda op, case: None,
) -> list[OpReport]:
    """Check every op that the backend has kernels for, or those in `ops`.

    `full` adds many widths and large inputs. `strict` fails a backend that declines any case but
    an optional one. `brief`, for slow simulators, leaves out large cases and the reruns in other
    arrangements. A kernel that reads past an array crashes the process, by design; the
    `dispatch check` command runs this in a child and names the case.
    """
    reports = []
    with using(backend=backend, threads=1, tuning="off", checks="immediate"):
        for op in ops_of(backend, ops):
            spec = registry.find_op(op, current_settings().disable)
            report = OpReport(backend, op)
            has_computed = False
            for turn, case in enumerate(spec.cases(np.random.default_rng(seed), full)):
                if brief and _input_bytes(case) > BRIEF_INPUT_BYTES:
                    continue
                on_case(op, case.name)
                run = CaseRun(spec, case, backend, turn)
                try:
                    run.run(brief)
                except Exception as error:
                    message = str(error) if isinstance(error, Mismatch) else cause_of(error)
                    report.failures.append(Problem(case.name, f"{run.stage}: {message}"))
                    continue
                declined = [Problem(case.name, reason) for reason in run.declined[:1]]
                (report.failures if strict and not case.optional else report.declined).extend(
                    declined
                )
                report.passed += run.has_run
                has_computed |= run.has_run and case.raises is None
            if not has_computed and report.ok:
                report.failures.append(Problem("any", "the backend computed no case of this op"))
            reports.append(report)
    return reports


def ops_of(backend: str, wanted: Sequence[str] | None = None) -> list[str]:
    """The ops to check, or a BackendError if the backend is unusable or lacks one of `wanted`."""
    disabled = current_settings().disable
    offered = set(registry.ops(disabled))
    if backend != registry.REFERENCE:
        offered = {kernel.op for kernel in registry.started(backend, disabled).kernels}
    for op in wanted or ():
        if registry.find_op(op, disabled).name not in offered:
            raise BackendError(f"the backend {backend!r} has no kernel for {op}")
    return list(wanted) if wanted else sorted(offered)


def _input_bytes(case: Case) -> int:
    arguments = (*case.arguments.args, *case.arguments.kwargs.values())
    return sum(array.nbytes for array in arrays_in(arguments))
