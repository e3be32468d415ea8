"""Using other libraries' GPU arrays in place, after the work that they have queued."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatch.plugin import tensor_access

from .arrays import DLPACK_CUDA, LEGACY_STREAM, Borrowed, CudaArray
from .dtypes import from_dlpack_type
from .native import BACKEND, library
from .probe import DEVICE_SETTING
from .slices import SlicedArray

DLPACK_MANAGED = 13


def adopt(foreign: Any) -> CudaArray | None:
    """DLPack goes first: PyTorch's `__cuda_array_interface__` names no stream to wait for."""
    if hasattr(foreign, "__dlpack_device__"):
        kind, ordinal = foreign.__dlpack_device__()
        if kind == DLPACK_CUDA:
            _check_gpu(ordinal)
            access = tensor_access()
            if (
                access
                and isinstance(foreign, access.tensor)
                and library.follow_pytorch(access.tensor)
            ):
                return _over(Borrowed(foreign, is_shared=False), library.from_tensor(foreign))
        return _through_dlpack(foreign) if kind in (DLPACK_CUDA, DLPACK_MANAGED) else None
    interface = getattr(foreign, "__cuda_array_interface__", None)
    return None if interface is None else _through_interface(foreign, interface)


def array_over(tensor: Any, view: tuple[Any, ...]) -> CudaArray:
    """For the guard, which has checked what `adopt` does."""
    array = _over(Borrowed(tensor, is_shared=False), view)
    array.adopted_from = tensor
    return array


def _through_dlpack(foreign: Any) -> CudaArray:
    library.refuse_capture("an array of another library than PyTorch has to be waited for")
    stream = library.current_stream()
    try:
        capsule = foreign.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = foreign.__dlpack__(stream=stream)
    owner, view, is_read_only = library.from_capsule(capsule)
    return _over(Borrowed(owner), view, is_read_only)


def _over(memory: Borrowed, view: tuple[Any, ...], is_read_only: bool = False) -> CudaArray:
    address, kind, shape, strides = view
    array = CudaArray(memory, address, tuple(shape), from_dlpack_type(kind), is_read_only)
    return _checked(array, strides and [stride * array.itemsize for stride in strides])


def _through_interface(foreign: object, interface: dict[str, Any]) -> CudaArray:
    if interface.get("mask") is not None:
        raise TypeError("it has a mask; fill or drop the masked entries first")
    dtype = np.dtype(interface["typestr"])
    if dtype.hasobject or not dtype.isnative:
        raise TypeError(f"kernels cannot read {dtype}")
    address, is_read_only = interface["data"]
    shape = tuple(map(int, interface["shape"]))
    array = CudaArray(Borrowed(foreign), address or 0, shape, dtype, bool(is_read_only))
    if array.size:
        _check_gpu(library.gpu_holding(address))
    # Stream 0 is not allowed there, but producers that give it mean the legacy default stream.
    # Those that name none may work there too.
    library.follow_stream(interface.get("stream") or LEGACY_STREAM)
    return _checked(array, interface.get("strides"))


def _check_gpu(ordinal: int) -> None:
    if ordinal < 0:
        raise ValueError("its address is not in any GPU's memory")
    if ordinal != library.current_ordinal():
        raise ValueError(
            f"it is on GPU {ordinal}, but {BACKEND} runs on GPU {library.current_ordinal()};"
            f" before the first call, make it the current GPU or set {DEVICE_SETTING}={ordinal}"
        )


def _checked(array: CudaArray, strides: Sequence[int] | None) -> CudaArray:
    if not array.size:
        return array
    if not array.address:
        raise ValueError("it has no memory")
    if array.address % array.dtype.alignment:
        raise ValueError(f"its address {array.address:#x} is not aligned for {array.dtype}")
    step = array.itemsize
    for axis, stride in reversed(list(enumerate(strides or ()))):
        if array.shape[axis] > 1 and stride != step:
            if (axis, array.ndim) == (0, 2) and stride > step and not stride % array.itemsize:
                return SlicedArray(array, stride)
            raise ValueError(
                f"its shape {array.shape} has strides {tuple(strides or ())}, but arrays on a GPU"
                " must be C-contiguous, or slices of such a matrix; use .contiguous() or"
                " cupy.ascontiguousarray"
            )
        step *= array.shape[axis]
    return array
