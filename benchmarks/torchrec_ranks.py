"""Two gloo ranks of TorchRec on one side, which take steps when the `sharded_torchrec` suite asks.

Rank 0 reads a sharding's name or a number of steps from each line, and answers on a line.
"""

import importlib
import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import dispatch.torch.fbgemm

TABLES, ROWS, DIM, BAGS, LENGTH, RANKS = 8, 100_000, 64, 512, 20, 2
NAMES = [f"table_{at}" for at in range(TABLES)]
OURS, BATCHES = "dispatch", 16


def training_step(sharding: str) -> Callable[[], Any]:
    """Each call looks up a batch, steps the tables by row-wise Adagrad, and gives the result."""
    import torchrec
    from torch.distributed.optim import _apply_optimizer_in_backward
    from torchrec.distributed import sharding_plan as plans
    from torchrec.distributed.types import ShardingPlan

    configs = [torchrec.EmbeddingBagConfig(ROWS, DIM, name) for name in NAMES]
    bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, bags.parameters(), {"lr": 0.01})
    places = {
        "table": lambda at: plans.table_wise(at % RANKS),
        "column": lambda at: plans.column_wise(list(range(RANKS))),
        "row": lambda at: plans.row_wise(),
    }
    each = {name: places[sharding](at) for at, name in enumerate(NAMES)}
    plan = plans.construct_module_sharding_plan(bags, each, None, RANKS, RANKS, "cpu")
    torch.manual_seed(dist.get_rank())
    model = torchrec.distributed.DistributedModelParallel(
        bags, device=torch.device("cpu"), plan=ShardingPlan({"": plan})
    )
    batches = itertools.cycle(torch.randint(ROWS, (BATCHES, TABLES * BAGS * LENGTH)))
    lengths = torch.full((TABLES * BAGS,), LENGTH, dtype=torch.int32)
    grad = torch.randn(BAGS, TABLES * DIM)

    def step() -> Any:
        pooled = model(torchrec.KeyedJaggedTensor(NAMES, next(batches), lengths=lengths)).values()
        pooled.backward(grad)
        return pooled.detach()

    return step


def serve(rank: int, requests: Any, store: str) -> None:
    torch.set_num_threads(1)
    dispatch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(store, RANKS), rank=rank, world_size=RANKS)
    step: Any = None
    while True:
        request = [requests.readline().strip() if rank == 0 else None]
        dist.broadcast_object_list(request)
        if not request[0]:
            return
        if request[0].isdigit():
            start = time.perf_counter()
            for _ in range(int(request[0])):
                step()
            dist.barrier()
            answer = [(time.perf_counter() - start) / int(request[0])]
        else:
            step = training_step(request[0])
            answer = [step() for _ in range(3)][-1][:4].flatten().tolist()
        if rank == 0:
            print(*answer, flush=True)


def main(side: str, store: str) -> None:
    if side == OURS:
        dispatch.torch.fbgemm.install()
    importlib.import_module("torchrec")
    # The children of `multiprocessing` have their standard input closed.
    with open(os.dup(0)) as requests, dispatch.using(tuning="off"):
        torch.multiprocessing.start_processes(serve, (requests, store), RANKS, start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])
