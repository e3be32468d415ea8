"""What an op's operands and parameters mean, so that no tool has to guess or count positions."""

from __future__ import annotations

import enum
import typing
from typing import Annotated, Any

from ..arrays.holders import Array


class Role(enum.Enum):
    """Marks an annotation, as in `Annotated[Table, Role.TABLE]`. Options and sizes have none."""

    TABLE = "a table or a group, whose rows the ids name"
    IDS = "rows to look up; `prepare` uses only the size class of their number"
    WEIGHTS = "one weight for each id"
    OFFSETS = "where each bag starts among the ids, or each row among jagged values"
    LENGTHS = "how long each bag or jagged row is"
    ROW_BAGS = "bags of a table's rows, in any form; the operand of the same name is a `Jagged`"
    PERMUTATION = "positions, in a new order"
    LEFT_MATRIX = "[..., M, K]"
    RIGHT_MATRIX = "[..., K, N], which may be packed"
    GRADIENT = "the gradient of a look-up's result"
    SLOTS = "a hash table, which is empty if it is zeros"
    VALUES = "any other data"


Ids = Annotated[Array, Role.IDS]
Weights = Annotated[Array, Role.WEIGHTS]
Offsets = Annotated[Array, Role.OFFSETS]
Lengths = Annotated[Array, Role.LENGTHS]
Permutation = Annotated[Array, Role.PERMUTATION]
LeftMatrix = Annotated[Array, Role.LEFT_MATRIX]
RightMatrix = Annotated[Array, Role.RIGHT_MATRIX]
Gradient = Annotated[Array, Role.GRADIENT]
Values = Annotated[Array, Role.VALUES]


def roles_in(annotated: Any) -> dict[str, Role]:
    """The roles in the annotations of a function or a NamedTuple class, by name."""
    return {
        name: mark
        for name, hint in typing.get_type_hints(annotated, include_extras=True).items()
        for mark in getattr(hint, "__metadata__", ())
        if isinstance(mark, Role)
    }
