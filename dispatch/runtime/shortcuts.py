"""Shortcuts past an op's `prepare`, which costs more than a small call's arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .signature import Signature

# Takes a call's `(args, kwargs, out)` and returns its result, or None to decline.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any], Any], Any]

_OPTION_TYPES = (type(None), bool, int, float, str, type, np.dtype)


class Sample(NamedTuple):
    """A valid call of a kind that keeps coming. `runner(*operands)` runs it.

    `sources` is None unless `prepare` only looked at the arguments' forms and passed their data
    on. Then it has, for each operand, its position among the arguments, keywords last, or None
    for an option. `varying` are the positions of 1-D arguments of one length, which may be any
    in the same size class.
    """

    signature: Signature
    runner: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    out: Any
    operands: tuple[Any, ...]
    sources: tuple[int | None, ...] | None = None
    varying: tuple[int, ...] = ()


# Takes the shortcut that it last returned for the op, or None, and a sample. Returns one that
# also serves calls like the sample, or None if it cannot.
ShortcutMaker = Callable[[Shortcut | None, Sample], Shortcut | None]


def traced(sample: Sample, varying_operands: tuple[int, ...]) -> Sample:
    """The sample with its `sources`, if every operand is an argument's data or an option."""
    arguments = (*sample.args, *sample.kwargs.values())
    data = [place for place, value in enumerate(arguments) if not _is_option(value)]
    places = {id(arguments[place]): place for place in data}
    operands = {id(operand) for operand in sample.operands if not _is_option(operand)}
    if len(places) != len(data) or places.keys() != operands:
        return sample
    if not all(_has_known_parts(arguments[place]) for place in data):
        return sample
    sources = tuple(places.get(id(operand)) for operand in sample.operands)
    varying = tuple(p for p in map(sources.__getitem__, varying_operands) if p is not None)
    # An `out` of the same length may have to follow it.
    if varying and sample.out is not None and len(arguments[varying[0]]) in sample.out.shape:
        varying = ()
    return sample._replace(sources=sources, varying=varying)


def _is_option(value: object) -> bool:
    return isinstance(value, _OPTION_TYPES)


def _has_known_parts(value: object) -> bool:
    return type(value) is np.ndarray or bool(getattr(value, "shortcut_parts", ()))
