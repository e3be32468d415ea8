"""Unchanged TorchRec on two gloo ranks, on our stand-in and on real FBGEMM."""

import functools
import itertools
import time
import warnings
import zlib

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed._shard.sharded_tensor import ShardedTensor

import support
from support import fbgemm_sides

pytestmark = pytest.mark.host
torchrec = support.optional_module("torchrec")

with warnings.catch_warnings(action="ignore"):
    from torch.distributed.optim import _apply_optimizer_in_backward as in_backward
    from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
    from torchrec.distributed import sharding_plan as plans
    from torchrec.distributed.embedding import EmbeddingCollectionSharder
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec.distributed.fbgemm_qcomm_codec import (
        CommType,
        QCommsConfig,
        get_qcomm_codecs_registry,
    )
    from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
    from torchrec.distributed.types import ShardingPlan
    from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper, RowWiseAdagrad
    from torchrec.optim.optimizers import in_backward_optimizer_filter
    from torchrec.optim.warmup import WarmupOptimizer, WarmupPolicy, WarmupStage
    from torchrec.streamable import Pipelineable

CPU = torch.device("cpu")
TABLES = {"a": (51, 16, ["x", "y"]), "b": (20, 32, ["z"]), "c": (9, 16, ["x"]), "d": (3, 16, ["w"])}
HEIGHTS = {"x": 9, "y": 51, "z": 20, "w": 3}
SHARDINGS = {
    "table": lambda at: plans.table_wise(rank=at % 2),
    "row": lambda at: plans.row_wise(),
    "column": lambda at: plans.column_wise(ranks=[at % 2, 1, 0, 0]),
    "data": lambda at: plans.data_parallel(),
    "mixed": lambda at: SHARDINGS[("table", "row", "column", "data")[at]](at),
}
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {}),
    "adagrad": (torch.optim.Adagrad, {"eps": 0.01}),
    "rowwise": (RowWiseAdagrad, {"eps": 0.01}),
    "adam": (torch.optim.Adam, {"eps": 0.01}),
}


class Batch(Pipelineable):
    def __init__(self, features):
        self.features = features

    def to(self, device, non_blocking=False):
        return self

    def record_stream(self, stream):
        raise AssertionError("there are no streams on a CPU")


class Model(nn.Module):
    def __init__(self, kind, device="meta"):
        super().__init__()
        self.kind, device = kind, torch.device(device)
        if "sequence" in kind:
            configs = [
                torchrec.EmbeddingConfig(n, 16, t, feature_names=f)
                for t, (n, _, f) in TABLES.items()
            ]
            self.tables = torchrec.EmbeddingCollection(configs, device)
        else:
            configs = [
                torchrec.EmbeddingBagConfig(n, d, t, feature_names=f)
                for t, (n, d, f) in TABLES.items()
            ]
            for config in configs[::2] if "mean" in kind else ():
                config.pooling = torchrec.PoolingType.MEAN
            self.tables = torchrec.EmbeddingBagCollection(configs, "weighted" in kind, device)
        self.names, self.scale = ["x@a", "y", "z", "x@c", "w"], nn.Parameter(torch.ones(()))

    def forward(self, batch):
        found = self.tables(batch.features)
        if "sequence" in self.kind:
            values = torch.cat([found[name].values() for name in self.names])
        else:
            values = torch.cat([found[name] for name in self.names], 1)
        return (self.scale * values).sin().sum() / 100, values.detach()


def batch(kind, step, rank=None):
    rank = dist.get_rank() if rank is None else rank
    random = torch.Generator().manual_seed(2 * step + rank)
    draw = functools.partial(torch.randint, generator=random)
    size, options = 5 + ("uneven" in kind) * rank, {}
    sizes = [size] * len(HEIGHTS)
    if "variable" in kind:
        sizes = [1 + (at + step + ("uneven" in kind) * rank) % 4 for at in range(len(HEIGHTS))]
        inverse = torch.stack([draw(own, (size,)) for own in sizes])
        options["stride_per_key_per_rank"] = [[own] for own in sizes]
        options["inverse_indices"] = list(HEIGHTS), inverse
    lengths = [draw(4, (own,)) for own in sizes]
    ids = [draw(n, (int(own.sum()),)) for n, own in zip(HEIGHTS.values(), lengths, strict=True)]
    ids, lengths = torch.cat(ids), torch.cat(lengths)
    weights = torch.rand(len(ids), generator=random) if "weighted" in kind else None
    return Batch(torchrec.KeyedJaggedTensor(list(HEIGHTS), ids, weights, lengths, **options))


def expanded(given):
    """A variable batch with its repeats written out, since an unsharded sequence has none."""
    features = given.features
    if not features.variable_stride_per_key():
        return given
    pairs = zip(*features.inverse_indices(), strict=True)
    bags = [features[name].to_dense()[at] for name, inverse in pairs for at in inverse]
    lengths = torch.tensor([len(bag) for bag in bags])
    return Batch(torchrec.KeyedJaggedTensor(list(HEIGHTS), torch.cat(bags), lengths=lengths))


def fill(state):
    """With values that depend only on the name, however a tensor is sharded."""
    for name, value in state.items():
        random = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        whole = torch.randn(value.shape, generator=random)
        for shard in value.local_shards() if isinstance(value, ShardedTensor) else ():
            (top, left), (rows, columns) = shard.metadata.shard_offsets, shard.metadata.shard_sizes
            shard.tensor.detach().copy_(whole[top : top + rows, left : left + columns])
        if not isinstance(value, ShardedTensor):
            value.detach().copy_(whole)


def local(value):
    if isinstance(value, dict):
        return {name: local(each) for name, each in value.items()}
    if isinstance(value, ShardedTensor):
        return [(s.metadata.shard_offsets, s.tensor.detach().clone()) for s in value.local_shards()]
    return value.detach().clone()


def sharded(kind, sharding, optimizer="rowwise", **fused_params):
    model, (rule, settings) = Model(kind), OPTIMIZERS[optimizer]
    in_backward(rule, model.tables.parameters(), {"lr": 0.25, **settings})
    options = {"fused_params": fused_params}
    if "narrow" in kind:
        config = QCommsConfig(CommType.FP16, CommType.FP16)
        options["qcomm_codecs_registry"] = get_qcomm_codecs_registry(config, device=CPU)
    if "sequence" in kind:
        sharder = EmbeddingCollectionSharder(use_index_dedup="unique" in kind, **options)
    else:
        sharder = EmbeddingBagCollectionSharder(**options)
    if sharding == "planner":
        planner = EmbeddingShardingPlanner(Topology(2, "cpu"))
        plan = planner.collective_plan(model, [sharder], dist.group.WORLD)
    else:
        place = SHARDINGS.get(sharding, sharding)
        each = {name: place(at) for at, name in enumerate(TABLES)}
        own = plans.construct_module_sharding_plan(model.tables, each, sharder, 2, 2, "cpu")
        plan = ShardingPlan({"tables": own})
    model = DistributedModelParallel(model, device=CPU, plan=plan, sharders=[sharder])
    fill(model.state_dict())
    others = dict(in_backward_optimizer_filter(model.named_parameters()))
    plain = KeyedOptimizerWrapper(others, functools.partial(torch.optim.SGD, lr=0.25))
    return model, CombinedOptimizer([model.fused_optimizer, plain])


def train(model, optimizer, kind, steps):
    found = []
    for step in steps:
        optimizer.zero_grad()
        loss, values = model(batch(kind, step))
        loss.backward()
        optimizer.step()
        found.append(values)
    return found


def trained(kind, sharding, optimizer):
    model, optimizer = sharded(kind, sharding, optimizer)
    if "schedule" in kind:
        stages = [WarmupStage(WarmupPolicy.LINEAR, 2, 0.1), WarmupStage(WarmupPolicy.POLY, 6, 2.0)]
        optimizer = WarmupOptimizer(optimizer, stages, lr=0.5)
    if "pipeline" in kind:
        pipeline = TrainPipelineSparseDist(model, optimizer, CPU)
        batches = (batch(kind, step) for step in range(4))
        found = [pipeline.progress(batches) for _ in range(4)]
    else:
        found = train(model, optimizer, kind, range(4))
    return found, local(model.state_dict()), local(model.fused_optimizer.state_dict()["state"])


def state_of(model, optimizer):
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def saved(rule):
    model, optimizer = sharded("pooled", "mixed", rule)
    train(model, optimizer, "pooled", range(2))
    path = fbgemm_sides.folder / f"{fbgemm_sides.side}-{rule}"
    checkpoint.save(state_of(model, optimizer), checkpoint_id=path)
    return train(model, optimizer, "pooled", range(2, 5))


def resumed(rule, sharding):
    """From the other side's checkpoint."""
    other = next(side for side in fbgemm_sides.SIDES if side != fbgemm_sides.side)
    path, deadline = fbgemm_sides.folder / f"{other}-{rule}", time.monotonic() + 600
    while not (path / ".metadata").exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    model, optimizer = sharded("pooled", sharding, rule)
    checkpoint.load(state := state_of(model, optimizer), checkpoint_id=path)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return train(model, optimizer, "pooled", range(2, 5))


def beside_unsharded(kind, sharding, rule):
    """For what FBGEMM lacks on a CPU, or gets wrong there."""
    model, optimizer = sharded(kind, sharding, rule)
    whole, expected = Model(kind, "cpu"), []
    fill(whole.state_dict())
    tables = list(whole.tables.parameters()) if rule == "adam" else []
    moments = {table: torch.zeros(2, *table.shape) for table in tables}
    for step in range(1, 5):
        whole.zero_grad()
        batches = [expanded(batch(kind, step, rank)) for rank in range(2)]
        losses, values = zip(*map(whole, batches), strict=True)
        (sum(losses) / 2).backward()
        expected.append(values[dist.get_rank()])
        for table, (m, v) in moments.items():
            used, grad = table.grad.any(1), table.grad
            m[used], v[used] = m[used].lerp(grad[used], 0.1), v[used].lerp(grad[used] ** 2, 0.001)
            grad[used] = (m / (1 - 0.9**step) / ((v / (1 - 0.999**step)).sqrt() + 0.01))[used]
        for parameter in whole.parameters():
            parameter.data -= 0.25 * parameter.grad
    return train(model, optimizer, kind, range(1, 5)), expected


def failed_backward():
    """The pass fails between two modules' gradients."""
    model, optimizer = sharded("mean", "row")
    before, reached = local(state_of(model, model.fused_optimizer)), []

    def fail(grad):
        reached.append(None)
        if len(reached) == 2:
            raise KeyboardInterrupt

    def watch(module, args, result):
        result.register_hook(fail)

    for lookup in model.module.tables._lookups:
        for group in lookup._emb_modules:
            group.register_forward_hook(watch)
    with pytest.raises(KeyboardInterrupt):
        train(model, optimizer, "mean", [0])
    return before, local(state_of(model, model.fused_optimizer))


def refused():
    with pytest.raises(NotImplementedError, match="SSDTableBatchedEmbeddingBags"):
        sharded("pooled", lambda at: plans.row_wise(compute_kernel="key_value"))
    with pytest.raises(ImportError, match="TBEInputMultiplexerConfig.*dispatch"):
        from fbgemm_gpu.tbe.monitoring import TBEInputMultiplexerConfig  # noqa: F401
    with pytest.raises(ModuleNotFoundError, match="fbgemm_gpu.tbe.bench"):
        import fbgemm_gpu.tbe.bench  # noqa: F401
    return True


SHARDED, FUSED = [*SHARDINGS, "planner"], ["table", "row", "column"]
# Over gloo, TorchRec cannot shard by rows if the ranks' batch sizes differ.
TRAINED = [
    *zip(itertools.repeat("pooled"), SHARDED, itertools.cycle(["sgd", "adagrad", "rowwise"])),
    *itertools.product(["weighted schedule", "mean"], SHARDED, ["rowwise"]),
    *itertools.product(["variable", "variable weighted", "sequence"], FUSED, ["rowwise"]),
    *itertools.product(["uneven", "variable uneven"], ["table", "column"], ["sgd"]),
    ("pooled narrow", "mixed", "sgd"),
    ("pooled pipeline", "mixed", "sgd"),
]
UNSHARDED = [
    *itertools.product(["pooled"], FUSED, ["adam"]),
    *itertools.product(["sequence", "variable mean"], ["data", "mixed", "planner"], ["sgd"]),
    *itertools.product(["sequence unique", "sequence variable"], FUSED, ["sgd"]),
    ("variable mean uneven", "table", "sgd"),
]
RESUMED = [("rowwise", "mixed"), ("adagrad", "mixed")]
COMPARED = {f"saved {rule}": functools.partial(saved, rule) for rule, _ in RESUMED}
COMPARED |= {" ".join(each): functools.partial(trained, *each) for each in TRAINED}
COMPARED |= {f"resumed {' '.join(each)}": functools.partial(resumed, *each) for each in RESUMED}
OURS = {" ".join(each): functools.partial(beside_unsharded, *each) for each in UNSHARDED}
OURS |= {"failed backward": failed_backward, "refused": refused}
CASES = COMPARED | (OURS if fbgemm_sides.side == "dispatch" else {})


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return fbgemm_sides.Results(__file__, tmp_path_factory.mktemp("sharded"), ranks=2)


@pytest.mark.parametrize("case", COMPARED)
def test_it_gives_what_fbgemm_gives(results, case):
    results.compare(case, 2e-3 if "narrow" in case else 1e-5)


@pytest.mark.parametrize("side", fbgemm_sides.SIDES)
@pytest.mark.parametrize(("rule", "sharding"), RESUMED)
def test_the_other_sides_checkpoint_resumes(results, side, rule, sharding):
    found = results.of(f"resumed {rule} {sharding}", side)
    torch.testing.assert_close(found, results.of(f"saved {rule}", side), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("case", [" ".join(each) for each in UNSHARDED])
def test_it_gives_what_the_unsharded_model_gives(results, case):
    for found, expected in results.of(case, "dispatch"):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def test_a_failed_backward_steps_no_table_of_a_rank(results):
    for before, after in results.of("failed backward", "dispatch"):
        torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_kernels_that_we_lack_are_refused_by_name(results):
    assert results.of("refused", "dispatch") == [True, True]
