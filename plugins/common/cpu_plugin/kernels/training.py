"""Optimizer steps, and the gradients of pooling."""

from collections.abc import Collection
from typing import Any

from dispatch.plugin import Config, Kernel, Launch, Runner, Signature, spec_of

from ..manifest import microseconds_for
from ..native import (
    ROW_OPTIONS,
    WRAPPING,
    bind,
    native_kernel,
    refuse_unreadable_table,
    why_unreadable,
)
from ._memory_configs import with_cache_level
from .bags import lookup_microseconds
from .groups import mode_settings, pooling_microseconds, refuse_unreadable_group


def _refuse_update(signature: Signature, threads: int) -> str | None:
    bags = signature["batch"] * len(signature["features"])
    count = signature["lookups"] if signature["mode"] == "none" else bags
    return refuse_unreadable_group(signature, threads) or _too_many(count, "gradients", 32)


def _refuse_backward(signature: Signature, threads: int) -> str | None:
    is_max = signature["mode"] == "max"
    return (
        why_unreadable(signature["dtype"], not is_max or signature["direct"])
        or _too_many(signature["bags"], "bags", 32)
        or _too_many(is_max * signature["lookups"], "a bag's entries", 30)
    )


def _too_many(size_class: int, what: str, bits: int) -> str | None:
    return f"it numbers {what} in {bits} bits" if 2 * size_class > 2**bits else None


def _update_microseconds(signature: Signature) -> float:
    swept = 0 if signature["lazy"] else signature["table_bytes"] // 4
    return 4 * pooling_microseconds(signature) + 6 * microseconds_for("streamed", swept)


def _bind_update(signature: Signature, launch: Launch) -> Runner:
    update = bind(signature, launch, **mode_settings(signature))
    named = spec_of(signature.op).operands

    def update_and_commit(*operands: Any) -> None:
        update(*operands)
        named(*operands).step.commit()

    return update_and_commit


def kernels(features: Collection[str]) -> list[Kernel]:
    def configs(signature: Signature, threads: int) -> list[Config]:
        return with_cache_level([{}], signature["table_bytes"], features)

    return [
        native_kernel(
            "table_batched_update",
            _update_microseconds,
            refuse=_refuse_update,
            bind=_bind_update,
            configs=configs,
            options=("mode=none", "mode=mixed", "lazy=False", "coupled_decay", *WRAPPING),
        ),
        native_kernel(
            "embedding_bag_backward",
            lambda s: s["lookups"] * (0.01 + 1.25 * microseconds_for("streamed", s["dim"])),
            refuse=_refuse_backward,
            options=("mode=max", *ROW_OPTIONS, *WRAPPING),
        ),
        native_kernel(
            "per_sample_weights_backward",
            lambda s: (
                2 * s["lookups"] * lookup_microseconds(s["dtype"], s["dim"], s["table_bytes"])
            ),
            refuse=refuse_unreadable_table,
            options=(*ROW_OPTIONS, *WRAPPING),
            configs=configs,
            out="contiguous",
        ),
    ]
