"""Each op's host code. An op's module has `kernels(device)`."""

from dispatch.plugin import Kernel

from ..device import OpenCLDevice
from . import affine, bags, gemm, jagged, rowwise, table_batched


def all_kernels(device: OpenCLDevice) -> list[Kernel]:
    modules = (affine, bags, gemm, jagged, rowwise, table_batched)
    return [kernel for module in modules for kernel in module.kernels(device)]
