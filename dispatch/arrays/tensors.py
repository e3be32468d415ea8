"""PyTorch's tensors. Nothing here imports PyTorch before the program has."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .holders import Array, ArrayHolder
from .imported import if_imported
from .overlap import WrittenArrays

P = ParamSpec("P")
R = TypeVar("R")


def untraced(function: Callable[P, R]) -> Callable[P, R]:
    """Under `torch.compile`, break the graph and run as written: it would rewrite NumPy code."""
    disabled: list[Callable[P, R]] = []

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if not disabled:
            if (disable := if_imported("torch._dynamo", "disable")) is None:
                return function(*args, **kwargs)
            disabled.append(disable(function))
        return disabled[0](*args, **kwargs)

    return run


def is_tensor(value: object) -> bool:
    tensor_type = if_imported("torch", "Tensor")
    return tensor_type is not None and isinstance(value, tensor_type)


def plain_tensor(tensor: Any, *, must_share: bool) -> Any:
    """A tensor whose memory holds just its values, and which will export it."""
    if not must_share and hasattr(type(tensor), "__dispatch_values__"):
        tensor = tensor.__dispatch_values__()
    if type(tensor).__torch_dispatch__ is not if_imported("torch", "Tensor").__torch_dispatch__:
        raise TypeError(f"the tensor subclass {type(tensor).__name__} keeps its own kind of values")
    if must_share and (tensor.is_neg() or tensor.is_conj()):
        raise ValueError("it is a lazily negated or conjugated view")
    if _is_strided(tensor) and not fits_storage(tensor):
        raise ValueError("its storage was freed or shrunk, as FSDP does between uses")
    return tensor.detach().resolve_neg().resolve_conj()


def fits_storage(tensor: Any) -> bool:
    last = sum(map(operator.mul, tensor.shape, tensor.stride())) - sum(tensor.stride())
    start = (tensor.storage_offset() + last) * tensor.itemsize
    return bool(start < tensor.untyped_storage().nbytes() or not tensor.numel())


def host_view(tensor: Any) -> Array:
    """The array over a plain tensor. After `Tensor.numpy`, its storage could never be resized."""
    if not (_is_strided(tensor) and tensor.is_cpu):
        return tensor.numpy()  # For its error.
    return np.asarray(_Memory(tensor))


class _Memory:
    adopted_from: Any = None

    def __init__(self, tensor: Any) -> None:
        self.adopted_from, size = tensor, tensor.itemsize
        address = tensor.data_ptr() or size  # An empty one has 0, which NumPy may refuse.
        self.__array_interface__ = {
            "version": 3,
            "typestr": _type_string(tensor.dtype),
            "data": (address, False),
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * size for stride in tensor.stride()]),
        }


@functools.cache
def _type_string(dtype: Any) -> str:
    return str(if_imported("torch", "empty")(0, dtype=dtype, device="cpu").numpy().dtype.str)


def _is_strided(tensor: Any) -> bool:
    return tensor.layout is if_imported("torch", "strided") and not tensor.is_nested


def table_behind(value: Any) -> Any:
    """The `Table` that a converted module's `weight` stands for, or None for any other value."""
    return value.__dispatch_table__() if hasattr(type(value), "__dispatch_table__") else None


def packed_bytes(value: Any) -> Any:
    """The bytes of TorchRec's 4- and 2-bit tensors. Any other value stays as it is."""
    return value.elem if type(value).__module__ == "torchrec.tensor_types" else value


def mark_written(value: Any) -> None:
    """Tell autograd of a write to the tensors behind a value, as an in-place op does."""
    if if_imported("torch", "Tensor") is None:
        return
    if isinstance(value, ArrayHolder):
        value = value.written_arrays()
    if isinstance(value, WrittenArrays):
        if (tensors := value.tensors) is None:
            tensors = value.tensors = list(_tensors_behind(value))
    else:
        tensors = list(_tensors_behind(value))
    if tensors:
        if_imported("torch.autograd.graph", "increment_version")(tensors)


def _tensors_behind(value: Any) -> Iterator[Any]:
    for item in value if isinstance(value, list | tuple) else [value]:
        while isinstance(item, np.ndarray) or hasattr(type(item), "adopted_from"):
            item = item.base if isinstance(item, np.ndarray) else item.adopted_from
        if is_tensor(item):
            yield item
        elif isinstance(item, ArrayHolder):
            yield from _tensors_behind(item.written_arrays())
