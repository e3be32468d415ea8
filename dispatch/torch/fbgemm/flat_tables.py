"""Looking up tables that lie in one flat tensor, as FBGEMM's modules hold them."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...tables.group import TableGroup
from ..calls import HALVES, KERNEL, call, registered, way_for
from ..layouts import parsed, unowned_group
from ..memory import remembered

Block = tuple[int, ...]  # Where it starts, and then its shape.


class Description(NamedTuple):
    """Traced programs hold its text, so fields may only be added, last and with defaults."""

    layout: str
    tables: Sequence[Block]
    bounds: str
    result_type: str
    remappings: Sequence[Block] = ()

    def text(self) -> str:
        return json.dumps(self, separators=(",", ":"))


@functools.lru_cache(maxsize=1024)
def described(text: str) -> Description:
    return Description(*json.loads(text))


def views_of(flat: Tensor, blocks: Sequence[Block]) -> list[Tensor]:
    flat = flat.detach()
    return [flat.narrow(0, at, torch.Size(shape).numel()).view(shape) for at, *shape in blocks]


def group_in(flats: Sequence[Tensor], text: str) -> TableGroup:
    """Over the flat tables, and then any flat remappings. It keeps neither alive."""
    description = described(text)
    tensors = views_of(flats[0], description.tables) + views_of(flats[-1], description.remappings)
    return unowned_group(tensors, description.layout)


def flat_embedding_bag(
    tables: Tensor,
    remappings: Tensor | None,
    indices: Tensor,
    offsets: Tensor,
    per_sample_weights: Tensor | None,
    description: str,
) -> Tensor:
    flats = (tables,) if remappings is None else (tables, remappings)
    bags = remembered(flats, description, group_in), indices.contiguous(), offsets.contiguous()
    options = dict(_options(description))
    if per_sample_weights is not None:
        options["per_sample_weights"] = per_sample_weights.detach().float().contiguous()
    return call("table_batched_embedding_bag", tables, bags, options)


def look_up(tables: Tensor, remappings: Tensor | None, indices: Tensor, *others: Any) -> Tensor:
    """As an op for whoever is tracing. It has no gradient."""
    if way_for(tables, indices) is KERNEL:
        return flat_embedding_bag(tables, remappings, indices, *others)
    return torch.ops.dispatch.flat_embedding_bag(tables, remappings, indices, *others)


@functools.lru_cache(maxsize=1024)
def _options(text: str) -> dict[str, Any]:
    description = described(text)
    options = {"mode": parsed(description.layout).mode, "bounds": description.bounds}
    if description.result_type in HALVES.values():
        options["out_dtype"] = description.result_type
    return options


def _shape(tables: Tensor, _: Any, indices: Tensor, offsets: Tensor, __: Any, text: str) -> Tensor:
    description = described(text)
    layout = parsed(description.layout)
    dims = [layout.tables[at].dim or description.tables[at][2] for at in layout.features]
    if layout.mode == "none":
        shape = indices.shape[0], dims[0]
    else:
        shape = (offsets.shape[0] - 1) // len(dims), sum(dims)
    return tables.new_empty(shape, dtype=getattr(torch, description.result_type))


registered(flat_embedding_bag, _shape)
