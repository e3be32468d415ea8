"""What all optimizers share: settings, state kept by table position, and counting steps."""

from __future__ import annotations

import copy
import itertools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from ..arrays.holders import Array, ArrayHolder, map_arrays
from ..arrays.transfers import download
from ..tables.group import TableGroup, as_group
from ..tables.saved import save
from ..tables.storage import allocate, own_copy
from ..tables.tensor_files import stream_of
from .settings import CHECKS
from .state import ReadyState, State, viewed

Rates = float | Sequence[float]


class Step:
    """One update as a kernel sees it. The kernel calls `commit` once it has succeeded.

    `number` counts from 1. `state[t]` holds table t's contiguous float32 arrays, on its device:
    none for SGD, h for the Adagrads, m and v for Adam. Unused settings are 0.
    `rates[t]` is table t's rate. Where it is 0 in float32, only the table's state is written.
    """

    def __init__(self, optimizer: Optimizer, state: State, kept: State | None = None) -> None:
        settings = vars(optimizer)
        self.rates = optimizer.rates(len(state))
        self.eps: float = settings.get("eps", 0.0)
        self.weight_decay: float = settings.get("weight_decay", 0.0)
        self.beta1, self.beta2 = settings.get("betas", (0.0, 0.0))
        self.seed = optimizer.seed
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
    updated where they lie, and others are replaced by copies. For a keyed table t, `births[t]`
    tells whose state each row holds: the table's version when that id came.
    """

    guard_parts = ("facts",)
    rule: ClassVar[str]
    # The names of a table's state arrays, and whether each has one value to a row.
    slots: ClassVar[tuple[str, ...]] = ()
    is_rowwise: ClassVar[bool] = False
    # Settings that older pickles lack, with the values at which they change nothing.
    _newer: ClassVar[dict[str, Any]] = {}
    _ready: ReadyState | None = None
    births: Mapping[int, Array] = MappingProxyType({})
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
        if is_ours and name[0] != "_" and name not in (*self._names, "step", "state", "births"):
            raise AttributeError(
                f"{type(self).__name__} has no setting {name!r}, only {', '.join(self._names)}"
            )
        super().__setattr__(name, CHECKS[name](value, name) if name in CHECKS else value)
        if name == "state":
            self._ready = None  # It would keep the old arrays alive.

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
        """The constructor's arguments as they are now."""
        return {name: getattr(self, name) for name in self._names}

    @property
    def facts(self) -> tuple[str, bool, bool]:
        """For choosing a kernel: the rule, whether it is lazy, and whether its decay is coupled."""
        return self.rule, True, False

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
        for table, arrays in enumerate(viewed(self.state)):
            if [array.ndim for array in arrays] != [ndim] * len(self.slots):
                raise self._misfit(table, arrays, f"a {ndim}-D array")
            for slot, array in zip(self.slots, arrays, strict=True):
                # State that was assigned keeps its type until the next step.
                tensors[f"{table}.{slot}"] = stream_of(download(array))._replace(dtype="F32")
            if table in self.births:
                tensors[f"{table}.births"] = stream_of(self.births[table])
        metadata = {"rule": self.rule, "settings": json.dumps(self.settings())}
        counts = {"step": str(self.step), "tables": str(len(self.state) if self.slots else 0)}
        save(path, "optimizer", {**metadata, **counts, **tensors})

    def begin(self, group: TableGroup, grad: Array = None) -> Step:
        """The next step on a group. Nothing here changes until it is committed."""
        ready = self._ready
        if ready is None or not ready.serves(self.state, group):
            ready = self._ready = ReadyState(self._fitting_state(group), self.slots, group)
        if grad is not None and (at := ready.flat.first_sharing(grad)) is not None:
            table = at // len(self.slots)
            raise ValueError(f"grad shares memory with the optimizer's state for table {table}")
        return Step(self, ready.arrays, ready.kept)

    def arrays(self) -> tuple[Array, ...]:
        """The state and, last, the step count."""
        return (*itertools.chain(*viewed(self.state)), np.array([self.step]))

    def written_arrays(self) -> tuple[Array, ...]:
        ready = self._ready
        return ready.flat if ready and ready.views(self.state) else self.arrays()

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        other = copy.copy(self)
        other.state = map_arrays(viewed(self.state), function)
        return other

    def summary(self) -> tuple[str, str]:
        return type(self).__name__, "-"

    def _fitting_state(self, group: TableGroup) -> State:
        shapes = self._shapes(group)
        if not self.slots:
            return ((),) * len(shapes)
        state = self.state or self.initial_state(group)
        if len(state) != len(shapes):
            raise ValueError(
                f"the optimizer has state for {len(state)} tables, but the group has {len(shapes)}"
            )
        for position, (arrays, shape) in enumerate(zip(state, shapes, strict=True)):
            if [array.shape for array in arrays] != [shape] * len(self.slots):
                raise self._misfit(position, arrays, shape)
        return state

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
        state = map_arrays(viewed(self.state), download)
        births = {"births": self.births} if self.births else {}
        return {"settings": self.settings(), "step": self.step, "state": state, **births}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        settings = stored["settings"]
        Optimizer.__init__(self, **(settings | self._newer | settings))
        self.step = stored["step"]
        self.state = map_arrays(stored["state"], own_copy)
        self.births = {t: own_copy(array) for t, array in stored.get("births", {}).items()}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"<{type(self).__name__}({settings}) after {self.step} steps>"
