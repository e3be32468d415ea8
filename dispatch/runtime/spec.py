"""The op spec: all that the dispatcher, the kit and the commands know about an op."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ..arrays.wording import quoted
from .fronts import FRONTS, NeedsFront, restated
from .operands import Role, roles_in
from .options import Option
from .signature import Signature

# Every op takes these, and the dispatcher keeps them from `prepare`.
CALL_PARAMETERS = ("out", "backend")

Operands = tuple[Any, ...]
Prepared = tuple[Hashable, Operands]
# Each result's shape and type, or None for a result that is None. A length that depends on the
# values in an array is None too.
Results = tuple[tuple[tuple[int | None, ...], Any] | None, ...]


class Arguments:
    """The arguments of one call, as a user would write them."""

    __slots__ = ("args", "kwargs")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs


class Work(NamedTuple):
    """What a call has to move and compute."""

    bytes: int
    flops: int = 0


class Expected(NamedTuple):
    """The true value of a result and how far each element may be from it (None: same bytes).

    Where several results are right, `tolerance` is a function that takes one, on the host, and
    returns None or the words for its fault.
    """

    value: Any
    tolerance: Any = None


class Case(NamedTuple):
    """A conformance case. The kit also reruns it misaligned, strided, threaded and with `out`.

    `raises` and `warns` name the outcome and `match` a pattern for its message. `result` is a
    literal answer, for cases that should not rest on the reference. A backend may decline an
    `optional` case. One marked `as_is` is never copied: its arrays are huge, or alias each other.
    """

    name: str
    arguments: Arguments
    result: Any = None
    raises: type[Exception] | None = None
    warns: type[Warning] | None = None
    match: str = ""
    optional: bool = False
    as_is: bool = False


class Workload(NamedTuple):
    """A typical call to time. `make` returns batches to rotate through, to defeat the cache."""

    name: str
    make: Callable[[np.random.Generator], Sequence[Arguments]]


def _key_is_signature(key: Any) -> Signature:
    if not isinstance(key, Signature):
        raise TypeError(
            f"an op without `describe` must use a Signature as its key, not {quoted(key)}"
        )
    return key


def _slower_than_any_kernel(signature: Signature, threads: int) -> float:
    return float("inf")


def _no_cases(rng: np.random.Generator, full: bool) -> Iterable[Case]:
    return ()


@dataclass(frozen=True, kw_only=True)
class OpSpec:
    """An op.

    prepare: a plain function with the op's public parameters. It checks and converts them and
        returns `(key, operands)`. It runs on every call that no guard knows. It may declare
        `out` and `backend`, which it never receives.
    operands: a NamedTuple class that names the operands. Its annotations, and those of `prepare`,
        may give a `Role`. An operand that a later option adds comes last, and only with it.
    options: the facts that change what a kernel must do, each as an `Option`.
    guard: `(recipe, *operands)` to the operands, with a `Source` from the `Recipe` in place of each
        that changes from call to call. With it, calls on plain arrays skip `prepare`, which must
        then read no array's values.
    describe: turns a key into a `Signature`. Not needed if the key is one.
    reference: `(signature, *operands)`, in NumPy. If it has an `out` parameter, it is given
        outputs whose rows are contiguous.
    reference_cost: `(signature, threads)` to estimated microseconds.
    reference_repeatable: whether the reference gives the same bits wherever its arrays lie.
    result: `(signature, *operands)` to `(shape, dtype)`, from no array's values. With it the op
        accepts `out=`, which the dispatcher checks, and has `result_of`.
    results: takes the place of `result` for an op that returns a tuple, and gives `Results`.
    diagnose: `(signature, *operands)`, called when a kernel raises `InvalidInput`. It raises the
        error for the user, or returns operands to try again with, or None if it finds no fault.
    expected: `(signature, *operands)` to `Expected`. Without it, kernels must return the
        reference's bytes. For an op that writes, it describes their arrays afterwards.
    work: `(signature, *operands)` to `Work`.
    writes: the parameters that the op changes in place.
    scratch: `(signature, *operands)` to operands for the same work on private copies of only what
        the call touches, so that the tuner can race an op that writes.
    cases: `(rng, full)` to conformance cases; small ones only unless `full`.
    workloads: calls to time. The first is cheap to make.
    """

    name: str
    prepare: Callable[..., Prepared]
    reference: Callable[..., Any]
    operands: Any = None
    options: Mapping[str, Option] = field(default_factory=dict, hash=False)
    guard: Callable[..., Operands] | None = None
    describe: Callable[[Any], Signature] = _key_is_signature
    reference_cost: Callable[[Signature, int], float] = _slower_than_any_kernel
    reference_repeatable: bool = True
    result: Callable[..., tuple[tuple[int, ...], Any]] | None = None
    results: Callable[..., Results] | None = None
    diagnose: Callable[..., Operands | None] | None = None
    expected: Callable[..., Expected] | None = None
    work: Callable[..., Work] | None = None
    writes: tuple[str, ...] = ()
    scratch: Callable[..., Operands] | None = None
    cases: Callable[[np.random.Generator, bool], Iterable[Case]] = _no_cases
    workloads: Sequence[Workload] = ()

    def __post_init__(self) -> None:
        if not self.name.isidentifier():
            raise ValueError(f"an op's name must be an identifier, not {self.name!r}")
        if not isinstance(self.prepare, FunctionType):
            raise TypeError(f"{self.name}: prepare must be a plain function")

    @cached_property
    def roles(self) -> Mapping[str, Role]:
        """Of the operands and the parameters of `prepare`, by name."""
        return {**roles_in(self.prepare), **(roles_in(self.operands) if self.operands else {})}

    @cached_property
    def _parameters(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.prepare).parameters)

    def by_name(self, args: Operands, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments, by the names of their parameters."""
        return {**dict(zip(self._parameters, args, strict=False)), **kwargs}

    def positions(self, *roles: Role) -> tuple[int, ...]:
        """Where the operands with any of these roles are."""
        names = self.operands._fields if self.operands else ()
        return tuple(at for at, name in enumerate(names) if self.roles.get(name) in roles)

    def result_of(self, *args: Any, **kwargs: Any) -> Any:
        """The shape and type of a call's result, or `Results` for several.

        An `ArrayShape` may stand for any array.
        """
        if self.result is None and self.results is None:
            raise TypeError(f"{self.name} has no result of a known shape")
        signature, operands = self.examine(Arguments(*args, **kwargs))
        forms = self.forms(signature, operands)
        return forms[0] if self.result else forms

    def forms(self, signature: Signature, operands: Operands) -> Results:
        """Of all the results, if the op has a rule for them."""
        if self.result:
            forms: Results = (self.result(signature, *operands),)
        else:
            forms = self.results(signature, *operands) if self.results else ()
        return tuple(form and (form[0], np.dtype(form[1])) for form in forms)

    def examine(self, arguments: Arguments) -> tuple[Signature, Operands]:
        """Check a call's arguments and return its signature and operands. Runs no kernel."""
        kwargs = {name: value for name, value in arguments.kwargs.items() if name != "out"}
        key, operands = self.prepared(arguments.args, kwargs)
        return self.describe(key), operands

    def prepared(self, args: Operands, kwargs: Mapping[str, Any]) -> Prepared:
        """`prepare`, for the call that a kernel would get."""
        try:
            return self.prepare(*args, **kwargs)
        except NeedsFront:
            if self.name not in FRONTS:
                raise
        return self.prepare(**restated(self.name, self.by_name(args, kwargs)))
