"""What TorchRec wraps around a sharded collection, on our stand-in and on real FBGEMM."""

import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn

import support
from support import fbgemm_sides

pytestmark = pytest.mark.host
torchrec = support.optional_module("torchrec")

with warnings.catch_warnings(action="ignore"):
    from torch.distributed.optim import _apply_optimizer_in_backward as in_backward
    from torchrec.distributed import DistributedModelParallel, sharding_plan
    from torchrec.distributed.types import ShardingPlan
    from torchrec.modules import (
        feature_processor_,
        fp_embedding_modules,
        mc_embedding_modules,
        mc_modules,
    )

CPU, NAMES, ROWS = torch.device("cpu"), ["a", "b"], 16


def collection(is_weighted=False):
    configs = [torchrec.EmbeddingBagConfig(ROWS, 8, name, feature_names=[name]) for name in NAMES]
    bags = torchrec.EmbeddingBagCollection(configs, is_weighted, torch.device("meta"))
    in_backward(torch.optim.SGD, bags.parameters(), {"lr": 0.25})
    return bags


def plan_for(module, place):
    each = {name: place(at) for at, name in enumerate(NAMES)}
    own = sharding_plan.construct_module_sharding_plan(module, each, None, 2, 2, "cpu")
    return ShardingPlan({"0": own})


def train(model, limit=ROWS):
    torch.manual_seed(dist.get_rank())
    found = []
    for _ in range(5):
        lengths = torch.randint(1, 4, (len(NAMES) * 3,))
        ids = torch.randint(limit, (int(lengths.sum()),))
        pooled = model(torchrec.KeyedJaggedTensor(NAMES, ids, lengths=lengths))
        values = (pooled[0] if isinstance(pooled, tuple) else pooled).values()
        values.sin().sum().backward()
        found.append(values.detach())
    return found


def weighed_by_position():
    weighing = feature_processor_.PositionWeightedModuleCollection(dict.fromkeys(NAMES, 3))
    module = fp_embedding_modules.FeatureProcessedEmbeddingBagCollection(collection(True), weighing)
    plan = plan_for(module, sharding_plan.table_wise)
    model = DistributedModelParallel(nn.Sequential(module), device=CPU, plan=plan)
    found = train(model)
    grads = [each.grad for name, each in model.named_parameters() if "position" in name]
    assert any(grad is not None and grad.any() for grad in grads)
    return found, grads


def managed_collisions():
    bags = collection()
    policy = mc_modules.LFU_EvictionPolicy()
    maps = {n: mc_modules.MCHManagedCollisionModule(ROWS, CPU, policy, 2, 1000) for n in NAMES}
    maps = mc_modules.ManagedCollisionCollection(maps, bags.embedding_bag_configs())
    module = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(
        bags, maps, allow_in_place_embed_weight_update=True
    )
    plan = plan_for(module, lambda rank: sharding_plan.row_wise())
    return train(DistributedModelParallel(nn.Sequential(module), device=CPU, plan=plan), 1000)


CASES = {case.__name__: case for case in (weighed_by_position, managed_collisions)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return fbgemm_sides.Results(__file__, tmp_path_factory.mktemp("wrappers"), ranks=2)


@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_fbgemm_gives(results, case):
    results.compare(case)
