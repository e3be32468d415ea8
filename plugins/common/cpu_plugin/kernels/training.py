"""Optimizer steps, and the gradients of pooling."""

from collections.abc import Collection
from typing import Any

from dispatch.plugin import Config, Kernel, Launch, Runner, Signature, options_for, spec_of

from ..manifest import microseconds_for
from ..native import BOUNDS, ROW_OPTIONS, bind, native_kernel
from .bags import lookup_microseconds
from .groups import mode_settings, pooling_microseconds
from .memory_configs import with_cache_level

GRADIENT_OPTIONS = (*ROW_OPTIONS, *BOUNDS, "mode=mean", "padded")
UPDATE_OPTIONS = (
    *BOUNDS,
    *("weighted", "remapped", "lazy=False", "coupled_decay"),
    *options_for("dtype", "float16", "bfloat16"),
    *options_for("mode", "mean", "none", "mixed"),
    *options_for("optimizer", "adagrad", "rowwise_adagrad", "adam"),
)


def _refuse_update(signature: Signature, threads: int) -> str | None:
    bags = signature["batch"] * len(signature["features"])
    count = signature["lookups"] if signature["mode"] == "none" else bags
    return _too_many(count, "gradients", 32)


def _refuse_backward(signature: Signature, threads: int) -> str | None:
    is_max = signature["mode"] == "max"
    entries = is_max * signature["lookups"]
    return _too_many(signature["bags"], "bags", 32) or _too_many(entries, "a bag's entries", 30)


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
            options=UPDATE_OPTIONS,
        ),
        native_kernel(
            "embedding_bag_backward",
            lambda s: s["lookups"] * (0.01 + 1.25 * microseconds_for("streamed", s["dim"])),
            refuse=_refuse_backward,
            options=(*GRADIENT_OPTIONS, "mode=max", "weighted"),
        ),
        native_kernel(
            "per_sample_weights_backward",
            lambda s: (
                2 * s["lookups"] * lookup_microseconds(s["dtype"], s["dim"], s["table_bytes"])
            ),
            options=GRADIENT_OPTIONS,
            configs=configs,
            out="contiguous",
        ),
    ]
