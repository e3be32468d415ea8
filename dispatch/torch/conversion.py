"""`convert` and `restore`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..arrays.convert import as_choice
from ..ops.training.table_batched_update import TRAINABLE_TYPES
from ..optim import Optimizer
from ..tables.dense import DENSE_TYPES
from ..tables.encoding import as_method
from ..tables.formats import row_format
from ..tables.table_arguments import as_table_type
from .checkpoints import add_hooks, remove_hooks, stored_weights
from .dense_conversion import Layers, restore_layer
from .modules import Holder, TableModule
from .pages import ask_for_huge_pages
from .planning import Plan
from .row_gradient import RowGradient
from .stored_weight import store, stored_in
from .torch_optimizers import step_tables_of


def convert(
    model: nn.Module,
    *,
    dtype: Any = None,
    dense: str | None = None,
    method: str | None = None,
    optimizer: Optimizer | torch.optim.Optimizer | None = None,
    select: Callable[[str, nn.Module], bool] | None = None,
) -> Any:
    """Put a model's embedding modules on our kernels, in place, and return it.

    Modules and Parameters keep their identity. Those that cannot be converted faithfully stay,
    with one warning. After an error, nothing has changed.

    dtype: store the tables as "int8", "int4", "int2" or a float type. Weights and results still
        look as they did.
    dense: run `nn.Linear` as "float32", "bfloat16" or "int8" in `eval()` mode, when no gradient
        is needed.
    method: how to quantize, as for `Table.from_array`.
    optimizer: the model's own PyTorch optimizer, whose `step` then gives the tables to our kernel,
        or a rule from `dispatch.optim` to step them with.
    select: takes a module's name and the module, and says whether to change it.
    """
    dtype, dense = checked_types(model, dtype, dense, method, select)
    if not isinstance(optimizer, Optimizer | torch.optim.Optimizer | None):
        raise TypeError(
            f"optimizer must come from torch.optim or dispatch.optim, not {optimizer!r:.80}"
        )
    if optimizer is not None and dtype not in (None, *TRAINABLE_TYPES):
        raise ValueError(f"{dtype} tables cannot be trained; pass dtype or optimizer")
    with torch.inference_mode(False):
        plan = Plan(model, dtype, method, optimizer, select)
    layers = Layers(plan, dense)
    for title, notes in plan.notes().items():
        lines = (f"\n  {name or 'the model'}: {note}" for name, note in notes.items())
        warnings.warn(f"{title}:{''.join(lines)}", stacklevel=2)

    for change in plan.changes.values():
        if change.apply is not None:
            change.apply()
    layers.apply()
    for weight, stored in plan.stored.items():
        store(weight, stored)
    for module in plan.names:
        if not isinstance(module, Holder) and any(stored_weights(module)):
            add_hooks(module)
    for module, fused in plan.rules.items():
        module.set_rule(fused)
    for module in plan.stepped:
        module.keeps_rows = True
    if plan.stepped:
        step_tables_of(optimizer, plan.stepped)
    for change in plan.changes.values():
        for weight in change.weights:
            ask_for_huge_pages(stored_in(weight))
    return model


def restore(model: nn.Module) -> Any:
    """Make a model's converted modules PyTorch's own again, in place, and return it.

    Weights become float tensors of the values that they held, and keep their identity. Rules from
    `dispatch.optim` are dropped, with their state.
    """
    _check_model(model)
    modules = list(model.modules())
    weights = [weight for module in modules for _, weight in stored_weights(module)]
    with torch.inference_mode(False):
        values = {weight: weight.detach().clone() for weight in weights}
    for module in modules:
        remove_hooks(module)
        restore_layer(module)
        if isinstance(module, TableModule) and module.original is not None:
            _restore_class(module)
    for weight, floats in values.items():
        store(weight, floats)
    for parameter in model.parameters():
        if type(parameter.grad) is RowGradient:
            parameter.grad = parameter.grad.as_dense()
    return model


def _restore_class(module: TableModule) -> None:
    module.set_rule(None)
    if "original" in vars(type(module)):  # A user's subclass keeps its code.
        module.restore()
        module.__class__ = module.original


def checked_types(
    model: Any, dtype: Any, dense: Any, method: Any, select: Any
) -> tuple[str | None, str | None]:
    """`dtype` and `dense` by name, once the arguments that `export` has too have been checked."""
    _check_model(model)
    dtype = None if dtype is None else as_table_type(dtype)
    as_method(method, row_format(dtype or "float32"))
    if not (select is None or callable(select)):
        raise TypeError(f"select must be a function of a name and a module, not {select!r:.80}")
    return dtype, None if dense is None else as_choice(dense, "dense", DENSE_TYPES)


def _check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
