"""A model's graph of ATen ops, from `torch.export`."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...runtime.devices import to_host
from ...tables.table import Table
from ..stored_weight import StoredWeight
from .arguments import Arguments, Leaf, mapped_result, result_leaves
from .aten import KEPT_WHOLE
from .sizes import NO_LIMIT

# The model's name in the module that is traced.
MODEL = "model"


class Trace(NamedTuple):
    """`exported` has no op that writes. It takes `counts[i]` tensors for leaf i.

    `structure` is the model's result, with None at the leaves. `tables` has the Table of each
    stored weight, by the address of the tensor that stood in for it.
    """

    exported: Any
    leaves: Sequence[Leaf]
    counts: list[int]
    structure: Any
    tables: dict[int, Table]


class _Flattened(nn.Module):
    def __init__(self, model: nn.Module, forward: Any) -> None:
        super().__init__()
        self.add_module(MODEL, model)
        self.run = forward

    def forward(self, tensors: list[Tensor]) -> Any:
        return self.run(iter(tensors))


def trace(model: nn.Module, arguments: Arguments, leaves: Sequence[Leaf]) -> Trace:
    tensors, free, counts, structures = [], [], [], []
    has_bags = not all(isinstance(leaf.value, Tensor) for leaf in leaves)
    for _, value, named in leaves:
        dims = {axis: _unnamed(dim) for axis, dim in named.items()} if has_bags else named
        if isinstance(value, Tensor):
            # A copy, since the trace would take two inputs with one memory for one input.
            given, frees = [value.clone(memory_format=torch.contiguous_format)], [dims or None]
        else:
            given = value.placeholders()
            frees = [{1: dims[0]} if dims else None, *[{0: torch.export.Dim.AUTO}] * len(given[1:])]
        tensors += given
        free += frees
        counts.append(len(given))

    def forward(given: Iterator[Tensor]) -> list[Any]:
        values = [
            next(given) if isinstance(x, Tensor) else x.for_trace(given) for _, x, _ in leaves
        ]
        result = arguments.call(model, values)
        structures.append(mapped_result(result, lambda _: None))
        return result_leaves(result)

    decompositions = torch.export.default_decompositions()
    for name in KEPT_WHOLE:
        decompositions.pop(getattr(torch.ops.aten, name).default, None)
    # The warnings are about PyTorch's own code, and the wrapper.
    quietly = warnings.catch_warnings(action="ignore")
    with _stand_ins(model) as tables, _free_lengths(model), torch.no_grad(), quietly:
        flattened = _Flattened(model, forward)
        exported = torch.export.export(flattened, (tensors,), dynamic_shapes=(free,), strict=False)
        exported = exported.run_decompositions(decompositions)
    return Trace(exported, leaves, counts, structures[-1], tables)


def _unnamed(dim: Any) -> Any:
    """PyTorch would want each feature's offsets declared in terms of a named batch."""
    if not hasattr(dim, "__name__"):
        return dim
    return torch.export.Dim.DYNAMIC(min=dim.min, max=dim.max if dim.max < NO_LIMIT else None)


@contextlib.contextmanager
def _free_lengths(model: nn.Module) -> Iterator[None]:
    """Python makes a plain int of `len(x)`, which would fix the batch size."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)

    forwards = {inspect.unwrap(type(module).forward) for module in model.modules()}
    spaces = [getattr(forward, "__globals__", {}) for forward in forwards]
    changed = [
        space
        for space in spaces
        if space.get("__name__", "").partition(".")[0] not in ("torch", "dispatch")
        and space.setdefault("len", length) is length
    ]
    try:
        yield
    finally:
        for space in changed:
            space.pop("len", None)


@contextlib.contextmanager
def _stand_ins(model: nn.Module) -> Iterator[dict[int, Table]]:
    """While it lasts, each stored weight is a plain tensor of its shape, which takes no memory."""
    holders = [held for m in model.modules() for held in (m._parameters, m._buffers)]
    places = [
        (held, name, x) for held in holders for name, x in held.items() if type(x) is StoredWeight
    ]
    stand_ins = {
        weight: nn.Parameter(
            torch.empty((), dtype=weight.dtype, device=weight.device).expand(weight.shape), False
        )
        for *_, weight in places
    }
    try:
        for held, name, weight in places:
            held[name] = stand_ins[weight]
        yield {x.data_ptr(): to_host(weight.table) for weight, x in stand_ins.items()}
    finally:
        for held, name, weight in places:
            held[name] = weight
