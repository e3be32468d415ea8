"""Train TorchRec's DLRM with its tables sharded over several processes, and no FBGEMM.

    torchrun --standalone --nproc-per-node 2 examples/sharded_dlrm.py

It needs PyTorch and TorchRec. Without the `install` line, it runs on FBGEMM.
"""
# ruff: noqa: E402

import argparse
import statistics

import dispatch.torch.fbgemm

dispatch.torch.fbgemm.install()

import torch
import torch.distributed as dist
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward as apply_optimizer_in_backward
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.models.dlrm import DLRM
from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper, RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter
from torchrec_dlrm import BATCH, DENSE, DIM, FEATURES, random_batch

# Two tables are cut by columns, and the planner gives each of the others to one rank.
CUT = ParameterConstraints(["column_wise"], min_partition=DIM // 2)
WHOLE = ParameterConstraints(["table_wise"])


def sharded_model(rows: int) -> DistributedModelParallel:
    # On the meta device, so that no rank ever holds a whole table.
    tables = [torchrec.EmbeddingBagConfig(rows, DIM, name) for name in FEATURES]
    bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    apply_optimizer_in_backward(RowWiseAdagrad, bags.parameters(), {"lr": 0.05, "eps": 1e-3})
    model = DLRM(bags, DENSE, [32, DIM], [64, 1])
    constraints = {name: CUT if name in FEATURES[:2] else WHOLE for name in FEATURES}
    topology = Topology(dist.get_world_size(), "cpu")
    planner = EmbeddingShardingPlanner(topology, BATCH, constraints=constraints)
    plan = planner.collective_plan(model, get_default_sharders(), dist.group.WORLD)
    return DistributedModelParallel(model, device=torch.device("cpu"), plan=plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="of each table")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    appeal = torch.randn(options.rows, len(FEATURES))
    torch.manual_seed(1 + dist.get_rank())  # Each rank has its own rows, and its own samples.
    model = sharded_model(options.rows)
    layers = dict(in_backward_optimizer_filter(model.named_parameters()))
    for_layers = KeyedOptimizerWrapper(layers, lambda own: torch.optim.Adam(own, 0.003, eps=1e-4))
    optimizer = CombinedOptimizer([model.fused_optimizer, for_layers])

    losses = []
    for step in range(1, options.steps + 1):
        (dense, ids, lengths), clicks = random_batch(appeal, BATCH)
        features = torchrec.KeyedJaggedTensor(FEATURES, ids, lengths=lengths)
        optimizer.zero_grad()
        loss = log_loss(model(dense, features)[:, 0], clicks)
        loss.backward()  # The tables step here.
        optimizer.step()
        losses.append(loss.item())
        if step % 20 == 0 and dist.get_rank() == 0:
            print(f"step {step:4}  loss {statistics.mean(losses[-20:]):.5f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
