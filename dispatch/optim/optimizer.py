"""What all optimizers share: settings, state kept by table position, and counting steps."""

from __future__ import annotations

import copy
import itertools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ..arrays.device_api import DeviceArray
from ..arrays.holders import HOST, Array, ArrayHolder, device_of, map_arrays
from ..arrays.reading import as_array
from ..arrays.transfers import download
from ..runtime.devices import to_device
from ..tables.group import TableGroup, as_group
from ..tables.saved import VERSION_KEY, save
from ..tables.storage import allocate, own_copy
from ..tables.tensor_files import stream_of
from .settings import CHECKS

State = tuple[tuple[Array, ...], ...]
Rates = float | Sequence[float]


class Step:
    """One update as a kernel sees it. The kernel calls `commit` once it has succeeded.

    `number` counts from 1. `state[t]` holds table t's contiguous float32 arrays, on its device:
    none for SGD, h for the Adagrads, m and v for Adam. Unused settings are 0.
    `rates[t]` is table t's rate. `lr` is the one rate of all, unless the kernel has declared
    `lr_per_table`.
    """

    def __init__(self, optimizer: Optimizer, state: State, kept: State | None = None) -> None:
        settings = optimizer.settings()
        self.lr: float = settings["lr"]
        self.rates = optimizer.rates(len(state))
        self.eps: float = settings.get("eps", 0.0)
        self.weight_decay: float = settings.get("weight_decay", 0.0)
        self.beta1, self.beta2 = settings.get("betas", (0.0, 0.0))
        self.seed: int = settings["seed"]
        self.number = optimizer.step + 1
        self.state = state
        self._optimizer, self._kept = optimizer, kept or state

    def commit(self) -> None:
        vars(self._optimizer).update(state=self._kept, step=self._optimizer.step + 1)

    def detached(self, state: State) -> Step:
        """The same step on other state. Committing it leaves the optimizer alone."""
        return Step(copy.copy(self._optimizer), state)


class Optimizer(ArrayHolder):
    """Its settings can be assigned, and so can `step` and `state`.

    `lr` is one rate, or one for each table of the group. `seed` drives the stochastic rounding of
    float16 and bfloat16 tables. `step` counts successful updates. `state[t]` holds table t's
    arrays, or tensors. Those that are float32, contiguous, writable and on the table's device are
    updated where they lie, and others are replaced by copies.
    """

    rule: ClassVar[str]
    # The names of a table's state arrays, and whether each has one value to a row.
    slots: ClassVar[tuple[str, ...]] = ()
    is_rowwise: ClassVar[bool] = False
    # Settings that format 1 lacks, with the values at which they change nothing.
    _newer: ClassVar[dict[str, Any]] = {}
    lr: Any
    seed: int

    def __init__(self, lr: Rates, seed: int, **settings: Any) -> None:
        settings = {"lr": lr, **settings, "seed": seed}
        self._names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)
        self.step = 0
        self.state: State = ()

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = name in CHECKS or type(self).__module__ == __package__
        if is_ours and name[0] != "_" and name not in (*self._names, "step", "state"):
            raise AttributeError(
                f"{type(self).__name__} has no setting {name!r}, only {', '.join(self._names)}"
            )
        super().__setattr__(name, CHECKS[name](value, name) if name in CHECKS else value)

    @property
    def has_lr_per_table(self) -> bool:
        return type(self.lr) is tuple

    def rates(self, tables: int) -> tuple[float, ...]:
        """The rate of each of a group's tables."""
        rates: tuple[float, ...] = self.lr if self.has_lr_per_table else (self.lr,) * tables
        if len(rates) != tables:
            raise ValueError(f"lr has rates for {len(rates)} tables, but the group has {tables}")
        return rates

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments as they are now, but for an initial accumulator of 0."""
        now = ((name, getattr(self, name)) for name in self._names)
        return {name: value for name, value in now if value != self._newer.get(name)}

    def initial_state(self, group: TableGroup | Any) -> State:
        """New host arrays with the state before a first step. `state` is left as it is."""
        shapes = self._shapes(as_group(group))
        state = tuple(tuple(allocate(shape, np.float32) for _ in self.slots) for shape in shapes)
        # Pages of zeros take no memory until their rows are used.
        if start := self.settings().get("initial_accumulator_value"):
            for array in itertools.chain(*state):
                array.fill(start)
        return state

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file that `dispatch.optim.load` reads."""
        tensors, ndim = {}, 2 - self.is_rowwise
        for table, arrays in enumerate(_viewed(self.state)):
            if [array.ndim for array in arrays] != [ndim] * len(self.slots):
                raise self._misfit(table, arrays, f"a {ndim}-D array")
            for slot, array in zip(self.slots, arrays, strict=True):
                # State that was assigned keeps its type until the next step.
                tensors[f"{table}.{slot}"] = stream_of(download(array))._replace(dtype="F32")
        settings = self.settings()
        metadata = {"rule": self.rule, "settings": json.dumps(settings)}
        if self.has_lr_per_table or settings.keys() & self._newer.keys():
            metadata[VERSION_KEY] = "2"
        counts = {"step": str(self.step), "tables": str(len(self.state) if self.slots else 0)}
        save(path, "optimizer", {**metadata, **counts, **tensors})

    def begin(self, group: TableGroup) -> Step:
        """The next step on a group. Nothing here changes until it is committed."""
        shapes = self._shapes(group)
        if not self.slots:
            return Step(self, ((),) * len(shapes))
        state = self.state or self.initial_state(group)
        if len(state) != len(shapes):
            raise ValueError(
                f"the optimizer has state for {len(state)} tables, but the group has {len(shapes)}"
            )
        device, is_ready = group.device, True
        for position, (arrays, shape) in enumerate(zip(state, shapes, strict=True)):
            if len(arrays) != len(self.slots):
                raise self._misfit(position, arrays, shape)
            for array in arrays:
                if array.shape != shape:
                    raise self._misfit(position, arrays, shape)
                is_ready = is_ready and _is_ready(array, device)
        if not is_ready:
            state = tuple(tuple(_readied(array, device) for array in arrays) for arrays in state)
        if len(set(map(id, itertools.chain(*state)))) < len(state) * len(self.slots):
            raise ValueError("the optimizer's state has the same array twice; give each a copy")
        # A tensor is kept, and viewed anew at each step, since its memory may move.
        return Step(self, state) if is_ready else Step(self, _viewed(state), state)

    def arrays(self) -> tuple[Array, ...]:
        """The state and, last, the step count."""
        return (*itertools.chain(*_viewed(self.state)), np.array([self.step]))

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        other = copy.copy(self)
        other.state = map_arrays(_viewed(self.state), function)
        return other

    def summary(self) -> tuple[str, str]:
        return type(self).__name__, "-"

    def _shapes(self, group: TableGroup) -> list[tuple[int, ...]]:
        return [(t.rows,) if self.is_rowwise else (t.rows, t.dim) for t in group.tables]

    def _misfit(self, table: int, arrays: Sequence[Array], wanted: object) -> ValueError:
        needs = f"{wanted} for {' and '.join(self.slots)}" if self.slots else "none"
        return ValueError(
            f"the optimizer's state for table {table} has the shapes"
            f" {[tuple(array.shape) for array in arrays]}, but the table needs {needs}"
        )

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        state = map_arrays(_viewed(self.state), download)
        return {"settings": self.settings(), "step": self.step, "state": state}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        settings = stored["settings"]
        Optimizer.__init__(self, **(settings | self._newer | settings))
        self.step = stored["step"]
        self.state = map_arrays(stored["state"], own_copy)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"<{type(self).__name__}({settings}) after {self.step} steps>"


def _viewed(state: State) -> State:
    return tuple(tuple(as_array(array, "state") for array in arrays) for arrays in state)


def _is_ready(array: Array, device: str) -> bool:
    if array.dtype != np.float32 or device_of(array) != device:
        return False
    return array.flags.carray if type(array) is np.ndarray else isinstance(array, DeviceArray)


def _readied(given: Array, device: str) -> Array:
    if _is_ready(array := as_array(given, "state"), device):
        return given
    values = download(array).astype(np.float32, copy=False)
    return own_copy(values) if device == HOST else to_device(values, device)
