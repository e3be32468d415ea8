"""Table-batched pooling."""

from collections.abc import Collection
from typing import Any

from dispatch.plugin import Kernel, Signature, feature_modes

from ..native import native_kernel
from .bag_configs import bag_configs, bind_bags
from .bags import LOOK_UP_OPTIONS, lookup_microseconds


def _tables(signature: Signature) -> list[tuple[str, int]]:
    """Each feature's type and width."""
    tables = (signature["tables"][table] for table in signature["features"])
    return [(dtype, dim) for dtype, _, dim in tables]


def mode_settings(signature: Signature) -> dict[str, Any]:
    """To a native kernel, "mode" is always one word: the first feature's."""
    modes = feature_modes(signature)
    return {"mode": modes[0], "modes": modes}


def pooling_microseconds(signature: Signature) -> float:
    tables = _tables(signature)
    each = sum(lookup_microseconds(dtype, dim, signature["table_bytes"]) for dtype, dim in tables)
    return float(each * (signature["lookups"] / len(tables) + signature["batch"] + 10))


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        native_kernel(
            "table_batched_embedding_bag",
            pooling_microseconds,
            bind=lambda s, launch: bind_bags(s, launch, **mode_settings(s)),
            options=(*LOOK_UP_OPTIONS, "mode=none", "mode=mixed", "remapped"),
            configs=lambda s, threads: bag_configs(s, _tables(s), features),
            out="rows",
        ),
    ]
