"""`export`: a model as a `dispatch.Program`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from torch import nn

if TYPE_CHECKING:
    from ...program import Program


def export(
    model: nn.Module,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dtype: Any = None,
    dense: str | None = None,
    method: str | None = None,
    select: Callable[[str, nn.Module], bool] | None = None,
    dynamic_shapes: Any = None,
) -> Program:
    """What `model.eval()(*args, **kwargs)` computes, as a program that needs no PyTorch.

    The model is left as it was. The program is run beside it on several batches, and a difference
    is a RuntimeError. An op that no step covers is a NotImplementedError that names its module.

    dtype: store the tables as "int8", "int4", "int2" or a float type.
    dense: store the layers as "float32", "bfloat16" or "int8".
    method: how tables are quantized, as in `Table.from_array`.
    select: given a module's name and the module, says whether `dtype` and `dense` apply to it.
    dynamic_shapes: the free sizes, as in `torch.export`. By default each input's first axis is.
    """
    # These import sympy, which takes longer than all the rest of dispatch.
    from .arguments import Arguments
    from .exporter import exported
    from .storage import Storage

    storage = Storage(model, dtype, dense, method, select)
    return exported(model, Arguments(model, args, kwargs or {}, dynamic_shapes), storage)
