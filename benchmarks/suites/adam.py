"""Adam on every row, against PyTorch's fused Adam, which needs a dense gradient."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import dispatch
from dispatch import ops

from ..data import index_batches
from ..harness import Contest, Row, close

ROWS, DIM, IDS = 500_000, 64, 4096


def rows() -> Iterator[Row]:
    name = f"float32[{ROWS}, {DIM}], {IDS} ids"
    yield Row(f"{name}, every row with state", 3.5, functools.partial(_steps, True, 0))
    yield Row(f"{name}, weight decay", 3.5, functools.partial(_steps, True, 1e-2))
    yield Row(f"{name}, most rows at rest", 3.5, functools.partial(_steps, False, 0))


def _steps(has_state: bool, decay: float, threads: int) -> Contest:
    """Each side looks the ids up, takes their gradient and steps, all in PyTorch's memory."""
    module = torch.nn.Embedding(ROWS, DIM)
    peer = torch.optim.Adam(module.parameters(), weight_decay=decay, fused=True)
    weight = module.weight.detach().clone().numpy()
    adam = dispatch.optim.Adam(1e-3, weight_decay=decay, lazy=False, decoupled_weight_decay=False)
    module.weight.grad = torch.randn(ROWS, DIM) * has_state
    peer.step()
    state = peer.state[module.weight]
    weight[...] = module.weight.detach().numpy()
    adam.state = (tuple(state[name].clone().numpy() for name in ("exp_avg", "exp_avg_sq")),)
    adam.step = 1
    group, offsets = dispatch.TableGroup([weight]), np.array([0, IDS])
    grad = torch.randn(IDS, DIM)

    def ours(ids: Any) -> Any:
        ops.table_batched_embedding_bag(group, ids, offsets, mode="none")
        ops.table_batched_update(group, ids, offsets, grad, adam, mode="none")
        return weight

    def theirs(ids: Any) -> Any:
        with torch.inference_mode(False):
            peer.zero_grad()
            module(ids).backward(grad)
            peer.step()
        return module.weight.detach()

    batches = index_batches(ROWS, IDS, 4)
    return Contest(
        ours=[functools.partial(ours, ids) for ids in batches],
        peers={"PyTorch": [functools.partial(theirs, torch.tensor(ids)) for ids in batches]},
        agree=close(1e-6),
    )
