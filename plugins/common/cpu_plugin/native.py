"""The compiled kernels. Importing this runs ISA code, so only do it after a successful probe."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from dispatch.plugin import (
    GuardSupport,
    Kernel,
    Launch,
    Runner,
    Signature,
    options_for,
    row_options,
    spec_of,
)

from .manifest import BACKEND, STORAGES

LIBRARY = "_dispatch_kernels"
ROW_OPTIONS = row_options(
    lambda row: [row.element, row.param_bytes, row.layout == "split"] in STORAGES
)
BOUNDS = (*options_for("bounds", "skip", "warn", "wrap"), "unsigned")

_library = importlib.import_module(f".{LIBRARY}", __package__)
_multiples = _library.bind("multiples", ("count", "step"), {})
# Native runners read a matrix as a table, and ids and weights in any number of axes.
GUARD = GuardSupport(
    _library.make_guard,
    {
        "table": None,
        "flat": None,
        "sums": _library.bind("lengths_to_offsets", ("lengths",), {}),
        "multiples": _multiples,
        "few multiples": functools.lru_cache(1024)(_multiples),
    },
)


def bind(signature: Signature, launch: Launch, *more_operands: str, **extra: Any) -> Runner:
    """The op's native runner."""
    config = {"to_l2": False, **launch.config}
    settings = {**signature.facts, **signature.sizes, **config, "threads": launch.threads}
    operands = spec_of(signature.op).operands._fields + more_operands
    bound: Runner = _library.bind(signature.op, operands, {**settings, **extra})
    return bound


def spread(microseconds: float, threads: int) -> float:
    """The estimate for a call whose work takes this long on one thread."""
    used = max(1.0, min(threads, microseconds / 10))
    # Each helper costs a little, so less work always has the lower estimate.
    return 0.3 + microseconds / used + 0.05 * (used - 1)


def native_kernel(op: str, microseconds: Callable[[Signature], float], **details: Any) -> Kernel:
    """The kernel of an op whose work takes `microseconds(signature)` on one thread."""
    return Kernel(
        op=op,
        name=f"{op}_{BACKEND}",
        with_whole_rows=_library.with_whole_rows,
        cost=lambda signature, threads: spread(microseconds(signature), threads),
        **{"bind": bind, "guard": GUARD, **details},
    )
