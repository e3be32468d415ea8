"""A whole training step after `convert`, against the same loop without it."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torchfm.model.dfm import DeepFactorizationMachineModel

import dispatch.torch

from ..harness import Contest, Row, close

TABLES, BATCHES = 26, 16
# These settings keep a tiny gradient's rounding from deciding a step, so results can be compared.
OPTIMIZERS: dict[str, Any] = {
    "SGD": functools.partial(torch.optim.SGD, lr=0.01),
    "Adagrad": functools.partial(torch.optim.Adagrad, lr=0.01, initial_accumulator_value=0.1),
}
TARGETS = {("SGD", 64): 0.9, ("SGD", 2048): 1.8, ("Adagrad", 64): 1.5, ("Adagrad", 2048): 3}


def rows() -> Iterator[Row]:
    for ((name, batch), target), sparse in itertools.product(TARGETS.items(), (False, True)):
        title = f"{name}, {TABLES} Embedding of [50000, 32], {sparse=}, {batch=}"
        yield Row(title, target, functools.partial(many_tables, name, sparse, batch))
    yield Row("Adam, 4096 ids of [500000, 64], every row with state", 3.5, dense_adam)
    yield Row("torchfm's DeepFM with its Adam, 2.4M rows of 16, batch 2048", 2.3, deep_fm)
    for kind, sparse in itertools.product((nn.Embedding, nn.EmbeddingBag), (False, True)):
        for batch in (8, 512, 8192):
            title = f"plain convert, SGD, 8 {kind.__name__} of [1000, 16], {sparse=}, {batch=}"
            yield Row(title, 0.95, functools.partial(plain, kind, sparse, batch))


class Fields(nn.Module):
    def __init__(
        self, count: int, height: int, dim: int, kind: Any = nn.Embedding, **options: Any
    ) -> None:
        super().__init__()
        self.tables = nn.ModuleList(kind(height, dim, **options) for _ in range(count))

    def forward(self, ids: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([table(own) for table, own in zip(self.tables, ids, strict=True)], 1)


def _race(
    models: list[Any], optimizers: list[Any], peer: str, batches: list[Any], grad: torch.Tensor
) -> Contest:
    """Ours comes first. Their first tables must agree after a step."""

    def step(model: Any, optimizer: Any, batch: Any) -> Any:
        with torch.inference_mode(False), torch.sparse.check_sparse_tensor_invariants(False):
            optimizer.zero_grad()
            model(batch).backward(grad)
            optimizer.step()
        return optimizer.param_groups[0]["params"][0]

    def agree(*tables: Any) -> None:
        close(1e-4)(*(table.detach().numpy() for table in tables))

    ours, theirs = (
        [functools.partial(step, *pair, batch) for batch in batches]
        for pair in zip(models, optimizers, strict=True)
    )
    return Contest(ours, {peer: theirs}, agree)


def _converted_and_not(original: Any, make_optimizer: Callable[..., Any]) -> tuple[Any, Any]:
    models = [copy.deepcopy(original), original]
    optimizers = [make_optimizer(model.parameters()) for model in models]
    dispatch.torch.convert(models[0], optimizer=optimizers[0])
    return models, optimizers


def _ids(count: int, height: int, batch: int) -> list[Any]:
    return [list(torch.randint(height, (count, batch))) for _ in range(BATCHES)]


def many_tables(name: str, sparse: bool, batch: int, threads: int) -> Contest:
    """`sparse` is ours. The peer always has the sparse gradients that make it fast."""
    original = Fields(TABLES, 50_000, 32, sparse=sparse)
    models, optimizers = _converted_and_not(original, OPTIMIZERS[name])
    for table in models[1].tables:
        table.sparse = True
    batches, grad = _ids(TABLES, 50_000, batch), torch.randn(batch, TABLES * 32)
    return _race(models, optimizers, f"sparse {name}", batches, grad)


def dense_adam(threads: int) -> Contest:
    adam = functools.partial(torch.optim.Adam, eps=1e-4, fused=True)
    models, optimizers = _converted_and_not(Fields(1, 500_000, 64), adam)
    for model, optimizer in zip(models, optimizers, strict=True):
        model.tables[0].weight.sum().backward()
        optimizer.step()
    return _race(models, optimizers, "fused Adam", _ids(1, 500_000, 4096), torch.randn(4096, 64))


def deep_fm(threads: int) -> Contest:
    """With the weight decay of torchfm's own script, under which every row moves."""
    fields, height = 39, 61_500
    original = DeepFactorizationMachineModel([height] * fields, 16, [400] * 3, dropout=0)
    adam = functools.partial(torch.optim.Adam, eps=1e-4, weight_decay=1e-6)
    batches = list(torch.randint(height, (BATCHES, 2048, fields)))
    return _race(*_converted_and_not(original, adam), "Adam", batches, torch.randn(2048) / 2048)


def plain(kind: Any, sparse: bool, batch: int, threads: int) -> Contest:
    """A bag has one id, which leaves the least to gain."""
    original = Fields(8, 1000, 16, kind, sparse=sparse)
    models = [dispatch.torch.convert(copy.deepcopy(original)), original]
    optimizers = [OPTIMIZERS["SGD"](model.parameters()) for model in models]
    shape = (batch, 1) if kind is nn.EmbeddingBag else (batch,)
    batches = [[own.view(shape) for own in ids] for ids in _ids(8, 1000, batch)]
    return _race(models, optimizers, "PyTorch", batches, torch.randn(batch, 8 * 16))
