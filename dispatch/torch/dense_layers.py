"""`nn.Linear` on the op `linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .calls import HALVES, KERNEL, PYTORCH, Wrapper, call, registered, way_for
from .layouts import FLOATS, table_over
from .packed_weights import forget, packed_weight

# The kernels sum in float32.
SUMMED_TYPES = (torch.float32, *HALVES)


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None, layout: str, dense: str | None
) -> Tensor:
    """With `dense`, a float weight's packed copy. Without, the table that `layout` describes."""
    held = packed_weight(weight, dense) if dense else table_over(weight, layout)
    result = call("linear", input, (input, held, bias), {})
    return result if input.dtype is torch.float32 else result.to(input.dtype)


LINEAR = registered(
    linear, lambda input, weight, *_: input.new_empty((*input.shape[:-1], weight.shape[0]))
)


class Linear(nn.Linear):
    """`torch.nn.Linear`. In `eval()` mode, a call that needs no gradient runs as `dense`."""

    __module__ = "dispatch.torch"
    dense = "float32"

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102  TorchScript leaves out just this branch.
            if not self.training:
                weight, bias = self._parameters.get("weight"), self.bias
                way = _way_for(input, weight, bias)
                if way is not PYTORCH:
                    run = linear if way is KERNEL else LINEAR
                    return run(input, weight, bias, FLOATS, self.dense)
        return F.linear(input, self.weight, self.bias)

    def train(self, mode: bool = True) -> Any:
        if mode:
            forget(self._parameters.get("weight"))
        return super().train(mode)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dense={self.dense}"


def _way_for(input: Any, weight: Any, bias: Any) -> str:
    """PyTorch gets whatever it would do differently, which includes raising its own errors."""
    if weight is None or isinstance(weight, Wrapper) or not isinstance(input, Tensor):
        return PYTORCH
    way = way_for(weight, input)
    if way is PYTORCH or torch.is_autocast_enabled("cpu"):
        return PYTORCH
    dtype, shape = weight.dtype, weight.shape
    for each in (input, weight) if bias is None else (input, weight, bias):
        if not each.is_cpu or each.dtype is not dtype or each.layout is not torch.strided:
            return PYTORCH
        if each.requires_grad and torch.is_grad_enabled():
            return PYTORCH
    if input.is_nested or dtype not in SUMMED_TYPES or input.shape[-1:] != shape[1:]:
        return PYTORCH
    return way if bias is None or bias.shape == shape[:1] else PYTORCH
