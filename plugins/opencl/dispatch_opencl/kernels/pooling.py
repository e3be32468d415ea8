"""What the two look-up ops share: their options, and choosing the lean or the general kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from dispatch.plugin import Config, RowFormat, Signature, options_for, result_type

from ..device import OpenCLDevice
from ..functions import Function, function
from ..programs import ELEMENTS
from .common import CHUNK, work_group, work_group_configs
from .rows import ROW_OPTIONS

# As in lookups.cl.
MODES = ("sum", "mean", "max", "none")
WRAP, WRAP_UNSIGNED = 2, 3
OPTIONS = (
    *ROW_OPTIONS,
    *("weighted", "unsigned"),
    *options_for("bounds", "skip", "warn", "wrap"),
    *options_for("mode", "mean", "max"),
    *options_for("out_dtype", "float16", "bfloat16"),
)
MOST_LEAN_LOOKUPS = 1 << 30
# Up to so many bags leave a GPU idle, unless each work item has many rows on their way.
FEW_BAGS = 2048
ROWS_IN_FLIGHT, MANY_IN_FLIGHT = 2, 16


def wrapping(signature: Signature) -> int:
    """`bounds` in lookups.cl, unless the call skips."""
    if signature["bounds"] != "wrap":
        return 0
    return WRAP_UNSIGNED if signature["unsigned"] else WRAP


def result_types(signature: Signature) -> tuple[np.dtype[Any], int]:
    """The result's type in NumPy, and its number in results.cl."""
    dtype = result_type(signature)
    return dtype, ELEMENTS.index(dtype.name)


class Pooling:
    """The kernels for one signature of the op whose file is `name`.cl. Each is built if it runs."""

    def __init__(
        self,
        device: OpenCLDevice,
        name: str,
        signature: Signature,
        tables: Collection[tuple[RowFormat, int]],
        bags: int,
        is_plain: bool,
    ) -> None:
        """`tables` are (format, dim). `is_plain` says that the lean kernel has the op's options."""
        self._device, self._name = device, name
        (element, params), *others = {(row.element, row.params) for row, _ in tables}
        is_gpu, lookups, mode = device.kind == "gpu", signature["lookups"], signature["mode"]
        # A GPU reads 16 bytes of floats or 8 codes best. A CPU's vectors are wider.
        self.values = 4 if is_gpu and element == "float32" else CHUNK
        self.has_lean = (
            is_plain
            and not others
            and lookups < MOST_LEAN_LOOKUPS
            and set(mode if isinstance(mode, tuple) else [mode]) <= {"sum", "mean"}
            and all(dim and dim % self.values == 0 for _, dim in tables)
        )
        is_sparse = is_gpu and bags <= FEW_BAGS and lookups >= MANY_IN_FLIGHT * max(bags, 1)
        self._macros = {
            "STORAGE": ELEMENTS.index(element),
            "HALF_PARAMS": int(params == "float16"),
            "VALUES": self.values,
            "IN_FLIGHT": MANY_IN_FLIGHT if is_sparse else ROWS_IN_FLIGHT,
        }
        # Only rows with padding can start elsewhere.
        self.alignment = 2 if element == "uint2" else 4 if params == "float16" else 1

    def configs(self) -> list[Config]:
        groups = work_group_configs(self._device)
        if not self.has_lean:
            return groups
        # On a CPU the sizes hardly differ, and the driver compiles anew for each.
        sizes = groups if self._device.kind == "gpu" else groups[:1]
        return [*sizes, {**groups[0], "general": True}]

    def is_lean(self, config: Config) -> bool:
        return self.has_lean and not config.get("general")

    def bound(self, config: Config) -> tuple[Function | None, Callable[[], Function]]:
        """The lean kernel if it applies, and a way to the general one."""
        group = work_group({name: value for name, value in config.items() if name != "general"})
        build = functools.partial(function, self._device, f"{self._name}.cl")
        general = functools.partial(build, self._name, group)
        if self.is_lean(config):
            return build(f"{self._name}_lean", group, **self._macros), general
        general()
        return None, general
