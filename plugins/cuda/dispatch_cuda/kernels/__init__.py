"""Each op's operands as arguments of the native module."""

from dispatch.plugin import Kernel

from . import affine, bags, gemm, layout, rowwise


def all_kernels(multiprocessors: int) -> list[Kernel]:
    return [
        *affine.KERNELS,
        *bags.KERNELS,
        *gemm.kernels(multiprocessors),
        *layout.KERNELS,
        *rowwise.KERNELS,
    ]
