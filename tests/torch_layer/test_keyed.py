"""`KeyedEmbeddingBag` beside `nn.EmbeddingBag` with a row for every id."""

import copy
import functools
import pickle

import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close

import dispatch
import support
from dispatch.torch import KeyedEmbeddingBag, convert, export, fused_optimizer

pytestmark = pytest.mark.host
DIM, OFFSETS = 4, torch.tensor([0, 3, 3, 5])
OPTIMIZERS = {
    "Adam": functools.partial(optim.Adam, lr=0.1),
    "Adagrad": functools.partial(optim.Adagrad, lr=0.1, initial_accumulator_value=0.5),
    "momentum": functools.partial(optim.SGD, lr=0.1, momentum=0.9),
    "sparse momentum": functools.partial(optim.SGD, lr=0.1, momentum=0.9),
    "SparseAdam": functools.partial(optim.SparseAdam, lr=0.1),
    "converted Adam": functools.partial(optim.Adam, lr=0.1),
    "rule": None,
}


def raw(numbers):
    return (torch.as_tensor(numbers) - 3) << 40


def made(name, max_rows, **options):
    rule = dispatch.optim.Adagrad(0.1, initial_accumulator_value=0.5) if name == "rule" else None
    bag = KeyedEmbeddingBag(DIM, max_rows, sparse="parse" in name, optimizer=rule, **options)
    optimizer = fused_optimizer(bag) if rule else OPTIMIZERS[name](bag.parameters())
    if "converted" in name:
        convert(bag, optimizer=optimizer)
    return bag, optimizer


def step(bag, optimizer, ids, *, by_closure=False):
    def closure():
        optimizer.zero_grad()
        (bag(torch.as_tensor(ids)) - 1).square().sum().backward()

    optimizer.step(closure) if by_closure else (closure(), optimizer.step())


@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_results_and_gradients(mode, padding):
    padding_id = None if padding is None else int(raw(padding))
    bag = KeyedEmbeddingBag(DIM, 9, mode, min_count=9, padding_idx=padding_id)
    plain = nn.EmbeddingBag(6, DIM, mode=mode, padding_idx=padding)
    plain.weight.data[4:] = 0
    bag.table.set_rows(raw(range(4)), plain.weight[:4].detach())
    ids = torch.tensor([0, 4, 2, 5, 2, 1, 3, 1])
    weights = torch.rand(8, requires_grad=True) if mode == "sum" else None
    ours, theirs = bag(raw(ids), OFFSETS, weights), plain(ids, OFFSETS, weights)
    assert_close(ours, theirs)
    assert_close(bag(raw(ids).view(2, 4)), plain(ids.view(2, 4)))
    (ours.square().sum() + theirs.square().sum()).backward()
    assert_close(bag.weight.grad[1:5], plain.weight.grad[:4])
    assert not bag.weight.grad[0].any() and len(bag.table) == 4


def test_it_admits_only_in_training_and_not_in_a_failed_call():
    bag, ids = KeyedEmbeddingBag(DIM, 2, evict=True), torch.tensor([[-1, 0]])
    with torch.no_grad():
        assert not bag(ids).any()
    assert not bag.eval()(ids).any() and not len(bag.table)
    assert bag.train()(ids).all() and list(bag.table) == [-1, 0]
    before = copy.deepcopy(bag.state_dict())
    with pytest.raises(ValueError, match="offsets"):
        bag(torch.tensor([5, 6]), torch.tensor([1]))
    assert_close(bag.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(ValueError, match="only on the CPU"):
        bag.to("meta")(ids)


@pytest.mark.parametrize("by_closure", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_row_with_a_new_owner_has_fresh_state(name, by_closure):
    rows = []
    for max_rows in (1, 9):
        bag, optimizer = made(name, max_rows, evict=True)
        for key in (1, 1, 2):
            step(bag, optimizer, [[key]], by_closure=by_closure)
        rows.append(bag.table[2])
        bag.table.set_rows([3], [[0.5] * DIM])
        step(bag, optimizer, [[3]], by_closure=by_closure)
        rows.append(bag.table[3])
    assert_close(rows[:2], rows[2:])


def test_a_pending_gradient_keeps_its_rows():
    bag, optimizer = made("rule", 2, evict=True)
    first = bag(torch.tensor([[1, 2]]))
    for _ in "before the backward pass", "and after it":
        with pytest.raises(ValueError, match="the table is full"):
            bag(torch.tensor([[3]]))
        with pytest.raises(ValueError, match="id 1 has a pending gradient"):
            bag.table.remove([1])
        first.sum().backward(retain_graph=True)
    optimizer.step()
    bag(torch.tensor([[3, 4]]))  # Its graph is dropped at once.
    bag(torch.tensor([[5, 6]]))
    assert sorted(bag.table) == [5, 6]


@pytest.mark.parametrize("name", ["Adam", "SparseAdam", "rule"])
def test_changes_has_what_a_step_wrote(name):
    bag, optimizer = made(name, 9)
    step(bag, optimizer, [[1, 2]])
    optimizer.zero_grad()
    bag(torch.tensor([[2]])).sum().backward()
    seen = bag.table.version
    optimizer.step()
    assert bag.table.changes(seen).written.tolist() == ([1, 2] if name == "Adam" else [2])


@pytest.mark.parametrize("name", ["Adam", "SparseAdam", "rule"])
def test_a_checkpoint_resumes_exactly(name, tmp_path):
    batches = raw(torch.randint(20, (12, 2, 3), generator=torch.Generator().manual_seed(0)))
    (bag, optimizer), (resumed, its_optimizer) = (
        made(name, 7, evict=True, min_count=2) for _ in "ab"
    )
    table = resumed.table
    for ids in batches[:6]:
        step(bag, optimizer, ids)
    bag.table.set_rows(raw([30, 31]), torch.ones(2, DIM))
    torch.save((bag.state_dict(), optimizer.state_dict()), tmp_path / "checkpoint")
    for target, state in zip(
        (resumed, its_optimizer), torch.load(tmp_path / "checkpoint"), strict=True
    ):
        target.load_state_dict(state)
    pairs = (bag, optimizer), (resumed, its_optimizer), pickle.loads(pickle.dumps((bag, optimizer)))
    for pair in pairs:
        for ids in (raw([[30, 31]]), *batches[6:]):
            step(*pair, ids)
        assert_close(pair[0].state_dict(), bag.state_dict(), rtol=0, atol=0)
    assert list(table) == list(bag.table)


def test_ids_and_rows_load_together_or_not_at_all():
    source, bag = KeyedEmbeddingBag(DIM, 3), KeyedEmbeddingBag(DIM, 3)
    source(torch.tensor([[4, 5]]))
    state = source.state_dict()
    for spoiled, match in (
        (state | {"keys.ids": torch.tensor([0, 4, 4])}, "the id 4 twice"),
        (state | {"weight": torch.ones(9, DIM)}, "size mismatch"),
        ({"weight": state["weight"]}, "need their ids"),
    ):
        with pytest.raises(RuntimeError, match=match):
            bag.load_state_dict(spoiled, strict=False)
        assert not len(bag.table) and not bag.weight.any()


def test_it_refuses_to_train_beside_other_ranks(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    with pytest.raises(RuntimeError, match="cannot train in a process group"):
        KeyedEmbeddingBag(DIM, 3)(torch.tensor([[1]]))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_that_would_keep_one_calls_rows_is_refused():
    with pytest.raises(NotImplementedError, match="TorchScript"):
        torch.jit.trace(KeyedEmbeddingBag(DIM, 3).eval(), torch.tensor([[1]]))
    with pytest.raises(TypeError, match="a keyed table works only"):
        dispatch.torch.TableBatchedEmbeddingBag([dispatch.KeyedTable(2, 2)])


def test_it_trains_in_a_compiled_model_and_can_be_quantized():
    model = nn.Sequential(KeyedEmbeddingBag(DIM, 9, std=1), nn.Linear(DIM, 1))
    ids, optimizer = raw([[1, 2], [2, 3]]), optim.SGD(model.parameters(), 0.1)
    for _ in range(40):
        step(torch.compile(model, backend="eager"), optimizer, ids)
    assert_close(model(ids), torch.ones(2, 1), atol=0.1, rtol=0)
    convert(model, dtype="int8")
    assert_close(model(ids), torch.ones(2, 1), atol=0.1, rtol=0)
    assert not model[0](raw([[7]])).any() and model[0].table.dtype == "int8"


@pytest.mark.parametrize("dtype", [None, "int8"])
def test_a_program_takes_raw_ids(tmp_path, dtype):
    bag = KeyedEmbeddingBag(16, 100_000, std=1, padding_idx=0)
    model, ids = nn.Sequential(bag, nn.Linear(16, 2)), raw(torch.arange(12).view(4, 3))
    model(ids[:3])
    export(model, (ids,), dtype=dtype).save(path := tmp_path / "program")
    found = dispatch.Program.load(path)(ids[1:].numpy())
    assert_close(
        torch.from_numpy(found), model.eval()(ids[1:]), atol=0.02 if dtype else 1e-5, rtol=0
    )
    assert len(bag.table) == 8 and path.stat().st_size < 20_000


def test_a_stored_module_and_its_state_open():
    """Id -1 was set to ones, and then had one step."""
    stored, state = torch.load(support.ROOT / "tests/stored/torch-keyed-v3.pt", weights_only=False)
    loaded = made("rule", 3)[0]
    loaded.load_state_dict(state)
    for bag in (stored, loaded):
        assert_close(
            bag.eval()(torch.tensor([[-1], [0]]))[:, 0], torch.tensor([1 - 0.1 / 1.5**0.5, 0])
        )
        assert bag.optimizer.h_0[1, 0] == 1.5 and bag.table.changes(2).written.tolist() == [-1]
