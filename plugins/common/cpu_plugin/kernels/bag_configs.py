"""The configurations of the ops that pool rows. All give the same bits."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from dispatch.plugin import (
    Config,
    Launch,
    Runner,
    Signature,
    cache_bytes,
    result_type,
    row_bytes,
    row_format,
)

from ..manifest import LANES, SUMS_SUBNORMALS
from ..native import bind
from .memory_configs import SHARED_CACHE_BYTES, with_cache_level

PREFETCH_DISTANCES = (0, 4, 8, 16, 32, 64, 128)
FIRST_CACHE_BYTES = 1 << 15
DEEP_CORE_CACHE_BYTES = 1 << 20
FEW_LOOKUPS, LONGEST_BURST = 1024, 32


def bag_configs(
    signature: Signature, tables: Iterable[tuple[str, int]], features: Collection[str]
) -> list[Config]:
    """The default, then the others that are worth racing. A table is its type and width."""
    by_width = sorted(tables, key=lambda table: table[1])
    distance = _prefetch_distance(*by_width[len(by_width) // 2], signature["table_bytes"])
    # Each table's first rows are asked for at once, and a long burst stalls a shallow core.
    if signature["lookups"] < FEW_LOOKUPS * len(by_width) and not _is_deep():
        distance = min(distance, LONGEST_BURST)
    distances = sorted(PREFETCH_DISTANCES, key=lambda other: other != distance)
    has_codes = any(row_format(dtype).bits in (8, 4) and dim >= 32 for dtype, dim in by_width)
    if not (has_codes and SUMS_SUBNORMALS) or signature["mode"] in ("max", "none"):
        configs = [{"prefetch": rows} for rows in distances]
    else:
        is_fast = "fast-subnormals" in features
        configs = [{"prefetch": rows, "subnormals": is_fast} for rows in distances]
        configs.append({"prefetch": distance, "subnormals": not is_fast})
    return with_cache_level(configs, signature["table_bytes"], features)


def bind_bags(signature: Signature, launch: Launch, **extra: Any) -> Runner:
    result = np.empty(0, result_type(signature))
    launch = Launch(launch.threads, {"subnormals": False, **launch.config})
    return bind(signature, launch, result=result, **extra)


def _prefetch_distance(dtype: str, dim: int, table_bytes: int) -> int:
    """In look-ups: far enough ahead to hide a miss, and no further."""
    size, has_codes = row_bytes(dtype, dim), bool(row_format(dtype).params)
    is_deep = _is_deep()
    if table_bytes < FIRST_CACHE_BYTES:
        return 0
    if table_bytes >= SHARED_CACHE_BYTES:
        # Narrow rows, and the narrow passes over quantized ones, go by fastest.
        if size <= 128:
            return 128
        if has_codes:
            return 64
        if is_deep:
            return _rows_in(16 << 10, size, 16, 64)
        return 32 if size <= 256 else 16 if size < 2048 else 8
    # `table_bytes` is a size class, so the table may be twice as large.
    is_near = (4 if is_deep else 8) * table_bytes <= cache_bytes(2)
    # A core reaches near rows by itself, unless a long run of arithmetic holds it back or its
    # vectors take in whole cache lines.
    if is_near and not (dim >= 64 if has_codes else LANES >= 16 and size > 64):
        return 0
    # Such rows start in a few of the first cache's sets, where more would evict each other.
    if size % 1024 == 0:
        return 8 if size % 2048 else 4
    if is_deep:
        return _rows_in(8 << 10, size, 8, 32 if 2 * table_bytes >= SHARED_CACHE_BYTES else 16)
    return 16


def _is_deep() -> bool:
    """A large second-level cache stands in for a core that keeps many loads in flight."""
    return cache_bytes(2) >= DEEP_CORE_CACHE_BYTES


def _rows_in(window: int, size: int, least: int, most: int) -> int:
    """The longest distance from `least` to `most` whose rows fit in `window` bytes."""
    return max([least, *(n for n in PREFETCH_DISTANCES if n <= most and n * size <= window)])
