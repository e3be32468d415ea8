"""Recording calls, and reports of where their time went."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..runtime.small_files import read_bytes

if TYPE_CHECKING:
    from .report import Report

MAX_FILE_BYTES = 1_000_000_000

# The functions import what they need, which `import dispatch` should not pay for.


@contextlib.contextmanager
def profile() -> Iterator[Report]:
    """Record the calls of every thread and plan during a `with` block, and give their report."""
    from .recorder import recording
    from .report import Report
    from .summary import summarise

    with recording() as log:
        report = Report(lambda: summarise(log))
        yield report
    report.freeze()


def loads(text: str | bytes) -> Report:
    """The report that `Report.json` gave."""
    from .report import Report

    return Report.from_json(text)


def load(path: str | os.PathLike[str]) -> Report:
    """The report in a JSON file."""
    try:
        return loads(read_bytes(os.path.expanduser(path), MAX_FILE_BYTES))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
