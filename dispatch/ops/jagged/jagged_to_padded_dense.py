"""`jagged_to_padded_dense`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays.convert import as_int, type_name
from ...arrays.holders import Array, device_of
from ...arrays.transfers import download
from ...arrays.wording import quoted
from ...runtime.operands import Offsets, Values
from ...runtime.signature import Signature
from ...runtime.spec import OpSpec, Prepared, Work
from ..bags.faults import check_offsets
from ..definition import Examples, core_op, keyed_by
from .arguments import as_closed_offsets, as_items, item_bytes, slots_in_rows

NAME = "jagged_to_padded_dense"


class PaddingOperands(NamedTuple):
    """`offsets` must run from 0 to the length of the contiguous `values`."""

    values: Values
    offsets: Offsets
    max_length: int
    padding: bytes  # One element.


def prepare(
    values: ArrayLike,
    offsets: Offsets,
    max_length: int | None = None,
    padding_value: Any = 0,
    *,
    out: Array = None,
    backend: str | None = None,
) -> Prepared:
    """Lay n jagged rows out as [n, max_length, ...]. Row i is `values[offsets[i]:offsets[i + 1]]`.

    Long rows are cut and short ones padded. `max_length` defaults to the longest row's.
    """
    items = as_items(values, "values", 1)
    device = device_of(items)
    edges = as_closed_offsets(offsets, device)
    if max_length is None:
        known = download(edges)
        check_offsets(known, len(known) - 1, len(items), "values")
        width = int(np.diff(known).max(initial=0))
    elif (width := as_int(max_length, "max_length")) < 0:
        raise ValueError(f"max_length must not be negative, but it is {width}")
    elif width >> 62:
        raise ValueError(
            f"max_length is {width}, too long for any array; None fits the longest row"
        )
    key = (device, items.itemsize, item_bytes(items, 1), ((len(edges) - 1) * width).bit_length())
    return key, (items, edges, width, _padding(padding_value, items.dtype))


def _padding(value: Any, dtype: np.dtype[Any]) -> bytes:
    if type(value) is int and value == 0:
        return bytes(dtype.itemsize)
    try:
        # NumPy would make NaN of None, parse a string, and drop an imaginary part with a warning.
        is_float = "float" in type_name(dtype)  # Those of ml_dtypes have the kind "V".
        if is_float or dtype.kind in "biuc":
            kind = np.asarray(value).dtype.kind
            if value is None or kind in "SU" or (kind == "c" and dtype.kind != "c"):
                raise TypeError
        # Not `catch_warnings`, which changes every thread's filters.
        with np.errstate(all="raise", under="ignore"):
            element = np.array(value, dtype)
            may_round = is_float or dtype.kind in "cmM" or dtype.type is np.void
            if element.ndim == 0 and (may_round or element.astype(object) == value):
                return element.tobytes()
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise ValueError(f"padding_value {quoted(value)} is not a value of {dtype}")


def result(
    signature: Signature, values: Array, offsets: Offsets, width: int, _: bytes
) -> tuple[tuple[int, ...], Any]:
    return (len(offsets) - 1, width, *values.shape[1:]), values.dtype


def diagnose(signature: Signature, values: Array, offsets: Offsets, *_: Any) -> None:
    check_offsets(offsets, len(offsets) - 1, len(values), "values")


def reference(
    signature: Signature, values: Array, offsets: Offsets, width: int, padding: bytes
) -> Array:
    diagnose(signature, values, offsets)
    dense = np.zeros(*result(signature, values, offsets, width, padding))
    if any(padding):
        dense[...] = np.frombuffer(padding, values.dtype)[0]
    rows, slots = slots_in_rows(np.minimum(np.diff(offsets).astype(np.int64), width))
    dense[rows, slots] = values[offsets[rows] + slots]
    return dense


def work(signature: Signature, values: Array, offsets: Offsets, width: int, _: bytes) -> Work:
    written = (len(offsets) - 1) * width * signature["item_bytes"]
    return Work(min(values.nbytes, written) + written + offsets.nbytes)


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name=NAME,
    prepare=prepare,
    operands=PaddingOperands,
    describe=keyed_by(NAME, ["itemsize", "item_bytes"], ["items"]),
    result=result,
    reference=reference,
    reference_cost=lambda s, threads: 40 + s["items"] * (0.02 + s["item_bytes"] / 3000),
    diagnose=diagnose,
    work=work,
    cases=EXAMPLES.padding_cases,
    workloads=EXAMPLES.PADDING_WORKLOADS,
)
jagged_to_padded_dense = core_op(SPEC, prepare, NDArray[Any])
