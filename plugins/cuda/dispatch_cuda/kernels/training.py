"""Optimizer steps and gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from dispatch.plugin import Signature, Step, Table, TableGroup, options_for

from ..arrays import CudaArray, output, row_stride
from ..native import library
from .bags import bytes_from_group, bytes_from_table, described, pooling_of
from .common import BOUNDS, ROW_OPTIONS, kernel, rows_of

RULES = ("sgd", "adagrad", "rowwise_adagrad", "adam")


def _gradient(grad: CudaArray) -> Any:
    return library.Gradient(grad.address, *grad.shape, row_stride(grad) // grad.itemsize)


def _update(signature: Signature, group: TableGroup, *operands: Any) -> None:
    *bags, grad, step, skip = operands
    for position, table in enumerate(group.tables):
        if any(array.is_read_only for array in (table.data, *step.state[position])):
            raise ValueError(f"table {position} is read-only, or its optimizer state is")
    features, tables, _ = described(group)
    trained = [
        (rows, rate, *state, None, None)[:4]
        for rows, rate, state in zip(tables, step.rates, step.state, strict=True)
    ]
    pooling, settings = pooling_of(signature), _settings(signature["optimizer"], step)
    library.table_batched_update(pooling, features, trained, *bags, _gradient(grad), settings, skip)
    step.commit()


def _settings(rule: str, step: Step) -> Any:
    rates = (step.eps, step.weight_decay, step.beta1, step.beta2)
    return library.Step(RULES.index(rule), step.seed, step.number, *rates)


def _rows_backward(
    signature: Signature,
    rows: int,
    indices: CudaArray,
    offsets: CudaArray,
    count: int,
    weights: CudaArray | None,
    grad: CudaArray,
    padding: int,
    skip: bool,
    table: Table | None = None,
) -> tuple[CudaArray, ...]:
    dim, results = grad.shape[1], []

    def allocate(used: int) -> list[CudaArray]:
        results.append(output(None, (used,), np.int64))
        results.append(output(None, (used, dim), np.float32))
        return results

    unread = (0, 0, rows, dim, 0, 0, library.Storage.float32, False)
    source = library.Rows(*unread) if table is None else rows_of(table)
    bags = (indices, offsets, count, weights)
    library.embedding_bag_backward(
        pooling_of(signature), source, *bags, _gradient(grad), padding, skip, allocate
    )
    return tuple(results)


def _weights_backward(
    signature: Signature, table: Table, *operands: Any, out: CudaArray | None = None
) -> CudaArray:
    *bags, grad, padding, skip = operands
    out = output(out, bags[0].shape, np.float32)
    library.per_sample_weights_backward(
        pooling_of(signature), rows_of(table), *bags, _gradient(grad), padding, skip, out
    )
    return out


GRADIENT_OPTIONS = (*ROW_OPTIONS, *BOUNDS, "mode=mean", "padded")
UPDATE_OPTIONS = (
    *BOUNDS,
    *("weighted", "remapped", "direct=False"),
    *options_for("dtype", "float16", "bfloat16"),
    *options_for("mode", "mean", "none", "mixed"),
    *options_for("optimizer", "adagrad", "rowwise_adagrad", "adam"),
)
KERNELS = [
    kernel(
        "table_batched_update",
        _update,
        lambda s: 4 * bytes_from_group(s),
        options=UPDATE_OPTIONS,
    ),
    kernel(
        "embedding_bag_backward",
        _rows_backward,
        lambda s: 8 * s["lookups"] * s["dim"],
        options=(*GRADIENT_OPTIONS, "mode=max", "weighted"),
    ),
    kernel(
        "per_sample_weights_backward",
        _weights_backward,
        bytes_from_table,
        options=GRADIENT_OPTIONS,
    ),
]
