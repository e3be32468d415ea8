"""The ways of a call: straight to a kernel, as an op for whoever is tracing, or to PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from ..runtime.calls import call_beside, call_for_tensors
from .private import (
    TRACERS_TENSORS,
    active_modes,
    is_in_forward_mode,
    is_in_functorch,
    is_jit_tracing,
    no_torch_function,
    quantizers_types,
)

HALVES = {torch.float16: "float16", torch.bfloat16: "bfloat16"}
PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
KERNEL, OP, PYTORCH = "kernel", "op", "PyTorch"
_COUNTING = np.arange(1 << 16, dtype=np.int64)


class Wrapper(Tensor):
    """A tensor of ours that has no memory of its own. Subclasses see each op that reaches it."""

    __torch_function__ = no_torch_function
    is_table = False  # Whether the kernels can read it.

    def __dispatch_values__(self) -> Tensor:
        return self.detach().clone()

    def numpy(self, *, force: bool = False) -> Any:
        """Read-only, since it is a copy and a write to it would be lost."""
        array = self.clone().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self.__dispatch_values__().tolist()

    def __format__(self, form: str) -> str:
        return format(self.__dispatch_values__(), form) if form or not self.ndim else repr(self)

    def __dlpack__(self, **options: Any) -> Any:
        raise BufferError(f"a {type(self).__name__} has no memory to share; export its clone()")


def call(op: str, beside: Tensor, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Run an op where a tensor lies, for tensors as results."""
    if beside.is_cpu:
        return call_for_tensors(op, args, options)
    return call_beside(beside, op, args, options)


def way_for(table: Any, ids: Any) -> str:
    """An op is for `torch.compile`, `torch.export` and modes, which would miss a kernel's work.

    Other tracers and transforms, and other people's tensor subclasses, know only PyTorch's ops.
    """
    kind = type(table)
    is_readable = kind in PLAIN_TENSORS or (isinstance(table, Wrapper) and table.is_table)
    if is_dynamo_compiling():
        return OP if is_readable else PYTORCH
    if is_jit_tracing() or is_in_functorch() or is_in_forward_mode():
        return PYTORCH
    if is_readable and type(ids) is Tensor and not (active_modes() or table.is_meta):
        return KERNEL
    if isinstance(ids, Proxy) or is_exporting_to_onnx():
        return PYTORCH
    return OP if is_readable or kind in TRACERS_TENSORS else PYTORCH


def is_traced(tensor: Tensor) -> bool:
    return way_for(tensor, tensor) is not KERNEL


def is_exporting_to_onnx() -> bool:
    onnx = sys.modules.get("torch.onnx")
    return onnx is not None and bool(onnx.is_in_onnx_export())


def needs_restoring(what: str) -> RuntimeError:
    return RuntimeError(f"{what}; call dispatch.torch.restore(model) first")


def refuse_script() -> NoReturn:
    """Saving a stored weight there would crash. Pickles name this function."""
    raise needs_restoring("TorchScript and ONNX cannot hold a stored table or a fused optimizer")


def refuse_quantizer(qconfig: Any, original: type, option: str) -> None:
    """Quantizers give each module a `qconfig`, but then change only those of an exact class."""
    if qconfig is not None or original in quantizers_types():
        raise needs_restoring(
            "this quantizer would pass over a converted module; quantize with"
            f" convert(model, {option}=...), or else"
        )


def counting(count: int, beside: Tensor) -> Any:
    """The numbers below `count`, for a kernel. They may be shared, so nothing may write to them."""
    if count <= len(_COUNTING) and beside.is_cpu:
        return _COUNTING[:count]  # Making them would add a third to a small look-up.
    return torch.arange(count, device=beside.device)


def registered(
    function: Callable[..., Any], shapes: Callable[..., Any], name: str = "", *, waits: bool = False
) -> Any:
    """`function` as an op. One that `waits` for a GPU must stay out of CUDA graphs."""
    name = f"dispatch::{name or function.__name__}"
    tags = [torch.Tag.cudagraph_unsafe] if waits else []
    op = torch.library.custom_op(name, function, mutates_args=(), tags=tags)
    op.register_fake(shapes)
    return op


def summed_type(table: Tensor) -> torch.dtype:
    """The type that kernels sum a table's rows in, and take weights and gradients in."""
    return torch.float64 if table.dtype is torch.float64 else torch.float32


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
