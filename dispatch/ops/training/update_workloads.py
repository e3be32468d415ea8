"""Random calls of `table_batched_update`, for its cases and as its workloads."""

from __future__ import annotations

import numpy as np

from ...optim import SGD, Adagrad, Adam, Optimizer, RowwiseAdagrad
from ...runtime.spec import Arguments, Workload
from ...tables.group import TableGroup
from ...workloads.samples import random_feature_bags, random_table


def random_optimizer(
    kind: int, rng: np.random.Generator, resumed_on: TableGroup | None
) -> Optimizer:
    optimizer = (
        SGD(0.1, seed=7),
        Adagrad(0.1, 1e-3),
        RowwiseAdagrad(0.1, 1e-3, 0.25 if resumed_on else 0),
        Adam(0.1, (0.8, 0.95), 1e-3, 0.25 if resumed_on else 0),
    )[kind]
    if resumed_on:
        optimizer.begin(resumed_on).commit()
        optimizer.step = 5
        for array in optimizer.arrays()[:-1]:
            array[...] = rng.random(array.shape)
    return optimizer


def random_update(
    rng: np.random.Generator,
    group: TableGroup,
    optimizer: Optimizer,
    batch: int,
    mode: str = "sum",
    index_type: str = "int64",
    weighted: bool = False,
) -> Arguments:
    """Gradients, weights and lengths are small binary fractions, so that every sum is exact."""
    lengths = rng.choice([0, 1, 2, 4, 8], (len(group.dims), batch))
    indices, offsets = random_feature_bags(rng, group, lengths, index_type)
    shape = (len(indices), group.dims[0]) if mode == "none" else (batch, sum(group.dims))
    grad = rng.integers(-16, 17, shape).astype(np.float32) / 8
    weights = rng.integers(-4, 5, len(indices)).astype(np.float32) / 2 if weighted else None
    return Arguments(
        group, indices, offsets, grad, optimizer, mode=mode, per_sample_weights=weights
    )


def _update_workload(kind: int, dtype: str, rows: int, batch: int) -> Workload:
    def make(rng: np.random.Generator) -> list[Arguments]:
        group = TableGroup([random_table(rng, rows, 64, dtype) for _ in range(8)])
        optimizer = random_optimizer(kind, rng, None)
        return [random_update(rng, group, optimizer, batch) for _ in range(8)]

    rule = ("SGD", "Adagrad", "row-wise Adagrad", "Adam")[kind]
    return Workload(f"{rule}, batch {batch:,}, 8 x {dtype}[{rows:,}, 64]", make)


UPDATE_WORKLOADS = (
    _update_workload(0, "float32", 100, 16),
    _update_workload(2, "float32", 50_000, 1024),
    _update_workload(3, "bfloat16", 50_000, 1024),
)
