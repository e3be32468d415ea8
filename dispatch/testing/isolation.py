"""Running the kit in a child process, so that a crashing kernel is a finding and not the end."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

from ..runtime.errors import BackendError, ConfigError, UnknownOpError
from .kit import OpReport, Problem, check, ops_of


def check_apart(
    backend: str, ops: Sequence[str], on_case: Callable[[str, str], None], **options: Any
) -> Iterator[OpReport]:
    """Like `check`. After a crash, a new child goes on with the next op."""
    remaining = list(ops)
    while True:
        context = multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(
            target=_serve, args=(sender, backend, remaining, options), daemon=True
        )
        child.start()
        sender.close()
        case = "starting the backend"
        for message in _until_closed(receiver):
            if isinstance(message, Exception):
                raise message
            if isinstance(message, list):
                remaining = message
            elif isinstance(message, OpReport):
                remaining.pop(0)
                yield message
            else:
                case = message
                on_case(remaining[0], case)
        child.join()
        if child.exitcode or remaining:
            op = remaining.pop(0) if remaining else "-"
            yield OpReport(backend, op, failures=[Problem(case, _obituary(child.exitcode or 0))])
        if not remaining:
            return


def _serve(sender: Connection, backend: str, ops: list[str], options: dict[str, Any]) -> None:
    try:
        ops = ops_of(backend, ops)
    except (BackendError, ConfigError, UnknownOpError) as error:
        sender.send(error)
        return
    sender.send(ops)
    for op in ops:
        (report,) = check(backend, [op], on_case=lambda _, case: sender.send(case), **options)
        sender.send(report)


def _until_closed(receiver: Connection) -> Iterator[Any]:
    with receiver:
        while True:
            try:
                yield receiver.recv()
            except EOFError:
                return


def _obituary(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    hint = "; the kernel probably went past an array" if -status == signal.SIGSEGV else ""
    return f"the process died of {signal.Signals(-status).name}{hint}"
