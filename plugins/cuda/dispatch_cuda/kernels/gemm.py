"""Matrix products. A block has 16 x 16 threads, and each thread m0 x n0 sums."""

from __future__ import annotations

import functools

from dispatch.plugin import BackendError, Config, Kernel, Launch, Product, Runner, Signature

from ..arrays import CudaArray
from ..native import BACKEND, library
from .common import CALL_MICROSECONDS
from .products import FORMS, OPTIONS, flops, run_product

TILES = (8, 4, 2, 1)
THREADS_PER_SIDE = 16
FLOPS_PER_MICROSECOND = 1e7
# Other backends' keys, at the values that say that nothing is rearranged.
PLAIN_LAYOUT = {
    "h0": 1,
    "v0": 1,
    **dict.fromkeys(("interleave_lhs", "interleave_rhs"), False),
    **dict.fromkeys(("transpose_rhs", "export_to_cl_image_rhs"), False),
}


def _config(op: str, tile: int) -> Config:
    """A step along K is as long as lets each thread fetch four words of each operand."""
    values_per_word = 4 if op == "gemm_int8" else 1
    return {"strategy": "native", "m0": tile, "n0": tile, "k0": 64 // tile * values_per_word}


def _configs(multiprocessors: int, signature: Signature, threads: int) -> list[Config]:
    """The default is the largest tile that the shape fills and that leaves no processor idle."""
    m, n, batch = signature["m"], signature["n"], signature["batch"]

    def suits(tile: int) -> bool:
        side = THREADS_PER_SIDE * tile
        return bool(min(m, n) >= side and batch * (m // side) * (n // side) >= multiprocessors)

    default = next(filter(suits, TILES), TILES[-1])
    return [_config(signature.op, tile) for tile in sorted(TILES, key=lambda t: t != default)]


def _bind(multiprocessors: int, signature: Signature, launch: Launch) -> Runner:
    offered = _configs(multiprocessors, signature, launch.threads)
    for config in offered:
        if launch.config.items() <= {**PLAIN_LAYOUT, **config}.items():
            batching = functools.partial(_batching, int(config["m0"]))
            multiply = getattr(library, signature.op)
            return functools.partial(run_product, multiply, batching, signature)
    tiles = ", ".join(f"{c['m0']} x {c['n0']} x {c['k0']}" for c in offered)
    raise BackendError(
        f"{BACKEND} cannot run {dict(launch.config)}: its strategy is 'native',"
        f" and its m0 x n0 x k0 are {tiles}"
    )


def _batching(tile: int, shapes: Product) -> tuple[CudaArray | None, int]:
    return CudaArray.of(shapes.pairs()) if shapes.batches > 1 else None, tile


def _cost(signature: Signature, threads: int) -> float:
    return float(CALL_MICROSECONDS + flops(signature) / FLOPS_PER_MICROSECOND)


def kernels(multiprocessors: int) -> list[Kernel]:
    return [
        Kernel(
            op=op,
            name=f"{op}_{BACKEND}",
            bind=functools.partial(_bind, multiprocessors),
            cost=_cost,
            options=(*FORMS, *OPTIONS[op]),
            configs=functools.partial(_configs, multiprocessors),
            variant=lambda s, c: f"{s.op}_{BACKEND}_{c['m0']}x{c['n0']}x{c['k0']}",
            out="contiguous",
        )
        for op in ("gemm", "gemm_int8")
    ]
