"""`Program`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..arrays.wording import quoted
from ..runtime.calls import explain
from ..tables.group import TableGroup
from ..tables.saved import opened, save
from ..tables.storage import is_mapped
from . import files
from .inputs import NestedInput, Sizes, data_inputs, leaves, size_names
from .outline import outline_of
from .routine import Routine
from .steps import Value, spelled, summary


class Program:
    """What a model computes, as steps that need no PyTorch. `dispatch.torch.export` makes one.

    Call it as the model was called, with arrays or tensors. It returns NumPy arrays in the
    structure that the model returned. Threads may call it at once.

    `quantization_error` is the largest change that `dtype` and `dense` made to a result during
    export, as a share of that result's largest value. Without them it is None.
    """

    def __init__(
        self,
        inputs: NestedInput,
        routines: Sequence[Routine],
        quantization_error: float | None = None,
    ) -> None:
        self.inputs, self.routines = inputs, tuple(routines)
        self.quantization_error = quantization_error

    @staticmethod
    def load(path: str | os.PathLike[str], mmap: bool = True) -> Program:
        """Open a saved program. Its tables are a read-only map, unless `mmap` is False."""
        is_copied = not is_mapped(mmap)
        with opened(path, "program") as saved:
            return Program(*files.program_in(saved, is_copied))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. An existing file is replaced whole or not at all."""
        save(path, "program", files.entries(self.inputs, self.routines, self.quantization_error))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values: list[Any] = []
        sizes: Sizes = {}
        parts = self.inputs.parts
        if kwargs or len(args) != len(parts):
            self.inputs.read(self._by_name(args, kwargs), values, sizes)
        else:
            for part, value in zip(parts, args, strict=False):
                part.read(value, values, sizes)
        for routine in self.routines:
            if routine.when.items() <= sizes.items():
                break
        lengths = [*sizes.values()]
        return routine.run(values + lengths, lengths)

    def __str__(self) -> str:
        lines = ["inputs", *(f"  {leaf}" for leaf in leaves(self.inputs))]
        for routine in reversed(self.routines):
            lines += self._listing(routine)
        if self.quantization_error is not None:
            lines.append(
                f"quantization changed results by up to {100 * self.quantization_error:.2g}%"
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        names = ", ".join(part.name for part in self.inputs.parts)
        return f"<Program({names}), {len(self.routines[-1].steps)} steps>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Program cannot be pickled; save it, and load it in each process")

    def __copy__(self) -> Program:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Program:
        return self

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Any, Any]:
        names = self.inputs.keys or ()
        if len(args) > len(names):
            raise TypeError(f"the program takes {quoted(names)}, but got {len(args)} arguments")
        for name in kwargs:
            if name not in names[len(args) :]:
                problem = "got two values for" if name in names else "has no input"
                raise TypeError(f"the program {problem} {name!r}; it takes {quoted(names)}")
        return {**dict(zip(names, args, strict=False)), **kwargs}

    def _listing(self, routine: Routine) -> list[str]:
        kernels: dict[int, str] = {}

        def note_kernel(position: int, *call: Any, **options: Any) -> None:
            choice = explain(*call, **options)
            kernels[position] = f"{choice.backend}: {choice.kernel}"

        outline = outline_of(routine, self.inputs, watch=note_kernel)
        names = [part.name for part in data_inputs(self.inputs)] + size_names(self.inputs)
        names += [f"%{position}" for position in range(len(outline))]
        sample = ", ".join(f"{name} = {size}" for name, size in routine.sample.items())
        when = " and ".join(f"{name} is {size}" for name, size in routine.when.items())
        lines = [f"steps{f' when {when}' * bool(when)}{f', shown for {sample}' * bool(sample)}"]
        for position, (kind, args, module) in enumerate(routine.steps):
            shown = (names[arg.number] if type(arg) is Value else _shown(arg) for arg in args)
            lines.append(
                f"  %{position} = {kind}({', '.join(shown)}) -> {outline[position][1]}"
                f"  [{kernels.get(position, 'NumPy')}]  {module}".rstrip()
            )
        return lines


def _shown(constant: Any) -> str:
    if isinstance(constant, TableGroup):
        types = "/".join(dict.fromkeys(table.dtype for table in constant.tables))
        return f"{len(constant.tables)} {types} tables"
    if isinstance(constant, np.dtype) or getattr(constant, "shape", None) == ():
        return str(constant)
    return summary(constant) if spelled([constant]) in "apt" else f"{constant!r:.80}"
