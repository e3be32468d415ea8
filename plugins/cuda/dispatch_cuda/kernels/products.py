"""What our product kernels and cuBLAS's share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatch.plugin import Product, Signature, product_of

from ..arrays import CudaArray, output
from ..native import library

LINE_BY_LINE, DEPTH_BY_DEPTH, PANELS = range(3)
FORMS = ("a_transposed", "b_transposed", "packed")
OPTIONS = {
    "gemm": ("a_dtype=float16", "b_dtype=float16", "bias", "activation=relu"),
    "gemm_int8": ("a_dtype=int8",),
}


def run_product(
    function: Callable[..., None],
    batching: Callable[[Product], tuple[Any, ...]],
    signature: Signature,
    a: CudaArray,
    b: Any,
    *options: Any,
    out: CudaArray | None = None,
) -> CudaArray:
    """`batching` gives the arguments that `function` takes between the matrices and the options."""
    facts, shapes = signature.facts, product_of(signature, a, b)
    a_order = DEPTH_BY_DEPTH if facts["a_transposed"] else LINE_BY_LINE
    b_order = LINE_BY_LINE if facts["b_transposed"] else DEPTH_BY_DEPTH
    if facts["packed"]:
        b, b_order = b.data, PANELS
    is_int8 = signature.op == "gemm_int8"
    relu = () if is_int8 else (facts["activation"] == "relu",)
    out = output(out, shapes.shape, np.int32 if is_int8 else np.float32)
    sizes = shapes.m, shapes.n, shapes.k, shapes.batches
    function(
        library.Product(a, b, a_order, b_order, *sizes, out), *batching(shapes), *options, *relu
    )
    return out


def flops(signature: Signature) -> int:
    return int(2 * signature["batch"] * signature["m"] * signature["n"] * signature["k"])
