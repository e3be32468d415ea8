"""Modules after `dispatch.torch.convert`, against the PyTorch and TorchRec modules they were."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
import torchrec
from torch import nn

import dispatch.torch

from ..data import index_batches
from ..harness import Contest, Row, close
from ..public_models import deepctr_deepfm, torchfm_deepfm

TABLES, TABLE_ROWS, DIM, BAG = 26, 100_000, 64, 8
ADAGRAD: dict[str, Any] = {"lr": 0.1, "eps": 1e-8, "initial_accumulator_value": 0.1}
DEEP_FMS = {"torchfm": torchfm_deepfm, "DeepCTR-Torch": deepctr_deepfm}


def rows() -> Iterator[Row]:
    yield Row("dispatch.call on tensors, 1x20 float32[2000, 64]", 2, one_call)
    yield Row("EmbeddingBag, 1x20 float32[2000, 64]", 1.3, one_bag)
    yield Row("Embedding, 4096 ids of float32[30000, 64]", 1, single_rows)
    yield Row("52 Embedding of different heights, 1 to 64 ids each", 0.95, many_modules)
    for sparse, suffix in ((False, ""), (True, ", sparse=True")):
        name = f"fused Adagrad step, 2048x20 float32[1000000, 64]{suffix}"
        yield Row(name, 5, functools.partial(adagrad_step, sparse))
    for dtype in ("float32", "int8"):
        for batch, target in ((1, 3), (1024, 1.5)):
            name = f"TorchRec, {TABLES} x {dtype}[{TABLE_ROWS}, {DIM}], batch {batch}"
            yield Row(name, target, functools.partial(collection, dtype, batch))
    for (title, make), dense in itertools.product(DEEP_FMS.items(), (None, "float32", "int8")):
        for batch in (1, 64):
            name = f"{title}'s DeepFM, convert({f'{dense=}' if dense else ''}), batch {batch}"
            yield Row(name, 1 if dense else 0.95, functools.partial(whole, make, dense, batch))


def _race(ours: Any, theirs: Any, peer: str, batches: list[tuple[Any, ...]]) -> Contest:
    mine, other = ([functools.partial(f, *batch) for batch in batches] for f in (ours, theirs))
    return Contest(mine, {peer: other}, _agree)


def _agree(*results: Any) -> None:
    close(1e-4)(*(r.values() if isinstance(r, torchrec.KeyedTensor) else r for r in results))


def _ids(rows: int, count: int, batches: int) -> list[Any]:
    return [torch.tensor(ids) for ids in index_batches(rows, count, batches)]


def one_call(threads: int) -> Contest:
    weight = torch.randn(2000, DIM)
    batches = [(weight, ids, torch.tensor([0])) for ids in _ids(2000, 20, 8)]
    ours = [functools.partial(dispatch.call, "embedding_bag", *batch) for batch in batches]
    theirs = [functools.partial(torch.embedding_bag, *batch) for batch in batches]
    return Contest(ours, {"PyTorch": theirs}, lambda mine, other: _agree(mine, other[0]))


def one_bag(threads: int) -> Contest:
    original = nn.EmbeddingBag(2000, DIM, mode="sum")
    batches = [(ids, torch.tensor([0])) for ids in _ids(2000, 20, 8)]
    return _race(
        dispatch.torch.convert(copy.deepcopy(original)), original, "nn.EmbeddingBag", batches
    )


def single_rows(threads: int) -> Contest:
    original = nn.Embedding(30_000, DIM)
    batches = [(ids.view(32, 128),) for ids in _ids(30_000, 4096, 8)]
    return _race(dispatch.torch.convert(copy.deepcopy(original)), original, "nn.Embedding", batches)


def many_modules(threads: int) -> Contest:
    original = nn.ModuleList(nn.Embedding(100 + 397 * at, 16) for at in range(52))
    batches = [(ids[: 1 + 9 * at],) for at, ids in enumerate(_ids(100, 64, 8))]

    def look_up(modules: list[Any], ids: Any) -> Any:
        return [module(ids) for module in modules][-1]

    ours = dispatch.torch.convert(copy.deepcopy(original))
    both = (functools.partial(look_up, list(modules)) for modules in (ours, original))
    return _race(next(both), next(both), "nn.Embedding", batches)


def adagrad_step(sparse: bool, threads: int) -> Contest:
    """`sparse` is ours, which needs it only for a real sparse `.grad`. The peer always has it."""
    original = nn.EmbeddingBag(1_000_000, DIM, mode="sum", sparse=True)
    template = dispatch.optim.Adagrad(**ADAGRAD)
    converted = dispatch.torch.convert(copy.deepcopy(original), optimizer=template)
    converted.sparse = sparse
    optimizers = {
        converted: dispatch.torch.fused_optimizer(converted),
        original: torch.optim.Adagrad(original.parameters(), **ADAGRAD),
    }
    grad, offsets = torch.randn(2048, DIM), torch.arange(2048) * 20

    def step(module: Any, ids: Any) -> Any:
        """Gives some of the rows that it stepped."""
        with torch.inference_mode(False), torch.sparse.check_sparse_tensor_invariants(False):
            optimizers[module].zero_grad()
            module(ids, offsets).backward(grad)
            optimizers[module].step()
        return module.weight[ids[:64]]

    batches = [(ids,) for ids in _ids(1_000_000, 2048 * 20, 32)]
    ours, theirs = (functools.partial(step, module) for module in optimizers)
    return _race(ours, theirs, "sparse Adagrad", batches)


@functools.lru_cache(maxsize=1)
def _collections(dtype: str) -> tuple[Any, Any]:
    configs = [torchrec.EmbeddingBagConfig(TABLE_ROWS, DIM, f"f{t}") for t in range(TABLES)]
    original = torchrec.EmbeddingBagCollection(configs)
    if dtype == "float32":
        return dispatch.torch.convert(copy.deepcopy(original)), original
    observer = torch.ao.quantization.PlaceholderObserver.with_args
    types = observer(dtype=torch.float32), observer(dtype=torch.qint8)
    original.qconfig = torch.ao.quantization.QConfig(*types)
    quantized = torchrec.quant.EmbeddingBagCollection.from_float(original)
    return dispatch.torch.convert(quantized), torchrec.quant.EmbeddingBagCollection.from_float(
        original
    )


def collection(dtype: str, batch: int, threads: int) -> Contest:
    (converted, original), keys = _collections(dtype), [f"f{t}" for t in range(TABLES)]
    lengths = torch.full((TABLES * batch,), BAG, dtype=torch.int32)
    batches = [
        (torchrec.KeyedJaggedTensor(keys, ids.int(), lengths=lengths),)
        for ids in _ids(TABLE_ROWS, TABLES * batch * BAG, max(8, 256 // batch))
    ]
    # A batch keeps what a module works out about it, so neither side pays for that in the race.
    for (features,) in batches:
        features.offsets(), features.to_dict()
    return _race(converted, original, "TorchRec", batches)


@functools.lru_cache(maxsize=1)
def _model(make: Any) -> Any:
    return make()


def whole(make: Any, dense: str | None, batch: int, threads: int) -> Contest:
    """Both have the same weights, since a copy's place in memory alone can change a tenth."""
    original, arguments = _model(make)
    ours = copy.deepcopy(original, {id(weight): weight for weight in original.parameters()})
    batches = [arguments(batch) for _ in range(16)]
    race = _race(dispatch.torch.convert(ours, dense=dense), original, "eager", batches)
    return race._replace(agree=close(0.02)) if dense == "int8" else race
