"""Which cache the rows of a large table are prefetched to. Either gives the same bits."""

from collections.abc import Collection, Sequence

from dispatch.plugin import Config

from ..manifest import PREFETCHES_TO_L2

SHARED_CACHE_BYTES = 1 << 23


def with_cache_level(
    configs: Sequence[Config], table_bytes: int, features: Collection[str]
) -> list[Config]:
    """`configs` at this CPU's level, then the first of them at the other level."""
    if table_bytes < SHARED_CACHE_BYTES or not PREFETCHES_TO_L2:
        return list(configs)
    to_l2 = "fast-l2-prefetch" in features
    return [*({**config, "to_l2": to_l2} for config in configs), {**configs[0], "to_l2": not to_l2}]
