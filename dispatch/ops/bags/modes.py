"""The `mode` of a group's call: one for all its features, or one for each."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ...arrays.convert import as_choice
from ...arrays.holders import Array
from ...runtime.options import Option
from ...runtime.signature import Signature
from ...tables.group import TableGroup
from .forms import refuse_weights


def as_modes(mode: Any, group: TableGroup, choices: Collection[str]) -> str | tuple[str, ...]:
    """A tuple only if the features' modes differ."""
    if isinstance(mode, Mapping):
        if missing := [feature for feature in group.columns if feature not in mode]:
            raise ValueError(f"mode has no entry for feature {missing[0]!r}")
        mode = [mode[feature] for feature in group.columns]
    if not (isinstance(mode, list | tuple) or (isinstance(mode, np.ndarray) and mode.ndim == 1)):
        return as_choice(mode, "mode", choices)
    if len(mode) != len(group.dims):
        raise ValueError(f"mode has {len(mode)} entries for {len(group.dims)} features")
    pooled = [choice for choice in choices if choice != "none"]
    modes = tuple([as_choice(own, "each feature's mode", pooled) for own in mode])
    return modes if len(set(modes)) > 1 else modes[0]


def check_modes(mode: str | tuple[str, ...], group: TableGroup, weights: Array, given: Any) -> None:
    """`weights` are those of the bags, and `given` is the call's `per_sample_weights`."""
    if weights is not None:
        for own in mode if isinstance(mode, tuple) else [mode]:
            if own in ("max", "none"):
                refuse_weights(own, given)
    if mode == "none" and len(widths := set(group.dims)) > 1:
        raise ValueError(f'mode="none" needs features of one width, not {sorted(widths)}')


def feature_modes(signature: Signature) -> tuple[str, ...]:
    """Each feature's mode, in a call on a group."""
    mode = signature["mode"]
    return mode if isinstance(mode, tuple) else (mode,) * len(signature["features"])


def _modes_used(signature: Signature) -> set[str]:
    """Modes that differ count as "mode=mixed", and each as itself."""
    mode = signature["mode"]
    return {"mixed", *mode} if isinstance(mode, tuple) else {mode}


MODE_OPTION = Option("sum", _modes_used)
