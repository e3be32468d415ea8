"""What a backend declares: its probe's answer and its kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from ..arrays.wording import quoted
from .guards import GuardSupport
from .patches import with_whole_rows
from .signature import Signature

Config = Mapping[str, int | str | bool]
Runner = Callable[..., Any]
Outputs = Literal["never", "contiguous", "rows"]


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


def requires(**allowed: object) -> Callable[[Signature, int], str | None]:
    """A kernel's `refuse`, from the value, or tuple of values, that it takes for each fact.

    For example, `requires(dtype="float32", mode=("sum", "mean"), padded=False)`.
    """
    choices = {name: v if isinstance(v, tuple) else (v,) for name, v in allowed.items()}

    def refuse(signature: Signature, threads: int) -> str | None:
        for name, values in choices.items():
            if name not in signature.facts:
                known = ", ".join(signature.facts)
                raise ValueError(f"{signature.op} has no fact {name!r}; its facts are {known}")
            if signature[name] not in values:
                return f"it needs {name}={' or '.join(map(repr, values))}, not {signature[name]!r}"
        return None

    return refuse


def _accept(signature: Signature, threads: int) -> str | None:
    return None


def _one_config(signature: Signature, threads: int) -> Sequence[Config]:
    return ({},)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One way to run an op.

    bind: `(signature, launch)` to a function of the op's operands. It is called once per
        signature and its result is cached, so do slow set-up here.
    bind_deferred: takes the place of `bind` for data on a device under `checks="deferred"`. Its
        function does not wait for its checks, but leaves a fault for `Device.take_fault`.
    cost: `(signature, threads)` to estimated microseconds. The lowest estimate runs.
    options: those of the op's options that it implements, such as `("weighted", "mode=mean")`.
        It never gets a call that uses another.
    refuse: `(signature, threads)` to the reason why this kernel cannot run the call, or None.
    configs: `(signature, threads)` to the tunable configurations, the default first.
    variant: `(signature, config)` to a more precise name than `name`, for reports.
    guard: the plugin's native guard, which lets repeated calls skip `prepare`.
    with_whole_rows: wraps a bound function that reads tables, so that it sees no half-written row
        during `Table.set_rows`. Replace it only with a faster equal.
    out: the outputs that the bound function fills when given `out=`: aligned C-contiguous ones,
        or also 2-D ones with contiguous rows. Any other gets a copy of the result.
    repeatable: whether the result has the same bits on every run, thread count and arrangement.
    configs_agree: whether it also has the same bits in every configuration.
    """

    op: str
    name: str
    bind: Callable[[Signature, Launch], Runner]
    cost: Callable[[Signature, int], float]
    bind_deferred: Callable[[Signature, Launch], Runner] | None = None
    options: Collection[str] = ()
    refuse: Callable[[Signature, int], str | None] = _accept
    configs: Callable[[Signature, int], Sequence[Config]] = _one_config
    variant: Callable[[Signature, Config], str] | None = None
    guard: GuardSupport | None = None
    with_whole_rows: Callable[[Runner], Runner] = with_whole_rows
    out: Outputs = "never"
    repeatable: bool = True
    configs_agree: bool = True

    def __post_init__(self) -> None:
        # Found here, a slip costs one warning at start-up instead of failing a user's call.
        for field in ("bind", "cost", "refuse", "configs"):
            if not callable(value := getattr(self, field)):
                raise TypeError(f"{self.name}: {field} must be a function, not {quoted(value)}")
        if isinstance(self.options, str):
            raise TypeError(f"{self.name}: options must be a tuple of names, not {self.options!r}")
        if self.out not in get_args(Outputs):
            raise ValueError(f"{self.name}: out is {self.out!r}, not one of {get_args(Outputs)}")
