"""Matrix products."""

import functools
from collections.abc import Collection

from dispatch.plugin import Config, Kernel, Launch, Runner, Signature

from ..native import BACKEND, bind, spread
from ._gemm_configs import completed, configs


def _bind(signature: Signature, launch: Launch, dotprod: bool) -> Runner:
    config = completed(signature, launch.config)
    return bind(signature, Launch(launch.threads, config), dotprod=dotprod)


def _refuse_float64(signature: Signature, threads: int) -> str | None:
    return "it has no float64 kernels" if signature["a_dtype"] == "float64" else None


def _cost(signature: Signature, threads: int) -> float:
    m, n, k, batch = (signature[name] for name in ("m", "n", "k", "batch"))
    return spread(batch * m * n * k / 40_000, threads)


def _variant(signature: Signature, config: Config, suffix: str) -> str:
    full = completed(signature, config)
    return f"{signature.op}_{full['strategy']}_{BACKEND}{suffix}_{full['m0']}x{full['n0']}"


def kernels(features: Collection[str]) -> list[Kernel]:
    dotprod = "dotprod" in features
    return [
        Kernel(
            op=op,
            name=f"{op}_{BACKEND}{suffix}",
            bind=functools.partial(_bind, dotprod=dotprod),
            cost=_cost,
            refuse=_refuse_float64,
            configs=configs,
            variant=functools.partial(_variant, suffix=suffix),
            out="rows",
        )
        for op, suffix in (("gemm", ""), ("gemm_int8", "_dotprod" if dotprod else ""))
    ]
