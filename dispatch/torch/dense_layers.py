"""`nn.Linear` on the op `linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled, nn
from torch.nn import functional as F

from ..runtime.calls import call_for_tensors
from .calls import (
    HALVES,
    KERNEL,
    PLAIN_TENSORS,
    PYTORCH,
    Wrapper,
    refuse_quantizer,
    registered,
    way_for,
)
from .layouts import FLOATS, table_over
from .packed_weights import forget, packed_weight
from .private import TRACERS_TENSORS

# The kernels sum in float32.
SUMMED_TYPES = (torch.float32, *HALVES)
INPUT_KINDS = (*PLAIN_TENSORS, *TRACERS_TENSORS)


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None, layout: str, dense: str | None
) -> Tensor:
    """With `dense`, a float weight's packed copy. Without, the table that `layout` describes."""
    held = packed_weight(weight, dense) if dense else table_over(weight, layout)
    result = call_for_tensors("linear", (input, held, bias), {})
    return result if input.dtype is torch.float32 else result.to(input.dtype)


LINEAR = registered(
    linear, lambda input, weight, *_: input.new_empty((*input.shape[:-1], weight.shape[0]))
)


class Linear(nn.Linear):
    """`torch.nn.Linear`. In `eval()` mode, a call that needs no gradient runs as `dense`."""

    __module__ = "dispatch.torch"
    dense = "float32"

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # TorchScript leaves out just this branch.
            result = None if self.training else _served(self._parameters, input, self.dense)
            if result is not None:
                return result
        return F.linear(input, self.weight, self.bias)

    def train(self, mode: bool = True) -> Any:
        if mode:
            forget(self._parameters.get("weight"))
        return super().train(mode)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "qconfig":
            refuse_quantizer(value, nn.Linear, "dense")
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dense={self.dense}"


def _served(parameters: dict[str, Any], input: Any, dense: str) -> Tensor | None:
    """None for whatever PyTorch would do differently, which includes raising its own errors."""
    weight, bias = parameters.get("weight"), parameters.get("bias")
    if weight is None or "bias" not in parameters or isinstance(weight, Wrapper):
        return None
    way = way_for(weight, input)
    if way is PYTORCH or not (type(input) in INPUT_KINDS and input.is_cpu and weight.is_cpu):
        return None
    dtype, last = weight.dtype, weight if bias is None else bias
    if not (input.dtype is dtype is last.dtype) or dtype not in SUMMED_TYPES or input.is_nested:
        return None
    if is_grad_enabled() and (input.requires_grad or weight.requires_grad or last.requires_grad):
        return None
    if is_autocast_enabled("cpu"):
        return None
    try:
        return (linear if way is KERNEL else LINEAR)(input, weight, bias, FLOATS, dense)
    except (TypeError, ValueError):  # Checking shapes and layouts here would slow every call.
        return None
