"""The compiled kernels. Importing this runs ISA code, so only do it after a successful probe."""

import importlib
from typing import Any

from dispatch.plugin import Launch, Runner, Signature

BACKEND = __name__.partition(".")[0].removeprefix("dispatch_")
LIBRARY = "_dispatch_kernels"

_library = importlib.import_module(f".{LIBRARY}", __package__)


def bind(signature: Signature, launch: Launch, *, runner: str = "", **extra: Any) -> Runner:
    """The native runner of that name, or else of the op's."""
    settings = {**signature.facts, **signature.sizes, **launch.config, "threads": launch.threads}
    bound: Runner = _library.bind(runner or signature.op, {**settings, **extra})
    return bound


def spread(microseconds: float, threads: int) -> float:
    """The estimate for a call whose work takes this long on one thread."""
    return 0.3 + microseconds / max(1.0, min(threads, microseconds / 10))


def refuse_unreadable_table(signature: Signature, threads: int) -> str | None:
    if signature["dtype"] == "float64":
        return "it has no float64 kernels; Table.from_array makes a float32 table"
    if not signature["direct"]:
        return (
            "the table's rows are not contiguous in native byte order; Table.from_array copies it"
        )
    return None
