"""What only a GPU can show of `dispatch.torch`: its streams, autograd's thread and CUDA graphs."""

import copy
import importlib

import numpy as np
import pytest

import dispatch
from dispatch.optim import SGD, Adagrad

pytestmark = pytest.mark.usefixtures("pooled")

ROWS, DIM, BAGS, LENGTH = 500, 16, 64, 4
A_SECOND = 2_000_000_000  # In the GPU's cycles.


@pytest.fixture
def layer(torch):
    torch.manual_seed(0)
    return importlib.import_module("dispatch.torch")


@pytest.fixture(params=["one table", "a group"])
def twins(torch, layer, request):
    """Two like modules with a fused rule. Each takes flat ids and closed offsets."""
    bag = torch.nn.EmbeddingBag(ROWS, DIM, mode="sum", include_last_offset=True, device="cuda")
    rule = Adagrad(0.1, 0.1)
    if request.param == "one table":
        module = layer.convert(bag, optimizer=rule)
    else:
        tables = [bag.weight, bag.weight.detach().flip(0)]
        module = layer.TableBatchedEmbeddingBag(tables, optimizer=rule)
    return module, copy.deepcopy(module)


def bags(torch, seed):
    ids = np.random.default_rng(seed).integers(1, ROWS, BAGS * LENGTH)
    return torch.tensor(ids, device="cuda"), torch.arange(0, len(ids) + 1, LENGTH, device="cuda")


def backward(module, *batch):
    module(*batch).sin().sum().backward()


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node")
def test_a_step_keeps_the_ids_of_a_side_streams_look_up(torch, layer, twins):
    ours, serial = twins
    steppers = [*map(layer.fused_optimizer, twins)]
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    for seed in range(3):  # A first launch or allocation may wait, so only the last turn counts.
        backward(serial, *bags(torch, seed))
        steppers[1].step()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            backward(ours, *bags(torch, seed))
        main.wait_stream(side)
        torch.cuda._sleep(A_SECOND)
        steppers[0].step()
        with torch.cuda.stream(side):
            # These take whatever memory the step has let go of too early.
            sizes = (8 * BAGS * LENGTH, 8 * (BAGS + 1), 4 * BAGS * DIM) * 20
            zeros = [torch.zeros(size, dtype=torch.uint8, device="cuda") for size in sizes]
        side.synchronize()
        is_step_pending = not main.query()
        dispatch.synchronize()
        del zeros
    assert is_step_pending
    torch.testing.assert_close(ours.state_dict(), serial.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")
def test_every_step_counts_under_cuda_graphs(torch, layer, twins):
    torch.compiler.reset()
    eager, compiled = twins
    compiled.compile(mode="reduce-overhead", fullgraph=True)
    for module in twins:
        fused = layer.fused_optimizer(module)
        for seed in range(5):  # The first is a warm-up, and the second is recorded.
            torch.compiler.cudagraph_mark_step_begin()
            backward(module, *bags(torch, seed))
            fused.step()
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())


def test_using_reaches_autograds_thread(torch, layer, monkeypatch):
    seen, parts = [], importlib.import_module("dispatch.torch.parts")
    module = layer.EmbeddingBag(ROWS, DIM, include_last_offset=True, sparse=True, device="cuda")

    def noting(*arguments, call=parts.call):
        seen.append(dispatch.get_num_threads())
        return call(*arguments)

    monkeypatch.setattr(parts, "call", noting)
    with dispatch.using(threads=3):
        backward(module, *bags(torch, 0))
        loss = module(*bags(torch, 0)).sum()
    with dispatch.using(threads=5):
        loss.backward()
    # An older PyTorch tells that thread nothing, so it gets the settings of the look-up.
    assert seen == [3, 5] or (seen == [3, 3] and torch.__version__ < "2.13")


@pytest.mark.parametrize("rule", [None, SGD(0.1)], ids=["sparse", "fused"])
def test_a_pruned_table_does_not_wait_after_training_and_names_a_bad_id(torch, layer, rule):
    remapping = np.where(np.arange(ROWS) % 3, np.arange(ROWS) // 2, -1)
    group = dispatch.TableGroup([np.ones((ROWS // 2, DIM), "f")], index_remapping=[remapping])
    module = layer.TableBatchedEmbeddingBag(group, optimizer=rule).to("cuda")
    stepper = layer.fused_optimizer(module) if rule else torch.optim.SGD(module.parameters())
    ids, offsets = bags(torch, 0)

    def train():
        backward(module, ids, offsets)
        stepper.step()
        stepper.zero_grad()

    train()
    train()
    torch.cuda._sleep(A_SECOND)
    module(ids, offsets)
    assert not torch.cuda.current_stream().query()
    ids[5] = ROWS
    with pytest.raises(IndexError, match=f"indices has {ROWS} at position 5"):
        train()
        dispatch.synchronize()
    dispatch.synchronize()
    assert torch.ones(3, device="cuda").sum() == 3  # A device assert would have lost the GPU.
