"""Calls on values that no kernel reads, such as keyed tables, which a front restates for one.

`prepare` finds out by an exception, so other calls pay nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Named = dict[str, Any]
# Takes a call's arguments by name, and the function that runs the same op on restated ones.
# If that function raises, the front leaves all as it was.
Front = Callable[[Named, Callable[[Named], Any]], Any]
FRONTS: dict[str, Front] = {}  # By op.


class NeedsFront(TypeError):
    """The user sees it wherever there is no front."""


class _Restated(Exception):
    pass


def restated(op: str, named: Named) -> Named:
    """What the op's front would run it on."""

    def stop(plain: Named) -> None:
        raise _Restated(plain)

    try:
        FRONTS[op](named, stop)
    except _Restated as stopped:
        named = stopped.args[0]
    return named
