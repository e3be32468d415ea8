"""What the kernels' declarations share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dispatch.plugin import API_1_OPTIONS, Kernel, Runner, Signature, Table, row_format, row_options

from ..arrays import row_stride
from ..native import BACKEND, library

ROW_OPTIONS = row_options(lambda row: row.element in library.Storage.__members__)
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
        options=(API_1_OPTIONS, *more.pop("options", ())),
        **more,
    )


def refuse_float64(*dtypes: str) -> str | None:
    return "it has no float64 kernel for this op" if "float64" in dtypes else None


def refuse_tables(signature: Signature, threads: int) -> str | None:
    """For a call on one table or on a group."""
    tables = signature.facts.get("tables") or [(signature["dtype"], signature["layout"], 0)]
    elements = {row_format(dtype, layout).element for dtype, layout, _ in tables}
    unknown = elements - library.Storage.__members__.keys()
    return f"it has no {min(unknown)} kernel for this op" if unknown else None


def rows_of(table: Table) -> Any:
    """A table as the kernels read it. It holds addresses only, so the table must outlive it."""
    form, data, params = table.format, table.data, table.arrays()[-1]
    addresses = (data.address + form.values_start, params.address + form.params_start)
    strides = map(row_stride, (data, params))
    storage = getattr(library.Storage, form.row.element)
    return library.Rows(*addresses, table.rows, form.dim, *strides, storage, form.has_half_params)
