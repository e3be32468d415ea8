"""`TableBatchedEmbeddingBag`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import dispatch
from dispatch import Table, TableGroup, ops
from dispatch.optim import SGD, Adam, RowwiseAdagrad
from dispatch.torch import TableBatchedEmbeddingBag, convert, fused_optimizer
from support.torch_models import ROWS, assert_same_bits, loss_of, random_ids, through_a_file, train

FEATURES = [0, 1, 1]


def make_group(dtypes=("float32", "float32"), dims=(8, 4), **options):
    rng = np.random.default_rng(0)
    tables = [
        Table.from_array(rng.normal(size=(ROWS, n)).round(0 if "plain" in t else 9), *t.split())
        for t, n in zip(dtypes, dims, strict=True)
    ]
    return TableGroup(tables, FEATURES, **options)


def make_module(group, **options):
    return TableBatchedEmbeddingBag(group, **options).to(torch.get_default_device())


def bags(seed=0, batch=5):
    offsets = F.pad(random_ids(seed, 3 * batch, below=4).cumsum(0), (1, 0))
    return random_ids(seed, int(offsets[-1])), offsets


def on_host(*tensors):
    return [tensor.detach().cpu().numpy() for tensor in tensors]


def in_pytorch(tables, modes, ids, offsets, weights=None):
    parts, batch = [], len(offsets) // 3
    for feature, (table, mode) in enumerate(zip(FEATURES, modes, strict=True)):
        edges = offsets[feature * batch : (feature + 1) * batch + 1]
        own = slice(edges[0], edges[-1])
        options = {"per_sample_weights": None if weights is None else weights[own]}
        inner = "sum" if mode == "mean" else mode
        part = F.embedding_bag(
            ids[own], tables[table], edges[:-1] - edges[0], mode=inner, **options
        )
        parts.append(part / edges.diff().clamp(min=1)[:, None] if mode == "mean" else part)
    return torch.cat(parts, 1)


def assert_same_gradients(mine, theirs, tensors):
    assert_close(mine, theirs)
    found, expected = (torch.autograd.grad(loss_of(result), tensors) for result in (mine, theirs))
    assert found[0].is_sparse and found[1].is_sparse
    assert_close([grad.to_dense() for grad in found], expected)


@pytest.mark.parametrize(
    ("modes", "is_weighted"), [(["sum", "mean", "max"], False), (["mean", "sum", "mean"], True)]
)
def test_results_and_sparse_gradients(modes, is_weighted):
    module, (ids, offsets) = make_module(make_group(), mode=modes), bags()
    tables = list(module.parameters())
    weights = torch.randn(len(ids), requires_grad=True) if is_weighted else None
    mine = module(ids, offsets, per_sample_weights=weights)
    theirs = in_pytorch(tables, modes, ids, offsets, weights)
    assert_same_gradients(mine, theirs, tables + [weights] * is_weighted)


def test_unpooled_rows():
    module, (ids, offsets) = make_module(make_group(dims=(4, 4)), mode="none"), bags()
    first, second = module.parameters()
    theirs = torch.cat([first[ids[: offsets[5]]], second[ids[offsets[5] :]]])
    assert_same_gradients(module(ids, offsets), theirs, [first, second])


def test_pruned_rows_get_no_gradient_but_count_in_the_mean():
    remapping = np.where(np.arange(ROWS) % 3, np.arange(ROWS) // 2, -1)
    module = make_module(make_group(index_remapping=[None, remapping]), mode="mean")
    (ids, offsets), (first, second) = bags(), module.parameters()
    weights = torch.randn(len(ids), requires_grad=True)
    expanded = F.pad(second, (0, 0, 0, 1))[torch.tensor(remapping)]
    theirs = in_pytorch([first, expanded], ["mean"] * 3, ids, offsets, weights)
    mine = module(ids, offsets, per_sample_weights=weights)
    assert_same_gradients(mine, theirs, [first, second, weights])


@pytest.mark.parametrize(
    "dtypes", [("int8 split", "int4 tbe"), ("bfloat16", "int2"), ("int8 plain", "float16")], ids=str
)
def test_every_kind_of_table_survives_a_checkpoint_and_a_cast(dtypes):
    group = make_group(dtypes, index_remapping=[np.arange(ROWS)[::-1], None])
    expected = ops.table_batched_embedding_bag(group, *on_host(*bags()))
    module = copy.deepcopy(make_module(group))
    saved = through_a_file(module.state_dict())
    for tensor in module.state_dict().values():
        tensor.zero_()
    assert not module(*bags()).any()
    module.load_state_dict(saved)
    assert_close(module(*bags()), torch.tensor(expected))
    assert_close(module.half()(*bags()), torch.tensor(expected).half())


def test_every_form_of_bags():
    module = make_module(make_group(feature_names=["a", "b", "c"]))
    ids, offsets = bags()
    expected, lengths = module(ids, offsets), offsets.diff()
    lists = [bag.tolist() for bag in ids.split(lengths.tolist())]
    assert_same_bits(module(ids.int(), lengths=lengths.int()), expected)
    assert_same_bits(module(ids, lengths=lengths.view(3, 5)), expected)
    assert_same_bits(module(*on_host(ids, offsets)), expected)
    assert_same_bits(module({"c": lists[10:], "a": lists[:5], "b": lists[5:10]}), expected)
    assert module(ids[:0], offsets[:1]).shape == (0, 16)
    weights = torch.ones(len(ids), requires_grad=True)
    assert torch.autograd.grad(
        module(ids, offsets.tolist(), per_sample_weights=weights).sum(), weights
    )[0].all()
    with pytest.raises(ValueError, match="lacks|no .*'b'|missing"):
        module({"a": lists[:5], "c": lists[10:]})
    with pytest.raises(ValueError, match=r"3 features need"):
        module(ids, lengths=lengths.view(5, 3))
    with pytest.raises(ValueError, match="median"):
        make_module(make_group(), mode="median")


def test_memory_is_shared_unless_it_is_read_only(tmp_path):
    group, weight = make_group(), nn.Parameter(torch.ones(3, 2))
    assert TableBatchedEmbeddingBag([weight]).tables[0].weight is weight
    assert (
        TableBatchedEmbeddingBag(group).tables[1].weight.data_ptr()
        == group.tables[1].data.ctypes.data
    )
    group.save(tmp_path / "group")
    module = make_module(TableGroup.load(tmp_path / "group"), optimizer=SGD(1))
    train(module, [], [0], bags)
    assert (TableGroup.load(tmp_path / "group").tables[0].data == group.tables[0].data).all()
    trained = module.group
    assert_close(torch.tensor(dispatch.to_host(trained).tables[0].data), module.tables[0].weight)
    module.tables[0].weight.data = module.tables[0].weight.clone()
    with pytest.raises(ValueError, match="has moved"):
        ops.table_batched_embedding_bag(trained, *bags())


@pytest.mark.parametrize("mode", ["sum", ["mean", "sum", "sum"], "none"], ids=str)
def test_fused_steps_continue_those_of_the_op(mode):
    group, optimizer = make_group(dims=(4, 4)), Adam([0.1, 0.02], weight_decay=0.1)

    def step(seed):
        arrays = on_host(*bags(seed))
        shape = ops.table_batched_embedding_bag(group, *arrays, mode=mode).shape
        grad = np.sin(np.arange(np.prod(shape))).reshape(shape)
        ops.table_batched_update(group, *arrays, grad, optimizer, mode=mode)

    step(0)
    module = make_module(copy.deepcopy(group), mode=mode, optimizer=optimizer)
    train(module, [], [1, 2], bags)
    assert optimizer.step == 1
    step(1)
    step(2)
    assert_close(list(module.parameters()), [torch.tensor(table.data) for table in group.tables])
    assert [each["lr"] for each in fused_optimizer(module).param_groups] == [0.1, 0.02]


@pytest.mark.parametrize("calls", [1, 2])
@pytest.mark.parametrize("mode", ["mean", "none", "max", "pruned mean"])
def test_a_rule_takes_one_step_on_the_gradient_of_all_calls(mode, calls):
    remapping = np.where(np.arange(ROWS) % 3, np.arange(ROWS) // 2, -1)
    options = {"index_remapping": [None, remapping]} if "pruned" in mode else {}
    plain, fused = (
        make_module(make_group(dims=(4, 4), **options), mode=mode.split()[-1], optimizer=rule)
        for rule in (None, SGD(0.5))
    )
    for module in (plain, fused):
        sum(loss_of(module(*bags(seed, 2 + 5 * seed))) for seed in range(calls)).backward()
    torch.optim.SGD(plain.parameters(), 0.5).step()
    fused_optimizer(fused).step()
    assert_close(list(fused.parameters()), list(plain.parameters()))
    assert fused.optimizer.step == 1


def test_one_frozen_table_stays():
    module, before = (
        make_module(make_group(), optimizer=RowwiseAdagrad(1)),
        make_module(make_group()),
    )
    module.tables[0].requires_grad_(False)
    train(module, [], [0], bags)
    assert list(map(torch.equal, module.parameters(), before.parameters())) == [True, False]


def test_what_cannot_be_trained_is_refused():
    with pytest.raises(TypeError, match="table 1 is int8"):
        make_module(make_group(("float32", "int8")), optimizer=SGD(1))
    with pytest.raises(ValueError, match="share memory"):
        make_module(make_group().tables[:1] * 2, optimizer=SGD(1))


def test_it_is_quantized_by_convert():
    module = make_module(make_group(), optimizer=SGD(1))
    expected = make_module(make_group(("int4", "int4")))(*bags())
    assert_close(convert(module, dtype="int4")(*bags()), expected, atol=1e-4, rtol=0)
    assert module.tables[0].weight.dtype == torch.float32
    assert [table.dtype for table in module.group.tables] == ["int4", "int4"]
