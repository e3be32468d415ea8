"""Matrix products."""

import functools
from collections.abc import Collection

from dispatch.plugin import Config, Kernel, Launch, Runner, Signature

from ..manifest import BACKEND, DOT_PRODUCT, LANES, RATES
from ..native import GUARD, bind, spread
from .gemm_configs import completed, configs

# Within a size class the two sides' times vary by this much, and a tie should go to NumPy's BLAS.
MARGIN = 1.25
TRANSPOSED = RATES.get("transposed", 2400)
FORMS = ("a_transposed", "b_transposed", "packed")
OPTIONS = {
    "gemm": ("a_dtype=float16", "b_dtype=float16", "bias", "activation=relu"),
    "gemm_int8": ("a_dtype=int8", "b_dtype=uint8", "row_zero_points", "column_zero_points"),
}


def _bind(signature: Signature, launch: Launch, dot_product: bool) -> Runner:
    config = completed(signature, launch.config)
    return bind(signature, Launch(launch.threads, config), dot_product=dot_product)


def _cost(signature: Signature, threads: int, rate: float) -> float:
    """For sizes in the middle of their classes. The constants are a fit to one core of a Zen 3."""
    m, n, k, batch = (signature[name] for name in ("m", "n", "k", "batch"))
    is_int8 = signature.op == "gemm_int8"
    # A partial vector costs as much as a whole one, and too few sums wait for each other.
    columns = n + LANES if n >= 2 * LANES else LANES + n // 2
    each = 0.15 + k * max(m * columns, 5 * LANES) / rate
    each += (
        m / 60
        + m * columns / RATES["streamed"]
        + k * columns / (40_000 if signature["packed"] else 7000)
    )
    if signature["b_transposed"]:
        each += k * columns / (TRANSPOSED if min(n, k) >= 16 else 600)
    elif not signature["packed"]:
        each += k / 300
    if signature["a_transposed"]:
        each += m * k / (1300 if min(m, k) >= 16 else 250)
    if signature["packed"] or is_int8:  # The reference must convert these, so there is no tie.
        return spread(batch * each, threads)
    # The BLAS's threads spin for a tenth of a second after any `a @ b`, and compete with ours.
    return spread(batch * each * MARGIN, max(1, threads // 2))


def _variant(signature: Signature, config: Config, suffix: str) -> str:
    full = completed(signature, config)
    return f"{signature.op}_{full['strategy']}_{BACKEND}{suffix}_{full['m0']}x{full['n0']}"


def kernels(features: Collection[str]) -> list[Kernel]:
    dot_product = DOT_PRODUCT in features
    return [
        Kernel(
            op=op,
            name=f"{op}_{BACKEND}{suffix}",
            bind=functools.partial(_bind, dot_product=dot_product),
            guard=GUARD,
            options=(*FORMS, *OPTIONS[op]),
            cost=functools.partial(_cost, rate=RATES.get(op + suffix, RATES[op])),
            configs=configs,
            variant=functools.partial(_variant, suffix=suffix),
            out="rows",
        )
        for op, suffix in (("gemm", ""), ("gemm_int8", f"_{DOT_PRODUCT}" if dot_product else ""))
    ]
