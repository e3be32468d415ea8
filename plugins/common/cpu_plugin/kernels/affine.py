"""Affine quantization."""

from collections.abc import Collection
from typing import Any

from dispatch.plugin import Kernel, Launch, Runner, Signature, options_for

from ..manifest import RATES
from ..native import bind, native_kernel

OPTIONS = ("codes=uint8", *options_for("dtype", "float16", "bfloat16", "float64"))
ELEMENTWISE_OPS = (
    "quantize_per_tensor",
    "dequantize_per_tensor",
    "quantize_per_channel",
    "dequantize_per_channel",
)


def _microseconds(signature: Signature) -> float:
    runs = signature["size"] / max(1, signature.sizes.get("run", signature["size"]))
    return float(signature["size"] / RATES["streamed"] + runs / 500)


def _bind_chooser(signature: Signature, launch: Launch) -> Runner:
    choose = bind(signature, launch)

    def as_numbers(*operands: Any) -> tuple[float, int]:
        scales, zero_points = choose(*operands)
        return scales.item(), zero_points.item()

    return choose if signature["per_channel"] else as_numbers


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        *(
            native_kernel(op, _microseconds, options=(*OPTIONS, "grouped"), out="contiguous")
            for op in ELEMENTWISE_OPS
        ),
        native_kernel(
            "choose_qparams",
            _microseconds,
            bind=_bind_chooser,
            options=(*OPTIONS, "symmetric", "per_channel"),
        ),
    ]
