"""Dense layers."""

import functools
from collections.abc import Collection

from dispatch.plugin import Config, Kernel, Launch, Runner, Signature

from ..manifest import (
    BACKEND,
    BFLOAT16_DOT_PRODUCT,
    BLOCK_BYTES,
    DOT_PRODUCT,
    HAS_SEVEN_BIT_TILES,
    LANES,
    MOST_ROWS,
    RATES,
)
from ..native import ROW_OPTIONS, bind, native_kernel
from .gemm_configs import ENOUGH_ROWS, STREAMED_COLUMNS

ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid", "tanh")
OPTIONS = (
    *ROW_OPTIONS,
    "layout=packed",
    "bias",
    *(f"activation={name}" for name in ACTIVATIONS),
)
DOT_PRODUCTS = {"int8": DOT_PRODUCT, "bfloat16": BFLOAT16_DOT_PRODUCT}
# With fewer rows of `x`, or fewer outputs, a table is not worth copying into panels.
FEWEST_ROWS, FEWEST_OUTPUTS = 16, 8
MOST_SUMS_BY_RUNS = 8
PANEL_COLUMNS = 16


def _packed_type(signature: Signature) -> str:
    return str(signature["dtype"]) if signature["layout"] == "packed" else ""


def _dot_product(signature: Signature, features: Collection[str]) -> str | None:
    feature = DOT_PRODUCTS.get(_packed_type(signature))
    return feature if feature in features else None


def _by_dots(signature: Signature) -> bool:
    is_thin = signature["m"] < FEWEST_ROWS or signature["n"] < FEWEST_OUTPUTS
    return is_thin and not _packed_type(signature)


def _configs(signature: Signature, threads: int, features: Collection[str]) -> list[Config]:
    """The default, then the others that are worth racing. All give the same bits."""
    packed, dim = _packed_type(signature), max(4, signature["dim"])
    tiles = MOST_ROWS["gemm_int8" if packed == "int8" else "gemm"]
    if packed == "int8" and HAS_SEVEN_BIT_TILES and not _dot_product(signature, features):
        tiles = {n0: min(m0, MOST_SUMS_BY_RUNS * LANES // n0) for n0, m0 in tiles.items()}
    # The widest tile for so many rows, since it keeps the most sums in flight.
    rows = min(signature["m"], ENOUGH_ROWS, tiles[2 * LANES])
    n0 = max(n0 for n0, m0 in tiles.items() if m0 >= rows and n0 <= STREAMED_COLUMNS)
    # Rows of int8 are quantized whole.
    kc = dim if packed == "int8" else min(dim, 1024 if packed else 512)
    size = {"int8": 1, "bfloat16": 2, "float16": 2}.get(packed, 4)

    def blocks(n0: int, mc: int, block_bytes: int) -> Config:
        step = max(n0, PANEL_COLUMNS)
        nc = max(1, block_bytes // (kc * size * step)) * step
        return {"m0": tiles[n0], "n0": n0, "mc": mc, "nc": nc, "kc": -(-kc // 4) * 4}

    # Rounded rows of `x` stay in the cache beside a block. Decoded blocks serve the most rows.
    mc = min(1026, max(24, BLOCK_BYTES // 2 // kc)) if packed in DOT_PRODUCTS else 1026
    default = blocks(n0, mc, BLOCK_BYTES)
    if _by_dots(signature):
        return [default]
    others = [blocks(other, mc, BLOCK_BYTES) for other in tiles if other not in (n0, LANES)]
    return [default, *others, blocks(n0, 48, 4 * BLOCK_BYTES), blocks(n0, mc, BLOCK_BYTES // 2)]


def _bind(signature: Signature, launch: Launch, features: Collection[str]) -> Runner:
    config = {**_configs(signature, launch.threads, features)[0], **launch.config}
    return bind(
        signature,
        Launch(launch.threads, config),
        strategy="reshaped_only_rhs",
        by_dots=_by_dots(signature),
        dot_product=bool(_dot_product(signature, features)),
    )


def _microseconds(signature: Signature, features: Collection[str]) -> float:
    rate = RATES["gemm_int8" if _packed_type(signature) == "int8" else "gemm"]
    rate *= 2 if _dot_product(signature, features) else 1
    # Reading the weight takes about as long as multiplying two rows by it.
    return float((signature["m"] + 2) * signature["n"] * signature["dim"] / rate)


def _variant(signature: Signature, config: Config, features: Collection[str]) -> str:
    way = "dots" if _by_dots(signature) else _dot_product(signature, features) or "tiles"
    return f"linear_{signature['layout']}_{signature['dtype']}_{BACKEND}_{way}"


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        native_kernel(
            "linear",
            functools.partial(_microseconds, features=features),
            options=OPTIONS,
            bind=functools.partial(_bind, features=features),
            configs=functools.partial(_configs, features=features),
            variant=functools.partial(_variant, features=features),
            out="rows",
        )
    ]
