"""Racing kernels, and Arm's GEMM tuner files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .outcome import Outcome

DEFAULT_BUDGET_S = 5.0


def tune(
    op: str,
    /,
    *args: Any,
    backend: str | None = None,
    budget: float = DEFAULT_BUDGET_S,
    **kwargs: Any,
) -> Outcome:
    """Race every backend, configuration and thread count on these arguments, and store the winner.

    Later calls of the same signature use it, in any process. No argument is changed. `budget` is
    in seconds, and `backend` keeps the race to one backend.
    """
    # The tuner needs modules that `import dispatch` should not pay for.
    from ..runtime.policy import using
    from ..runtime.spec import Arguments
    from .tuner import tune_call

    with using(backend=backend):
        return tune_call(op, Arguments(*args, **kwargs), budget)
