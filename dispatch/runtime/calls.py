"""`call`, `plan` and `explain`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..arrays.tensor_access import as_tensors, empty_beside, tensor_maker
from ..arrays.tensors import untraced
from .guards import no_guard
from .outputs import checked_output
from .plans import make_plan
from .policy import Policy, current_policy, enter, leave
from .selection import Choice, resolve
from .spec import Arguments, OpSpec


def call(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """Run an op on the kernel that is estimated, or was measured, to be fastest.

    `backend=` names one that runs it or raises BackendError. An op with one result writes it to
    `out=`, if that is given.
    """
    # All written out: a further Python frame would add a tenth to a small call, and so would
    # declaring those two keywords.
    policy, out = current_policy(), None
    if kwargs:
        out = kwargs.pop("out", None)
        if (backend := kwargs.pop("backend", None)) is not None:
            policy = policy.naming(backend)
    try:
        guard = policy.routes[op].guard
    except (KeyError, TypeError):
        guard = no_guard
    if (result := guard(args, kwargs, out)) is NotImplemented:
        return policy.route(op).run(args, kwargs, out)
    return result


def call_for_tensors(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`call`, with tensors for results. It takes neither `out` nor `backend`."""
    policy = current_policy()
    route = policy.routes.get(op) or policy.route(op)
    result = route.guard(args, kwargs, None)
    return as_tensors(route.run(args, kwargs, None) if result is NotImplemented else result)


def call_beside(tensor: Any, op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`call_for_tensors` on the device of `tensor`, whose allocator gives the results.

    Checks are deferred unless the user has set them.
    """
    policy = enter(current_policy().deferring())
    maker = tensor_maker.set(partial(empty_beside, tensor))
    try:
        return call_for_tensors(op, args, kwargs)
    finally:
        tensor_maker.reset(maker)
        leave(policy)


def call_unforced(op: str, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """`call` for the core's own steps, which a backend named for the user's op may lack."""
    return current_policy().unforced().route(op).call(args, kwargs, out)


@untraced
def plan(op: str, /, *args: Any, backend: str | None = None, **kwargs: Any) -> Callable[..., Any]:
    """Choose a kernel now and return a function that runs the op on other arrays.

    Scalar options become the function's defaults. Arrays are never bound: one that was given here
    must be given in each call, if only as None. It keeps the policy it was made under, checks every
    call, and chooses again when the signature changes.
    """
    kwargs.pop("out", None)
    return make_plan(_policy(backend).route(op), Arguments(*args, **kwargs))


@untraced
def explain(op: str, /, *args: Any, backend: str | None = None, **kwargs: Any) -> Choice:
    """Say which kernel `call` would run on these arguments, and why the others would not."""
    policy = _policy(backend)
    spec = policy.route(op).spec
    signature, operands = spec.examine(Arguments(*args, **kwargs))
    out = kwargs.pop("out", None)
    if out is not None:
        checked_output(out, spec, signature, operands, (*args, *kwargs.values()))
    return resolve(spec, signature, policy.settings())[2]


def spec_of(op: str) -> OpSpec:
    """An op's spec, with its operands, roles and options."""
    return current_policy().route(op).spec


def _policy(backend: str | None) -> Policy:
    return current_policy() if backend is None else current_policy().naming(backend)
