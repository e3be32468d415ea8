"""`table_batched_update`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ...arrays.convert import as_choice
from ...arrays.holders import Array, map_arrays
from ...optim import Optimizer, Step
from ...runtime.operands import Gradient, Ids, Lengths, Offsets, Role, Weights
from ...runtime.options import Option
from ...runtime.recipes import Recipe
from ...runtime.signature import Signature
from ...runtime.spec import Expected, Operands, OpSpec, Prepared, Work
from ...tables.decoding import read_rows
from ...tables.group import GroupFormat, TableGroup, as_updated_group
from ..bags.features import (
    as_feature_bags,
    bytes_looked_up,
    diagnose_features,
    group_signature,
    mean_dim,
)
from ..bags.forms import BAG_OPTIONS, BOUNDS
from ..bags.guarded import guarded_features
from ..bags.modes import MODE_OPTION, as_modes, check_modes
from ..definition import Examples, core_op
from ..error_bounds import RELATIVE_BOUND
from ..table_options import GROUP_OPTIONS
from .gradients import as_grad
from .scratch import scratch
from .steps import SMALLEST_NORMAL, stepped_rows, stored

NAME = "table_batched_update"
MODES = ("sum", "mean", "none")
TRAINABLE_TYPES = ("float32", "float16", "bfloat16")


class UpdateOperands(NamedTuple):
    """Bags as in `table_batched_embedding_bag`, and a `grad` with contiguous rows.

    With `mode=none`, `grad` has a row for each index, skipped or not.
    A kernel checks all input before it writes anything, and calls `step.commit()` when it is done.
    """

    group: Annotated[TableGroup, Role.TABLE]
    indices: Ids
    offsets: Offsets
    batch: int
    weights: Weights
    grad: Gradient
    step: Step
    skip: bool


def as_optimizer(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must come from dispatch.optim, not {type(optimizer).__name__}")
    return optimizer


def check_trainable(form: GroupFormat) -> None:
    for position, (dtype, _, _) in enumerate(form.facts["tables"]):
        if dtype not in TRAINABLE_TYPES:
            raise TypeError(
                f"table {position} is {dtype}, but only {', '.join(TRAINABLE_TYPES)} can be trained"
            )


def prepare(
    group: TableGroup | Any,
    indices: Ids,
    offsets: Offsets,
    grad: Gradient,
    optimizer: Optimizer,
    *,
    lengths: Lengths = None,
    mode: Literal["sum", "mean", "none"] | Sequence[str] | Mapping[Any, str] = "sum",
    per_sample_weights: Weights = None,
    bounds: Literal["raise", "skip", "warn", "wrap"] = "raise",
    backend: str | None = None,
) -> Prepared:
    """Apply one optimizer step, in place, to the rows that `table_batched_embedding_bag` used.

    `grad` is the gradient of that op's result. A row's gradient is summed over all its uses before
    one update. On an error, tables and optimizer are as they were. `offsets` may be None if
    `lengths` is given. float16 and bfloat16 tables are rounded stochastically.
    With `mode="none"`, `grad` has one row for each index. `Adam(lazy=False)` steps all rows.
    """
    group = as_updated_group(group)
    form = group.format
    optimizer = as_optimizer(optimizer)
    check_trainable(form)
    indices, offsets, batch, weights = as_feature_bags(
        group, indices, offsets, lengths, per_sample_weights, bounds
    )
    mode = as_modes(mode, group, MODES)
    check_modes(mode, group, weights, per_sample_weights)
    shape = (len(indices), form.dims[0]) if mode == "none" else (batch, form.width)
    grad = as_grad(grad, shape, form.device)
    sizes = len(indices).bit_length(), batch.bit_length()
    options = mode, weights is not None, as_choice(bounds, "bounds", BOUNDS)
    key = (form, indices.dtype, *sizes, *options, optimizer.facts)
    step = _begun(optimizer, group, grad)
    return key, (group, indices, offsets, batch, weights, grad, step, bounds == "skip")


def guard(call: Recipe, *operands: Any) -> Operands:
    given = UpdateOperands(*operands)
    group, *bags, rows = guarded_features(call, given)
    call.size("grad", equals=rows)
    grad = call.passed("grad", given.grad)
    step = call.computed(_begun, call.argument("optimizer"), group, grad)
    return group, *bags, grad, step, given.skip


def _begun(optimizer: Optimizer, group: TableGroup, grad: Array) -> Step:
    """With the checks that depend on where the arrays lie, which no guard makes."""
    group.check_updatable()
    # Kernels read the bags before they write, but the gradient while they do.
    if (shared := group.written_arrays().first_sharing(grad)) is not None:
        raise ValueError(f"grad shares memory with table {shared}")
    return optimizer.begin(group, grad)


def describe(key: tuple[Any, ...]) -> Signature:
    rule, is_lazy, is_coupled = key[-1]
    return group_signature(NAME, key[:-1], optimizer=rule, lazy=is_lazy, coupled_decay=is_coupled)


def reference(signature: Signature, *operands: Any) -> None:
    call = UpdateOperands(*operands)
    group, step = call.group, call.step
    for position, rows, values, moments in stepped_rows(signature, call, np.float32):
        table = group.tables[position]
        if values is not None:
            table.data[rows] = stored(values, step, position, table, rows)
        for array, moment in zip(step.state[position], moments, strict=True):
            array[rows] = moment
    step.commit()


def expected(signature: Signature, *operands: Any) -> Expected:
    """The arrays of the group and then of the optimizer, for gradients that sum exactly."""
    call = UpdateOperands(*operands)
    group, step = call.group, call.step
    tables = [table.data.copy() for table in group.tables]
    state = map_arrays(step.state, np.ndarray.copy)
    tolerances = {id(array): np.zeros(array.shape) for array in (*tables, *sum(state, ()))}
    stepped = stepped_rows(signature, call._replace(skip=True), np.float64)
    for position, rows, values, moments in stepped:
        table, data = group.tables[position], tables[position]
        with np.errstate(all="ignore"):
            for array, moment in zip(state[position], moments, strict=True):
                tolerances[id(array)][rows] = _margin(moment, array[rows])
                array[rows] = moment
            if values is None:
                continue
            margin = _margin(values, read_rows(table, rows))
            # A 16-bit value may land on either side if the margin spans the noise's threshold.
            low, data[rows], high = (
                stored(values + side * margin, step, position, table, rows) for side in (-1, 0, 1)
            )
            spread = np.abs(high.astype(np.float64) - low)
            if table.dtype == "bfloat16":
                # It is compared as bits, whose distance means nothing across zero.
                spread[(low ^ high) >> 15 == 1] = np.inf
            tolerances[id(data)][rows] = spread
    arrays = (*tables, *group.arrays()[len(tables) :], *sum(state, ()), np.array([step.number]))
    return Expected(arrays, tuple(tolerances.get(id(array), 0.0) for array in arrays))


def _margin(new: Any, old: Any) -> Any:
    margin = RELATIVE_BOUND * (np.abs(new) + np.abs(old)) + SMALLEST_NORMAL
    return np.where(np.isfinite(margin), margin, 0)


def work(signature: Signature, *operands: Any) -> Work:
    call = UpdateOperands(*operands)
    group, indices, grad = call.group, call.indices, call.grad
    passes = {"sgd": 2, "rowwise_adagrad": 2, "adagrad": 4, "adam": 6}[signature["optimizer"]]
    if signature["lazy"]:
        size = bytes_looked_up(group, len(indices))
        values = len(indices) * group.format.width // len(group.dims)
    else:
        size = sum(table.nbytes for table in group.tables)
        values = sum(table.rows * table.dim for table in group.tables)
    return Work(passes * size + indices.nbytes + grad.nbytes, 2 * passes * values)


def reference_cost(signature: Signature, threads: int) -> float:
    per_lookup = 0.3 + 0.008 * mean_dim(signature)
    sweep = 0 if signature["lazy"] else 0.005 * signature["table_bytes"]
    return float(250 * len(signature["features"]) + signature["lookups"] * per_lookup + sweep)


SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=UpdateOperands,
    options={
        **GROUP_OPTIONS,
        **BAG_OPTIONS,
        "mode": MODE_OPTION,
        "optimizer": Option("sgd"),
        "lazy": Option(True),
        "coupled_decay": Option(False),
    },
    guard=guard,
    describe=describe,
    reference=reference,
    reference_cost=reference_cost,
    diagnose=lambda signature, *operands: diagnose_features(signature, UpdateOperands(*operands)),
    expected=expected,
    work=work,
    writes=("group", "optimizer"),
    scratch=lambda signature, *operands: scratch(signature, UpdateOperands(*operands)),
    cases=Examples(__package__, "update_cases").update_cases,
    workloads=Examples(__package__, "update_workloads").UPDATE_WORKLOADS,
)
table_batched_update = core_op(SPEC, prepare, type(None))
