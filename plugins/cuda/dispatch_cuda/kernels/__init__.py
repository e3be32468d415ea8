"""Each op's operands as arguments of the native module."""

from dispatch.plugin import Kernel

from . import affine, bags, cublas, gemm, layout, rowwise, sparse_features, training


def all_kernels(multiprocessors: int) -> list[Kernel]:
    products = gemm.kernels(multiprocessors)
    return [
        *affine.KERNELS,
        *bags.KERNELS,
        *products,
        *map(cublas.beside, products),
        *layout.KERNELS,
        *rowwise.KERNELS,
        *sparse_features.KERNELS,
        *training.KERNELS,
    ]
