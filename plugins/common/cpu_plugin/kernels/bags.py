"""Pooling."""

from collections.abc import Collection
from typing import Any

from dispatch.plugin import Config, Kernel, Launch, Runner, Signature, row_bytes

from ..native import BACKEND, bind, native_kernel, refuse_unreadable_table

PREFETCH_DISTANCES = (0, 4, 8, 16, 32, 64)
FIRST_CACHE_BYTES = 1 << 15
SHARED_CACHE_BYTES = 1 << 23


def lookup_microseconds(dtype: str, dim: int, table_bytes: int) -> float:
    miss = 0.008 + row_bytes(dtype, dim) / 16_000 if table_bytes >= SHARED_CACHE_BYTES else 0
    return 0.001 + dim / 25_000 + miss


def prefetch_configs(dtype: str, dim: int, table_bytes: int) -> list[Config]:
    """How many look-ups ahead to prefetch: far enough to hide a miss, and no further."""
    size = row_bytes(dtype, dim)
    if table_bytes < FIRST_CACHE_BYTES:
        default = 0
    elif table_bytes < SHARED_CACHE_BYTES:
        default = 16
    elif size <= 32:
        default = 64
    else:
        default = 32 if size <= 256 or dtype.startswith("int") else 16
    return [{"prefetch": rows} for rows in sorted(PREFETCH_DISTANCES, key=lambda d: d != default)]


def _microseconds(signature: Signature) -> float:
    each = lookup_microseconds(signature["dtype"], signature["dim"], signature["table_bytes"])
    return float(each * (signature["lookups"] + signature["bags"]))


def _variant(signature: Signature, config: Config) -> str:
    weighted = "_weighted" if signature["weighted"] or signature["positional"] else ""
    form = f"{signature['dtype']}{weighted}_{signature['mode']}"
    return f"embedding_bag_{form}_{BACKEND}_x{signature['dim']}"


def _shortcut(signature: Signature, launch: Launch, *operands: Any) -> Runner:
    table, _, offsets, bags, _, _, padding, skip = operands
    return bind(
        signature,
        launch,
        runner="embedding_bag_shortcut",
        table_format=table.format,
        rows=table.rows,
        extra_offsets=len(offsets) - bags,
        padding=padding,
        skip=skip,
    )


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        native_kernel(
            "embedding_bag",
            _microseconds,
            shortcut=_shortcut,
            refuse=refuse_unreadable_table,
            configs=lambda s, threads: prefetch_configs(s["dtype"], s["dim"], s["table_bytes"]),
            variant=_variant,
            out="rows",
        )
    ]
