"""What a backend declares: its probe's answer and its kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .signature import Signature

Config = Mapping[str, int | str | bool]
Runner = Callable[..., Any]


class Probe(NamedTuple):
    """Whether a backend can run here, and if not, why. `details` must be JSON-serialisable."""

    available: bool
    reason: str = ""
    device: str = ""
    features: tuple[str, ...] = ()
    details: Mapping[str, Any] | None = None


class Launch(NamedTuple):
    """How to run a kernel: the most threads it may use, and one of its configurations."""

    threads: int
    config: Config


def _accept(signature: Signature, threads: int) -> str | None:
    return None


def _one_config(signature: Signature, threads: int) -> Sequence[Config]:
    return ({},)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One way to run an op.

    bind: `(signature, launch)` to a function of the op's operands. It is called once per
        signature and its result is cached, so do slow set-up here.
    cost: `(signature, threads)` to estimated microseconds. The lowest estimate runs.
    refuse: `(signature, threads)` to the reason why this kernel cannot run the call, or None.
    configs: `(signature, threads)` to the tunable configurations, the default first.
    variant: `(signature, config)` to a more precise name than `name`, for reports.
    shortcut: lets repeated calls skip `prepare`. It takes `(signature, launch, *operands)` of a
        call whose arguments were all positional and needed no conversion, and returns a function
        of such arguments. That must check them itself, and return None unless they are valid
        and have the same signature.
    out: the outputs that the bound function fills when given `out=`: aligned C-contiguous ones,
        or also 2-D ones with contiguous rows. Any other gets a copy of the result.
    repeatable: whether the result has the same bits on every run, thread count and layout.
    configs_agree: whether it also has the same bits in every configuration.
    """

    op: str
    name: str
    bind: Callable[[Signature, Launch], Runner]
    cost: Callable[[Signature, int], float]
    refuse: Callable[[Signature, int], str | None] = _accept
    configs: Callable[[Signature, int], Sequence[Config]] = _one_config
    variant: Callable[[Signature, Config], str] | None = None
    shortcut: Callable[..., Runner] | None = None
    out: Literal["never", "contiguous", "rows"] = "never"
    repeatable: bool = True
    configs_agree: bool = True
