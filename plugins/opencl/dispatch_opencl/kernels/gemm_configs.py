"""GEMM's configurations, under the names that the Arm Compute Library gives them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from dispatch.plugin import BackendError, Config, Signature

from ..device import OpenCLDevice

_TILE = ("m0", "n0", "k0")
_IMAGE = "export_to_cl_image_rhs"
STRATEGIES = {
    "native": _TILE,
    "reshaped_only_rhs": (*_TILE, "h0", "interleave_rhs", "transpose_rhs"),
    "reshaped": (*_TILE, "v0", "h0", "interleave_lhs", "interleave_rhs", "transpose_rhs"),
}
# What a parameter is in effect where the strategy lacks it.
NEUTRAL: Config = {
    "v0": 1,
    "h0": 1,
    "interleave_lhs": False,
    "interleave_rhs": False,
    "transpose_rhs": False,
    _IMAGE: False,
}
_VECTOR_LENGTHS = (2, 3, 4, 8, 16)
_COUNTS: dict[str, Collection[int]] = {
    "m0": range(1, 9),
    "n0": _VECTOR_LENGTHS,
    "k0": _VECTOR_LENGTHS,
    "v0": range(1, 257),
    "h0": range(1, 257),
}
# On a GPU, interleaving puts neighbouring work items on neighbouring bytes. A CPU runs them one
# after another, and wants the widest tile that its vector registers hold.
_GPU: Config = {
    "m0": 4,
    "n0": 4,
    "k0": 4,
    "v0": 4,
    "h0": 16,
    "interleave_lhs": True,
    "interleave_rhs": True,
}
_CPU: Config = {"m0": 6, "n0": 16, "k0": 4}
# With fewer rows than this, copying b costs more than reading it in place.
ROWS_WORTH_RESHAPING = 16


def configs(device: OpenCLDevice, signature: Signature) -> list[Config]:
    """The default first. Each is a program to build, so they are few."""
    default = _default_strategy(signature)
    if signature["m"] <= 1:
        choices: list[Config] = [{"strategy": name} for name in ("native", "reshaped_only_rhs")]
    else:
        choices = [
            *({"strategy": name} for name in STRATEGIES),
            {"strategy": "reshaped", "m0": 8, "n0": 8, "v0": 2, "h0": 4, "interleave_rhs": True},
            {"strategy": "reshaped_only_rhs", "m0": 4, "n0": 8, "h0": 2, "transpose_rhs": True},
        ]
    choices.sort(key=lambda choice: choice != {"strategy": default})
    return [completed(device, signature, choice) for choice in choices]


def completed(device: OpenCLDevice, signature: Signature, config: Config) -> dict[str, Any]:
    """`config` with all of its strategy's parameters, or a BackendError."""
    strategy = config.get("strategy", _default_strategy(signature))
    if strategy not in STRATEGIES:
        raise BackendError(f"strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}")
    names = STRATEGIES[str(strategy)]
    if config.get(_IMAGE):
        raise BackendError(f"{_IMAGE} is not supported: the OpenCL kernels read buffers only")
    for name, value in config.items():
        if name in names:
            _check(name, value)
        elif name != "strategy" and (name not in NEUTRAL or value != NEUTRAL[name]):
            raise BackendError(f"{strategy} has no {name}; it takes {', '.join(names)}")
    defaults = {**NEUTRAL, **(_CPU if device.kind == "cpu" else _GPU)}
    if signature["m"] <= 1:
        defaults["m0"] = 1
    values = {**defaults, **config}
    typed = {name: (int if name in _COUNTS else bool)(values[name]) for name in names}
    return {"strategy": strategy, **typed}


def _default_strategy(signature: Signature) -> str:
    if signature["a_transposed"] and signature["m"] > 1:
        return "reshaped"
    # A packed b is reshaped only once.
    is_worth_it = signature["packed"] or signature["m"] >= ROWS_WORTH_RESHAPING
    return "reshaped_only_rhs" if is_worth_it else "native"


def _check(name: str, value: object) -> None:
    allowed = _COUNTS.get(name, (0, 1))
    if value not in allowed:
        is_range = isinstance(allowed, range)
        wanted = f"from 1 to {max(allowed)}" if is_range else f"one of {allowed}"
        raise BackendError(f"{name} must be {wanted}, not {value!r}")
