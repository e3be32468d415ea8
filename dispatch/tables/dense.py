"""How a model's dense layers are stored for `linear`."""

from __future__ import annotations

from typing import Any

from ..arrays.convert import as_choice
from .packed import PackedMatrix, pack
from .table import Table
from .table_arguments import as_real_matrix

DENSE_TYPES = ("float32", "bfloat16", "int8")
# With fewer outputs, most of a panel would be padding.
FEWEST_PACKED_OUTPUTS = 8
# Below any of these, rounding costs accuracy and saves next to no time.
FEWEST_INPUTS, FEWEST_OUTPUTS, FEWEST_WEIGHTS = 32, 16, 4096


def layer_weight(weight: Any, dense: str) -> PackedMatrix | Table:
    """A copy of an [out, in] weight, in the form that `linear` reads fastest.

    It has the type `dense`, unless the layer is small.
    """
    as_choice(dense, "dense", DENSE_TYPES)
    matrix = as_real_matrix(weight, "weight")
    outputs, inputs = matrix.shape
    if outputs < FEWEST_PACKED_OUTPUTS:
        return Table.from_array(matrix, "float32")
    is_small = inputs < FEWEST_INPUTS or outputs < FEWEST_OUTPUTS or matrix.size < FEWEST_WEIGHTS
    return pack(matrix.T, "float32" if is_small else dense)
