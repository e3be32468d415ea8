"""Running a kernel as one call: on the caller's stream, after other streams' use of its arrays."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from dispatch.plugin import ArrayHolder, Kernel, Launch, Role, Runner, Signature, Step, spec_of

from .arrays import CudaArray
from .guard import GUARD
from .native import library
from .slices import SlicedArray, run_on_copies


def on_callers_stream(kernel: Kernel) -> Kernel:
    """The kernel with both kinds of checks. Its native functions learn the kind from the call."""
    bind = functools.partial(_bind, kernel)
    return dataclasses.replace(
        kernel,
        bind=functools.partial(bind, False),
        bind_deferred=functools.partial(bind, True),
        guard=GUARD,
    )


def _bind(kernel: Kernel, is_deferred: bool, signature: Signature, launch: Launch) -> Runner:
    runner = kernel.bind(signature, launch)
    spec = spec_of(kernel.op)
    writes_holders = bool(spec.writes)
    on_copies = functools.partial(run_on_copies, runner, spec.positions(Role.GRADIENT))
    caller = library.Caller(kernel.op, is_deferred)

    def run(*operands: Any, **out: Any) -> Any:
        read: list[Any] = []
        written = [array.memory for array in out.values() if array is not None]
        has_slices = type(out.get("out")) is SlicedArray
        for operand in operands:
            if isinstance(operand, CudaArray):
                read.append(operand.memory)
                has_slices |= operand.row_stride is not None
            elif isinstance(operand, ArrayHolder):
                (written if writes_holders else read).extend([x.memory for x in operand.arrays()])
            elif isinstance(operand, Step):
                written.extend([x.memory for arrays in operand.state for x in arrays])
        return caller.run(read, written, on_copies if has_slices else runner, operands, out)

    return run
