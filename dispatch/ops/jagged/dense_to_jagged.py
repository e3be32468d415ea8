"""`dense_to_jagged`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.holders import Array, device_of
from ...arrays.transfers import download
from ...runtime.operands import Offsets, Values
from ...runtime.signature import Signature
from ...runtime.spec import OpSpec, Prepared, Work
from ..bags.faults import check_offsets
from ..definition import Examples, core_op, keyed_by
from .arguments import as_closed_offsets, as_items, item_bytes, slots_in_rows

NAME = "dense_to_jagged"


class UnpaddingOperands(NamedTuple):
    """`offsets` must run from 0 to `total`. A kernel checks that before it allocates a result."""

    dense: Values
    offsets: Offsets
    total: int


def prepare(
    dense: ArrayLike, offsets: Offsets, *, out: Array = None, backend: str | None = None
) -> Prepared:
    """The jagged values in [n, length, ...]: the start of each row, as long as `offsets` says.

    Where a row is longer than `dense` allows, the rest is zeros.
    """
    items = as_items(dense, "dense", 2)
    device = device_of(items)
    edges = as_closed_offsets(offsets, device)
    if len(edges) != len(items) + 1:
        raise ValueError(
            f"offsets has {len(edges)} entries, but {len(items)} rows need {len(items) + 1}"
        )
    total = max(int(download(edges)[-1]), 0)
    return (device, items.itemsize, item_bytes(items, 2), total.bit_length()), (items, edges, total)


def result(
    signature: Signature, dense: Array, offsets: Offsets, total: int
) -> tuple[tuple[int, ...], Any]:
    return (total, *dense.shape[2:]), dense.dtype


def diagnose(signature: Signature, dense: Array, offsets: Offsets, total: int) -> None:
    check_offsets(offsets, len(dense), total, "values")


def reference(signature: Signature, dense: Array, offsets: Offsets, total: int) -> Array:
    diagnose(signature, dense, offsets, total)
    values = np.zeros(*result(signature, dense, offsets, total))
    rows, slots = slots_in_rows(np.minimum(np.diff(offsets).astype(np.int64), dense.shape[1]))
    values[offsets[rows] + slots] = dense[rows, slots]
    return values


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=UnpaddingOperands,
    describe=keyed_by(NAME, ["itemsize", "item_bytes"], ["items"]),
    result=result,
    reference=reference,
    reference_cost=lambda s, threads: 40 + s["items"] * (0.03 + s["item_bytes"] / 3000),
    diagnose=diagnose,
    work=lambda s, dense, offsets, total: Work(2 * total * s["item_bytes"] + offsets.nbytes),
    cases=EXAMPLES.unpadding_cases,
    workloads=EXAMPLES.UNPADDING_WORKLOADS,
)
dense_to_jagged = core_op(SPEC, prepare, NDArray[Any])
