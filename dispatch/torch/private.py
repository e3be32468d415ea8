"""Every private name of PyTorch that this layer uses. `test_private.py` says when one has gone.

The underscored methods and dicts that a subclass of `nn.Module` is meant to use are not here.
"""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as is_in_functorch
from torch._C import _current_graph_task_id as backward_pass
from torch._C import _disabled_torch_function_impl as no_torch_function
from torch._C import _is_cow_tensor as is_watched  # type: ignore[attr-defined]
from torch._C import _is_tracing as is_jit_tracing
from torch._C import _len_torch_dispatch_stack as active_modes
from torch._C._dynamo.guards import TensorGuards
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = [
    "active_modes",
    "backward_pass",
    "is_in_functorch",
    "is_jit_tracing",
    "is_watched",
    "no_torch_function",
    "tree_leaves",
    "tree_map_only",
]

aten = torch.ops.aten
TRACERS_TENSORS = (FakeTensor, FunctionalTensor)
BAGS_WITHOUT_GRADIENT = aten._embedding_bag_forward_only.default
COPY_TO = aten._to_copy.default
UNSCALE = aten._amp_foreach_non_finite_check_and_unscale_.default
new_wrapper = Tensor._make_wrapper_subclass
sparse_ids, sparse_values = Tensor._indices, Tensor._values
add_to_each = torch._foreach_add_
assert_later = torch._assert_async

_library = torch.library.Library("aten", "IMPL")


def is_in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def is_tracing_a_module() -> bool:
    """Under `torch.jit.trace`. Unlike `is_jit_tracing`, it also holds inside an op."""
    return torch.jit._trace._trace_module_map is not None


def quick_apply(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, without the Python that only functorch needs.

    Its nodes likewise go straight to `backward`.
    """
    function._backward_cls.apply = function.backward
    return super(torch.autograd.Function, function).apply  # type: ignore[no-any-return]


def backward_context() -> contextvars.Context | None:
    """That of the thread which called `backward`, for one of autograd's own. 2.11 keeps none."""
    return torch._C._get_obj_in_tls("context") if torch._C._is_key_in_tls("context") else None


def after_backward(callback: Callable[[], object]) -> None:
    """The running pass holds it, and calls it last unless it fails. Either way it then lets go."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def form_check(tensors: Iterable[Tensor]) -> Callable[..., bool]:
    """Whether other tensors have these forms. It also fails for a change of autograd's mode."""
    guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check


def storage_at(address: int, device: torch.device, size: int) -> Any:
    """It does not own the memory."""
    return torch._C._construct_storage_from_data_pointer(address, device, size)


def identity_of(tensor: Tensor) -> int:
    """Unlike `id`, it changes when two tensors are swapped."""
    return int(tensor._cdata)


def become(tensor: Tensor, other: Tensor) -> None:
    """Make `tensor` what `other` was, for all who hold it. It keeps its hooks and attributes.

    `torch.utils.swap_tensors` refuses one that a live graph or a compiled function has seen.
    """
    is_parameter, grad = isinstance(tensor, torch.nn.Parameter), tensor.grad
    tensor.__class__ = torch.nn.Parameter if is_parameter and type(other) is Tensor else type(other)
    vars(tensor).update(vars(other))
    torch._C._swap_tensor_impl(tensor, other)
    vars(tensor).pop("_is_param", None)
    if is_parameter and not issubclass(type(tensor), torch.nn.Parameter):
        tensor._is_param = True
    if tensor.requires_grad:
        tensor.grad = None if grad is None else grad.to(tensor.device, tensor.dtype)
        # Assigning them is what ties them to autograd.
        tensor._backward_hooks = tensor._backward_hooks
        tensor._post_accumulate_grad_hooks = tensor._post_accumulate_grad_hooks


def watch_for_writes(tensor: Tensor) -> bool:
    """Make `is_watched` true until someone asks for a writable pointer, if its memory allows.

    The lazy copy goes at once, so no write ever has to copy anything.
    """
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # PyTorch's allocator does not own the memory.
        return False
    return True


def has_other_holders(tensor: Tensor) -> bool:
    """Whether a view, an array or an export may hold a pointer to its memory."""
    storage = tensor.untyped_storage()
    if torch._C._storage_Use_Count(storage._cdata) > 2:
        return True
    if tensor._use_count() == 1:
        return False
    # An export holds the tensor itself, and so does the one node that all graphs have for a leaf.
    with torch.inference_mode(False), torch.enable_grad():
        node = tensor.view_as(tensor).grad_fn
    return bool(tensor._use_count() > 1 + (node is not None))


def steps_in_backward(parameter: Tensor) -> bool:
    """Whether `apply_optimizer_in_backward` has claimed it."""
    return hasattr(parameter, "_optimizer_classes")


def refuse_as_data(kinds: tuple[type, ...]) -> None:
    """Make `plain.data = wrapper` an error. PyTorch would leave `plain` with a null pointer."""

    def is_compatible(tensor: Tensor, source: Tensor) -> bool:
        if isinstance(source, kinds) and not isinstance(tensor, kinds):
            return False
        with torch._C._DisableTorchDispatch():
            return bool(torch._has_compatible_shallow_copy_type(tensor, source))

    # Only calls on tensor subclasses have this key.
    _library.impl("_has_compatible_shallow_copy_type", is_compatible, "PythonTLSSnapshot")


def written_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Any]:
    for position, argument in enumerate(op._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            yield from given if isinstance(given, list | tuple) else [given]


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def argument_defaults(op: Any) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in op._schema.arguments}


def assume(holds: Any) -> None:
    """Tell a trace something about its sizes."""
    torch._check(holds)


def is_mutable(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def run_first(optimizer: Any, post_hook: Any) -> None:
    optimizer._optimizer_step_post_hooks.move_to_end(post_hook.id, last=False)


def load_hooks(optimizer: Any) -> tuple[list[Any], list[Any]]:
    """Those for before and after `load_state_dict`."""
    return (
        list(optimizer._optimizer_load_state_dict_pre_hooks.values()),
        list(optimizer._optimizer_load_state_dict_post_hooks.values()),
    )


def scalers_round(scaler: Any) -> object:
    """An object that `update` replaces."""
    return scaler._per_optimizer_states


def running_frame(name: str) -> Any:
    """That of the function of this name which has called us, or None."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != name:
        frame = frame.f_back
    return frame


def quantizers_types() -> Any:
    """The types that `torch.ao.quantization` is looking for, if it is what calls us."""
    frame = running_frame("_propagate_qconfig_helper")
    return () if frame is None else [k for k, v in frame.f_locals["qconfig_dict"].items() if v]
