"""The model of examples/dlrm.py against the same one in PyTorch with FBGEMM."""

import functools
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..fbgemm_tables import inference_pair
from ..harness import Contest, Row, close

example = runpy.run_path(str(Path(__file__).parents[2] / "examples/dlrm.py"))


def rows() -> Iterator[Row]:
    for batch, target in ((1, 2), (512, 1.1)):
        yield Row(f"DLRM, 26 int8 tables, batch {batch}", target, functools.partial(contest, batch))


@functools.lru_cache(maxsize=1)
def _models() -> tuple[Any, dict[str, Callable[..., Any]]]:
    rng = np.random.default_rng(0)
    group, tables = inference_pair(example["TABLE_ROWS"], example["DIM"], 8)
    bottom, top = (example["random_layers"](rng, example[name]) for name in ("BOTTOM", "TOP"))
    # Which layout of the weights is faster depends on the batch.
    peers = {
        "torch": _in_pytorch(tables, bottom, top, torch.tensor),
        "torch, as nn.Linear": _in_pytorch(
            tables, bottom, top, lambda w: torch.tensor(w.T.copy()).T
        ),
    }
    return example["DLRM"](group, bottom, top), peers


def _in_pytorch(
    tables: Any, bottom: Any, top: Any, laid_out: Callable[[Any], Any]
) -> Callable[..., Any]:
    bottom, top = ([(laid_out(w), torch.tensor(b)) for w, b in layers] for layers in (bottom, top))
    count = 1 + len(example["BAG_SIZES"])
    pairs = torch.tensor(np.flatnonzero(np.tri(count, k=-1)))

    def model(x: Any, indices: Any, offsets: Any) -> Any:
        for weight, bias in bottom:
            x = torch.addmm(bias, x, weight).relu_()
        vectors = torch.cat([x, tables.forward(indices, offsets)], 1).view(len(x), count, -1)
        x = torch.cat([x, torch.bmm(vectors, vectors.mT).flatten(1).index_select(1, pairs)], 1)
        for weight, bias in top[:-1]:
            x = torch.addmm(bias, x, weight).relu_()
        return torch.addmm(top[-1][1], x, top[-1][0]).sigmoid_()[:, 0]

    return model


def contest(batch: int, threads: int) -> Contest:
    ours, peers = _models()
    rng = np.random.default_rng(1)
    batches = [
        example["random_batch"](rng, example["TABLE_ROWS"], batch)
        for _ in range(max(8, 2048 // batch))
    ]
    tensors = [tuple(map(torch.tensor, inputs)) for inputs in batches]
    return Contest(
        ours=[functools.partial(ours, *inputs) for inputs in batches],
        peers={
            name: [functools.partial(peer, *inputs) for inputs in tensors]
            for name, peer in peers.items()
        },
        agree=close(1e-4),
    )
