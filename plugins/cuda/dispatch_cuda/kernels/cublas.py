"""cuBLAS as a second kernel for products, where it loads and agrees with ours."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
import logging
import os
from typing import Any

import numpy as np

from dispatch.plugin import BackendError, Kernel, Launch, Product, Runner, Signature, product_of

from ..arrays import CudaArray
from ..native import library
from .common import CALL_MICROSECONDS
from .products import DEPTH_BY_DEPTH, LINE_BY_LINE, flops, run_product

SETTING = "DISPATCH_CUDA_CUBLAS"
# Round figures, which rank it above our kernel for all but tiny products.
LAUNCH_MICROSECONDS = 1
FLOPS_PER_MICROSECOND = {"float32": 5e7, "float16": 5e8, "int8": 5e8}
# Short sums have a tight bound, which TF32 would miss.
TRIAL_M, TRIAL_N, TRIAL_K = 24, 40, 32


def _paths() -> list[str]:
    """A copy that is loaded already, then NVIDIA's wheel's, then the system's.

    A later `import torch` gets whichever is loaded, and PyTorch was built for the wheel's.
    """
    if chosen := os.environ.get(SETTING):
        return [chosen]
    major = library.Survey().runtime_version // 1000
    name = f"libcublas.so.{major}"
    with contextlib.suppress(OSError):
        ctypes.CDLL(name, os.RTLD_NOLOAD)
        return [name]
    wheels = (
        wheel
        for project in ("nvidia-cublas", f"nvidia-cublas-cu{major}")
        for wheel in importlib.metadata.distributions(name=project)
    )
    files = (file for wheel in wheels for file in wheel.files or ())
    return [*(str(file.locate()) for file in files if file.name == name), name]


@functools.cache
def _load_failure() -> str | None:
    for path in _paths():
        try:
            library.load_cublas(path)
        except library.CublasRefusal as error:
            failure = f"cuBLAS cannot be loaded: {error}"
        else:
            return None
    return failure


@functools.cache
def _trial_failure(dtype: str) -> str | None:
    """It raises BackendError if cuBLAS cannot be tried now, as during a graph's capture."""
    rng, is_int8 = np.random.default_rng(0), dtype == "int8"
    shapes = (TRIAL_M, TRIAL_K), (TRIAL_K, TRIAL_N)
    a, b = (rng.uniform(-127, 127, shape).astype(dtype) for shape in shapes)
    # During a graph's capture this raises, before cuBLAS can spoil it by starting.
    matrices = CudaArray.of(a), CudaArray.of(b)
    if failure := _load_failure():
        return failure
    out = CudaArray.empty((TRIAL_M, TRIAL_N), np.int32 if is_int8 else np.float32)
    product = library.Product(
        *matrices, LINE_BY_LINE, DEPTH_BY_DEPTH, TRIAL_M, TRIAL_N, TRIAL_K, 1, out
    )
    runs, options = library.Runs([(0, 0)], 1, 0, 0), (3, -5) if is_int8 else (None, False)
    op = "gemm_int8" if is_int8 else "gemm"
    try:
        getattr(library, f"cublas_{op}")(product, runs, *options)
    except library.CublasRefusal as error:
        return f"cuBLAS refused a small {dtype} product: {error}"
    theirs = out.to_host().astype(np.float64)
    getattr(library, op)(product, None, 1, *options)
    sizes = np.abs(a.astype(np.float64)) @ np.abs(b.astype(np.float64))
    bound = 0 if is_int8 else (TRIAL_K + 4) * 2.0**-23 * sizes
    agrees = (np.abs(theirs - out.to_host()) <= bound).all()
    return None if agrees else f"cuBLAS disagrees with our kernel on a small {dtype} product"


def _dtype(signature: Signature) -> str:
    return "int8" if signature.op == "gemm_int8" else str(signature["a_dtype"])


def _refuse(signature: Signature, threads: int) -> str | None:
    dtype = _dtype(signature)
    if os.environ.get(SETTING) == "off":
        return f"{SETTING} is off"
    if dtype not in FLOPS_PER_MICROSECOND or dtype != signature["b_dtype"]:
        return f"it cannot multiply {signature['a_dtype']} by {signature['b_dtype']}"
    if not flops(signature):
        return "it takes no empty product"
    try:
        return _trial_failure(dtype)
    except BackendError:
        return None  # The choice outlives a capture, so the trial is left to the kernel.


def _is_fit(signature: Signature) -> bool:
    try:
        return _trial_failure(_dtype(signature)) is None
    except BackendError:
        return False


def _cost(signature: Signature, threads: int) -> float:
    dtype, facts = _dtype(signature), signature.facts
    launches = (
        5 if dtype == "int8" else 1 + facts["packed"] + bool(facts["bias"] or facts["activation"])
    )
    work = flops(signature) / FLOPS_PER_MICROSECOND[dtype]
    return float(CALL_MICROSECONDS + launches * LAUNCH_MICROSECONDS + work)


@functools.lru_cache(256)
def _runs(shapes: Product) -> Any:
    """Broadcasting repeats one pattern, so all of a batch's runs are like its first."""
    pairs = shapes.pairs()
    steps = np.diff(pairs, axis=0)
    changes = np.flatnonzero((steps != steps[:1]).any(axis=1))
    length = int(changes[0]) + 1 if len(changes) else len(pairs)
    return library.Runs(pairs[::length].tolist(), length, *(steps[0] if len(steps) else (0, 0)))


def _bind(ours: Kernel, signature: Signature, launch: Launch) -> Runner:
    fallback = ours.bind(signature, Launch(launch.threads, ours.configs(signature, 1)[0]))
    multiply = getattr(library, f"cublas_{signature.op}")
    theirs = functools.partial(run_product, multiply, lambda shapes: (_runs(shapes),))

    # cuBLAS refuses particular shapes, and a signature has only their size classes.
    refused: set[Product] = set()

    def run(*operands: Any, out: CudaArray | None = None) -> Any:
        shapes = product_of(signature, *operands[:2])
        if shapes not in refused and _is_fit(signature):
            try:
                return theirs(signature, *operands, out=out)
            except library.CublasRefusal as error:
                refused.add(shapes)
                logging.getLogger("dispatch").warning(
                    "cuBLAS refused a product of shape %s (%s), so %s runs those",
                    *(shapes.shape, error, ours.name),
                )
        return fallback(*operands, out=out)

    return run


def beside(ours: Kernel) -> Kernel:
    """The kernel that falls back on ours. cuBLAS picks its order of sums by alignment too."""
    return Kernel(
        op=ours.op,
        name=f"{ours.op}_cublas",
        bind=functools.partial(_bind, ours),
        cost=_cost,
        options=ours.options,
        refuse=_refuse,
        out="contiguous",
        repeatable=ours.op == "gemm_int8",
    )
