"""A routine's shapes, found by a run on zeros in which no kernel runs and no table is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..runtime.calls import spec_of
from .inputs import NestedInput, data_inputs, size_names
from .routine import Routine
from .steps import KINDS, Value, summary

# For each step, the bound on the values that it makes, and its result's type and shape.
Outline = list[tuple[int, str]]
# Is shown a step's position, and the name and arguments of the op that it would call.
Watcher = Callable[..., None]


@np.errstate(all="ignore")
def outline_of(
    routine: Routine,
    inputs: NestedInput,
    recorded: Sequence[tuple[int, str]] | None = None,
    watch: Watcher | None = None,
) -> Outline:
    """A step that departs from `recorded` is a ValueError, before it runs if its size does."""
    outline: Outline = []

    def shapes_only(op: str, *args: Any, out: Any = None, **options: Any) -> Any:
        if watch:
            watch(len(outline), op, *args, **options)
        return _zeros_for(op, args, options, out)

    def run(position: int, args: list[Any], count: int) -> Any:
        name, written, _ = routine.steps[position]
        if recorded and count != recorded[position][0]:
            raise ValueError(f"its size is {count:,} and not {recorded[position][0]:,}")
        # Zeros need not pass the model's assertions, nor lead to valid indices.
        if (first := KINDS[name].ids) is not None:
            for at in range(first, len(args)):
                if type(written[at]) is Value and isinstance(args[at], np.ndarray):
                    args[at] = np.zeros_like(args[at])
        result = None if name == "check" else routine.function(position, shapes_only)(*args)
        outline.append((count, summary(result)))
        if recorded and outline[-1] != recorded[position]:
            raise ValueError(f"it gives {summary(result)} and not {recorded[position][1]:.80}")
        return result

    sizes = routine.sample
    samples = [part.sample(sizes) for part in data_inputs(inputs)]
    routine.walk([*samples, *(sizes[name] for name in size_names(inputs))], run)
    return outline


def _zeros_for(op: str, args: Any, options: dict[str, Any], out: Any) -> Any:
    spec = spec_of(op)
    forms = spec.result_of(*args, **options)
    if spec.results:
        return tuple(np.zeros(*form) for form in forms)
    shape, dtype = forms
    if out is None:
        return np.zeros(shape, dtype)
    if (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(f"{op} gives {dtype}{list(shape)}, which does not fit {summary(out)}")
    out[...] = 0
    return out
