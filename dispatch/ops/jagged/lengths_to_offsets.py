"""`lengths_to_offsets`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays.convert import as_indices, check_ndim, entry
from ...arrays.holders import Array, device_of
from ...arrays.transfers import download
from ...runtime.errors import InvalidInput
from ...runtime.operands import Lengths
from ...runtime.recipes import ALL_AXES
from ...runtime.signature import Signature
from ...runtime.spec import OpSpec, Prepared, Work
from ..definition import Examples, core_op, keyed_by


class LengthsOperands(NamedTuple):
    lengths: Lengths  # Contiguous int32 or int64.


def prepare(lengths: Lengths, *, out: Array = None, backend: str | None = None) -> Prepared:
    """The int64 running sums of `lengths`, from 0 to the total: one more entry than it has.

    As the `offsets` of `embedding_bag`, they go with `include_last_offset=True`.
    """
    array = as_indices(lengths, "lengths", None)
    check_ndim(array, "lengths", 1)
    return (device_of(array), array.dtype, len(array).bit_length()), (array,)


def result(signature: Signature, lengths: Lengths) -> tuple[tuple[int], type]:
    return (len(lengths) + 1,), np.int64


def reference(signature: Signature, lengths: Lengths) -> Array:
    offsets = _running_sums(lengths)
    if lengths.min(initial=0) < 0 or offsets.min() < 0:
        raise InvalidInput
    return offsets


def diagnose(signature: Signature, lengths: Lengths) -> None:
    lengths = download(lengths)
    for position in np.flatnonzero((lengths < 0) | (_running_sums(lengths)[1:] < 0)):
        value = entry(lengths, int(position))
        fault = "which is negative" if value < 0 else "which takes the total past 64 bits"
        raise ValueError(f"lengths has {value} at position {position}, {fault}")


def _running_sums(lengths: Lengths) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


EXAMPLES = Examples(__package__, "cases")
SPEC = OpSpec(
    name="lengths_to_offsets",
    prepare=prepare,
    operands=LengthsOperands,
    guard=lambda call, lengths: (call.passed("lengths", lengths, ALL_AXES),),
    describe=keyed_by("lengths_to_offsets", ["dtype"], ["count"]),
    result=result,
    reference=reference,
    reference_cost=lambda signature, threads: 8 + 0.004 * signature["count"],
    diagnose=diagnose,
    work=lambda signature, lengths: Work(lengths.nbytes + 8 * len(lengths)),
    cases=EXAMPLES.lengths_cases,
    workloads=EXAMPLES.LENGTHS_WORKLOADS,
)
lengths_to_offsets = core_op(SPEC, prepare, NDArray[np.int64])
