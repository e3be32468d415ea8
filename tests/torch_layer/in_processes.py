"""The checks of test_processes.py. On a machine with a GPU, a process that has run a backward pass
cannot fork one that does, so they have a process of their own, which runs none."""

import copy
import datetime
import functools
import itertools
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import dispatch
from dispatch.optim import Adagrad
from dispatch.torch import convert, fused_optimizer
from support import torch_loops
from support.torch_loops import Towers
from support.torch_models import (
    DIM,
    ROWS,
    Model,
    assert_same_bits,
    batch,
    gradients,
    loss_of,
    random_ids,
    train,
)


def in_children(count, function):
    def child(rank):
        # PyTorch replaces its thread pool at the first use after a fork, with no lock. Left to
        # gloo's threads, that is a race.
        torch.set_num_threads(1)
        function(rank)

    torch.multiprocessing.start_processes(child, nprocs=count, start_method="fork")


def data_loader_workers():
    # Large enough to start our threads, which the workers do not inherit.
    ids = [random_ids(seed, 2000, 40) for seed in range(4)]
    for dtype in (None, "int8"):
        module = convert(nn.EmbeddingBag(ROWS, DIM), dtype=dtype).requires_grad_(False)
        with dispatch.using(threads=2):
            expected = [module(each) for each in ids]
            loader = torch.utils.data.DataLoader(
                ids, None, collate_fn=module, num_workers=2, multiprocessing_context="fork"
            )
            assert_same_bits(list(loader), expected)


def shared_memory():
    model = convert(Model(), optimizer=Adagrad(0.1))
    alone = copy.deepcopy(model)
    model.share_memory()
    for seed in range(2):
        in_children(1, lambda rank, seed=seed: train(model, [], [seed]))

    def compare(rank):
        train(alone, [], range(2))
        assert_same_bits(model.state_dict(), alone.state_dict())

    in_children(1, compare)


ADAGRAD = {"lr": 0.1, "eps": 1e-3, "initial_accumulator_value": 0.1}
WAYS = {
    "rule": functools.partial(torch.optim.Adagrad, **ADAGRAD),
    "Adam": functools.partial(torch.optim.Adam, lr=0.02, eps=1e-4),
}


def forward(model, seed, habits):
    return model(*batch(seed), habits)


def sharded(rank):
    """FSDP, over the same two ranks."""
    mesh, found = init_device_mesh("cpu", (2,)), []
    for way in ("original", "plain", "optimizer"):
        torch.manual_seed(0)
        model = fully_shard(Model() if way == "original" else convert(Model()), mesh=mesh)
        optimizer = torch.optim.Adam(model.parameters(), 0.02, eps=1e-4)
        if way == "optimizer":
            with pytest.warns(UserWarning, match="its weight is a DTensor"):
                convert(model, optimizer=optimizer)
        train(model, [optimizer], range(rank, 6, 2))
        found.append([parameter.full_tensor() for parameter in model.parameters()])
    assert_close(found[1:], [found[0]] * 2, atol=2e-5, rtol=1e-4)
    for dtype in ("bfloat16", "int8"):
        torch.manual_seed(0)
        expected = (model := convert(Model(), dtype=dtype))(*batch())
        assert_close(DistributedDataParallel(copy.deepcopy(model))(*batch()), expected)
        assert_close(fully_shard(model, mesh=mesh)(*batch()), expected)
    model = fully_shard(convert(Model(), optimizer=Adagrad(0.1)), mesh=mesh)
    with pytest.raises(RuntimeError, match="FSDP"):
        train(model, [torch.optim.SGD(model.parameters())], [0])


def converting_in_a_worker():
    module = nn.Embedding(1 << 16, 128)

    def private_bytes():
        lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
        return 1024 * sum(
            int(line.split()[1]) for line in lines if line.startswith("Private_Dirty")
        )

    def work(rank):
        convert(nn.Embedding(2, 2))
        before = private_bytes()
        convert(module)
        assert private_bytes() - before < module.weight.nbytes / 4

    in_children(1, work)


def replica(rank):
    store, timeout = dist.FileStore(f"{sys.argv[1]}/store", 2), datetime.timedelta(minutes=5)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    for sparse in (False, True):
        torch.manual_seed(0)
        original = Model(sparse=sparse)
        model = DistributedDataParallel(convert(copy.deepcopy(original)))
        loss_of(model(*batch(rank))).backward()
        (sum(loss_of(original(*batch(each))) for each in range(2)) / 2).backward()
        assert_close(gradients(model.module), gradients(original))

    for way, habits in itertools.product(WAYS, [{"clip norm", "accumulate"}, {"tied logits"}]):
        found = []
        for is_converted in (False, True):
            torch.manual_seed(0)
            model = Towers()
            optimizer = WAYS[way](model.parameters())
            if is_converted:
                convert(model, optimizer=Adagrad(**ADAGRAD) if way == "rule" else optimizer)
                if way == "rule":
                    fused_optimizer(model).zero_grad()
            replicas = DistributedDataParallel(
                model, gradient_as_bucket_view="accumulate" in habits
            )
            torch_loops.train(replicas, optimizer, habits, rank, forward=forward, steps=3)
            found.append(dict(model.named_parameters()))
        assert_close(*found, atol=2e-5, rtol=1e-4)

    # Replicas round alike, and sum the gradients of reentrant checkpoints.
    for rule in (None, Adagrad(0.1)):
        model = Towers()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        convert(model, dtype="bfloat16", optimizer=rule or optimizer)
        replicas, before = (
            DistributedDataParallel(model, static_graph=True),
            model.word.weight.clone(),
        )
        torch_loops.train(replicas, optimizer, {"reentrant"}, rank, forward=forward, steps=3)
        both = [torch.empty(ROWS, DIM) for _ in range(2)]
        dist.all_gather(both, model.word.weight.detach().clone())
        assert torch.equal(*both) and not torch.equal(both[0], before)
    with pytest.raises(ValueError, match="before the model is wrapped"):
        convert(replicas, dtype="float16")
    sharded(rank)
    dist.destroy_process_group()


def replicas():
    in_children(2, replica)


if __name__ == "__main__":
    torch.set_num_threads(1)
    dispatch.torch.functions.FEWEST_TRAINED_IN_BAGS = 0
    for check in (data_loader_workers, shared_memory, converting_in_a_worker, replicas):
        check()
        print(check.__name__, flush=True)
