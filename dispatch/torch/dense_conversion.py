"""Which layers `convert(dense=...)` changes, and changing them."""

from __future__ import annotations

import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from .calls import PLAIN_TENSORS
from .changes import own_code
from .dense_layers import Linear
from .modules import Holder
from .packed_weights import forget
from .planning import Plan
from .private import has_other_holders
from .stored_weight import StoredWeight


class Layers:
    """Those that will change. It gives the plan the reasons why others stay."""

    def __init__(self, plan: Plan, dense: str | None) -> None:
        self._dense = dense
        self._layers: list[nn.Module] = []
        if dense is None:
            return
        kinds = nn.Embedding, nn.EmbeddingBag, Holder
        tables = {
            id(each._parameters.get("weight")) for each in plan.names if isinstance(each, kinds)
        }
        for module, name in plan.names.items():
            # `MultiheadAttention` never calls its layer of that class.
            if not isinstance(module, nn.Linear) or type(module) is NonDynamicallyQuantizableLinear:
                continue
            weight = module._parameters.get("weight")
            is_stored = type(weight) is StoredWeight or weight in plan.stored
            if is_stored or not (plan.select is None or plan.select(name, module)):
                continue
            if why := own_code(module, nn.Linear, Linear):
                plan.reasons[name] = why
            elif type(weight) not in PLAIN_TENSORS or weight.layout is not torch.strided:
                plan.reasons[name] = "its weight is no plain Parameter"
            elif id(weight) in tables:
                plan.reasons[name] = "its weight is a table, which is stored by dtype"
            else:
                self._layers.append(module)

    def apply(self) -> None:
        maps = _private_file_maps() if self._layers else []
        for layer in self._layers:
            layer.__class__, layer.dense = Linear, self._dense
            forget(layer.weight)
            _take_out_of(maps, layer.weight)


def restore_layer(module: nn.Module) -> None:
    if type(module) is Linear:
        forget(module._parameters.get("weight"))
        module.__dict__.pop("dense", None)
        module.__class__ = nn.Linear


def _take_out_of(maps: list[range], weight: Tensor) -> None:
    """Checkpoints are often mapped, and such memory cannot be watched for writes."""
    address = weight.data_ptr()
    if weight.is_cpu and not has_other_holders(weight) and any(address in each for each in maps):
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.detach().clone()


def _private_file_maps() -> list[range]:
    lines = Path("/proc/self/maps").read_bytes().splitlines() if sys.platform == "linux" else []
    return [
        range(*(int(end, 16) for end in span.split(b"-")))
        for span, access, _, _, inode, *_ in map(bytes.split, lines)
        if access.endswith(b"p") and inode != b"0"
    ]
