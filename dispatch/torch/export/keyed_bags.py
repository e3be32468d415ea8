"""A KeyedJaggedTensor among a model's arguments. Importing this imports TorchRec.

The real class finds each feature's bags by reading its lengths, which a trace cannot follow. So
the trace gets a subclass, to which each feature's tensors are separate inputs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torchrec
from torch import Tensor

from ..private import assume
from .building import FLOAT32, INT64, cast, each, narrow, part, reshape
from .graph import Node
from .sizes import Shape, as_size

# A trace takes the sizes 0 and 1 for fixed.
TRACED_IDS = 3


@dataclasses.dataclass(frozen=True)
class KeyedBags:
    """`lengths` is [features, batch]. The program reads ids of any width, so the model gets 64."""

    keys: tuple[str, ...]
    lengths: Tensor
    ids: Tensor
    weights: Tensor | None

    @staticmethod
    def of(keyed: Any, name: str) -> KeyedBags:
        if keyed.variable_stride_per_key() or keyed.inverse_indices_or_none() is not None:
            raise ValueError(f"{name} has a batch size for each key, but features must share one")
        if not (keys := tuple(keyed.keys())):
            raise ValueError(f"{name} has no features")
        lengths = keyed.lengths().long().reshape(len(keys), keyed.stride())
        weights = keyed.weights_or_none()
        weights = None if weights is None else weights.detach().float()
        return KeyedBags(keys, lengths, keyed.values().long(), weights)

    @property
    def shape(self) -> Shape:
        return (self.lengths.shape[1],)

    def resized(self, batch: int, most: Tensor | None = None) -> KeyedBags:
        """With its samples repeated, and cut to at `most` so many ids."""
        padded = torch.nn.functional.pad(self.lengths, (0, int(not self.shape[0])))
        samples = torch.arange(batch) % padded.shape[1]
        starts = (padded.flatten().cumsum(0).view_as(padded) - padded)[:, samples].flatten()
        lengths = (
            padded[:, samples] if most is None else padded[:, samples].minimum(most.to(padded))
        )
        counts = lengths.flatten()
        shifts = (starts - counts.cumsum(0) + counts).repeat_interleave(counts)
        places = shifts + torch.arange(len(shifts), device=shifts.device)
        weights = None if self.weights is None else self.weights[places]
        return KeyedBags(self.keys, lengths, self.ids[places], weights)

    def for_model(self) -> Any:
        weights = None if self.weights is None else self.weights.clone()
        lengths, stride = self.lengths.flatten().clone(), self.shape[0]
        return torchrec.KeyedJaggedTensor(
            list(self.keys), self.ids.clone(), weights, lengths, stride=stride
        )

    def placeholders(self) -> list[Tensor]:
        """The lengths, and then ids, offsets and weights: of all the features, and of each."""
        tensors = [self.lengths]
        for count in (len(self.keys), *[1] * len(self.keys)):
            ids = self.ids.new_zeros(TRACED_IDS * count)
            tensors += [ids, ids.new_zeros(count * self.shape[0] + 1), ids.float()]
        return tensors

    def for_trace(self, tensors: Iterator[Tensor]) -> Any:
        lengths, parts = next(tensors), []
        for count in (len(self.keys), *[1] * len(self.keys)):
            ids, offsets, weights = next(tensors), next(tensors), next(tensors)
            assume(offsets.shape[0] == count * lengths.shape[1] + 1)
            if self.weights is not None:
                assume(weights.shape[0] == ids.shape[0])
            given = None if self.weights is None else weights
            parts.append({"values": ids, "offsets": offsets, "weights": given})
        keyed = _TracedBags(
            list(self.keys), lengths=lengths.flatten(), stride=lengths.shape[1], **parts[0]
        )
        keyed.parts, keyed.each_length = dict(zip(self.keys, parts[1:], strict=True)), lengths
        return keyed

    def nodes(self, source: Node, shapes: Sequence[Shape]) -> list[Node]:
        """For the placeholders, which have these shapes."""
        nodes = []
        for at, keys in enumerate((self.keys, *((key,) for key in self.keys))):
            jagged = Node("features", source, keys)
            ids, offsets, weights = shapes[1 + 3 * at : 4 + 3 * at]
            nodes += [
                cast(part(jagged, 0, ids, None), INT64),
                cast(part(jagged, 1, offsets, None), INT64),
                part(jagged, 2, weights, FLOAT32),
            ]
        count = as_size(nodes[1].shape[0] - 1)
        lengths = each("subtract", narrow(nodes[1], 0, 1, count), narrow(nodes[1], 0, 0, count))
        return [reshape(lengths, shapes[0]), *nodes]


class _TracedBags(torchrec.KeyedJaggedTensor):
    parts: dict[str, dict[str, Any]]
    each_length: Tensor

    def __getitem__(self, key: str) -> Any:
        lengths = self.each_length[self.keys().index(key)]
        return torchrec.JaggedTensor(lengths=lengths, **self.parts[key])

    def to_dict(self, compute_offsets: bool = True) -> dict[str, Any]:
        return {key: self[key] for key in self.parts}

    def length_per_key(self) -> list[int]:
        return [tensors["values"].shape[0] for tensors in self.parts.values()]
