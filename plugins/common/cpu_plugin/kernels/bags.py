"""Pooling."""

from collections.abc import Collection

from dispatch.plugin import Config, Kernel, Signature, options_for, row_bytes

from ..manifest import BACKEND, LANES, microseconds_for
from ..native import BOUNDS, ROW_OPTIONS, native_kernel
from .bag_configs import bag_configs, bind_bags
from .memory_configs import SHARED_CACHE_BYTES

LOOK_UP_OPTIONS = (
    *ROW_OPTIONS,
    *BOUNDS,
    "weighted",
    *options_for("mode", "mean", "max"),
    *options_for("out_dtype", "float16", "bfloat16"),
)


def lookup_microseconds(dtype: str, dim: int, table_bytes: int) -> float:
    miss = 0.008 + row_bytes(dtype, dim) / 16_000 if table_bytes >= SHARED_CACHE_BYTES else 0
    # A row that is shorter than a vector is read as two pieces.
    return 0.001 + microseconds_for("pooled", dim if dim >= LANES else 2 * LANES) + miss


def _microseconds(signature: Signature) -> float:
    each = lookup_microseconds(signature["dtype"], signature["dim"], signature["table_bytes"])
    return float(each * (signature["lookups"] + signature["bags"]))


def _variant(signature: Signature, config: Config) -> str:
    weighted = "_weighted" if signature["weighted"] or signature["positional"] else ""
    form = f"{signature['dtype']}{weighted}_{signature['mode']}"
    return f"embedding_bag_{form}_{BACKEND}_x{signature['dim']}"


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        native_kernel(
            "embedding_bag",
            _microseconds,
            bind=bind_bags,
            options=(*LOOK_UP_OPTIONS, "positional", "padded", "l2_normalize"),
            configs=lambda s, threads: bag_configs(s, [(s["dtype"], s["dim"])], features),
            variant=_variant,
            out="rows",
        )
    ]
