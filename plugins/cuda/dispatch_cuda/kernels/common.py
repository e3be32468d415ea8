"""What the kernels' declarations share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dispatch.plugin import Kernel, Runner, Signature, Table, options_for, row_options

from ..arrays import row_stride
from ..native import BACKEND, library

# Uploading makes a table's rows contiguous.
ROW_OPTIONS = ("direct=False", *row_options(lambda row: row.element in library.Storage.__members__))
BOUNDS = (*options_for("bounds", "skip", "warn", "wrap"), "unsigned")
# Round figures for a data-centre GPU. They rank only our products against cuBLAS's.
CALL_MICROSECONDS = 20
BYTES_PER_MICROSECOND = 1_000_000


def kernel(op: str, run: Runner, moved_bytes: Callable[[Signature], float], **more: Any) -> Kernel:
    """`run` takes the signature, the operands and `out`."""
    return Kernel(
        op=op,
        name=f"{op}_{BACKEND}",
        bind=lambda signature, launch: functools.partial(run, signature),
        cost=lambda signature, _: (
            CALL_MICROSECONDS + moved_bytes(signature) / BYTES_PER_MICROSECOND
        ),
        out="contiguous",
        **more,
    )


def rows_of(table: Table) -> Any:
    """A table as the kernels read it. It holds addresses only, so the table must outlive it."""
    form, data, params = table.format, table.data, table.arrays()[-1]
    addresses = (data.address + form.values_start, params.address + form.params_start)
    strides = map(row_stride, (data, params))
    storage = getattr(library.Storage, form.row.element)
    return library.Rows(*addresses, table.rows, form.dim, *strides, storage, form.has_half_params)
