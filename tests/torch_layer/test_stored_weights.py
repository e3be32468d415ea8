"""A stored weight looks like a float tensor, and no write to it is lost."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import dispatch
from dispatch import Table, ops
from dispatch.torch import convert
from dispatch.torch.stored_weight import wrapped
from support.torch_models import DIM, ROWS, Model, assert_same_bits, batch, loss_of, random_ids

every_type = pytest.mark.parametrize("dtype", ["int8", "int4", "bfloat16"])


def module_and_values(dtype):
    module = convert(nn.Embedding(ROWS, DIM), dtype=dtype)
    return module, torch.from_numpy(dispatch.to_host(module.table.to_array())).to(
        module.weight.device
    )


READS = [
    lambda w: torch.tensor([0.625]).to(w.dtype),
    lambda w: torch.tensor([*w.shape, w.size(1), w.numel(), len(w), w.element_size()]),
    lambda w: w[random_ids(0, 2, 3)],
    lambda w: w[torch.tensor([-1, 0], dtype=torch.int32)],
    lambda w: w[[1, 4], [2, 3]],
    lambda w: w[torch.arange(ROWS) % 3 == 0],
    lambda w: w[3] + w[-1, 2] + w[5:20:4, 1:2],
    lambda w: w[4:4],
    lambda w: torch.tensor(float(f"{w[1, 2]:.5f}")),
    lambda w: w.data[:7].unsqueeze(0).expand(2, -1, -1).reshape(2, -1),
    lambda w: w.T[2:5].contiguous().view(-1),
    lambda w: torch.stack(w.chunk(2)) + torch.stack(w.unbind()[:15]),
    lambda w: w.index_select(0, random_ids(0, 5)) + w.index_select(1, torch.tensor([1]))[:5],
    lambda w: F.embedding(random_ids(0, 2, 3), w) + F.embedding(random_ids(0, 3, below=9), w[2:]),
    lambda w: F.embedding_bag(random_ids(0, 2, 3), w, mode="max"),
    lambda w: F.linear(torch.ones(2, DIM), w) + torch.ones(2, DIM) @ w.t(),
    lambda w: torch.cat([w, w.square()]).norm(dim=1),
    lambda w: w.double() + w.half() + w.long() + torch.zeros_like(w) + w.new_ones(DIM),
    lambda w: torch.tensor(w.tolist()) + torch.tensor(w.detach().cpu().numpy()),
]


@every_type
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_every_read_gives_the_values(dtype, mode):
    module, values = module_and_values(dtype)
    for read in READS:
        with mode():
            assert_close(read(module.weight), read(values), atol=1e-3, rtol=1e-3)
    assert dtype in repr(module) and dtype in repr(module.weight)


@pytest.mark.host
def test_indexing_decodes_only_those_rows():
    row = convert(nn.Embedding(1, DIM), dtype="int8").weight
    huge = wrapped(row.stored.cpu().expand(2**40, -1), row.rows, row.dtype)  # Terabytes, as floats.
    with torch.device("cpu"):
        for rows in (huge[torch.tensor([2**39])], huge[5:6], huge[-1][None]):
            assert_close(rows.clone(), row.cpu().clone())


WRITES = [
    lambda w: w[3].zero_(),
    lambda w: w.data[2:4].add_(1.5),
    lambda w: w.detach()[5, 1:3].fill_(2),
    lambda w: w.T[0, :2].mul_(-1),
    lambda w: w.__setitem__(torch.tensor([1, -1]), torch.ones(2, DIM)),
    lambda w: w.__setitem__((torch.tensor([1, 7]), 2), 0.5),
    lambda w: w.__setitem__(slice(4, 6), w[8:10]),
    lambda w: w.index_add_(0, torch.tensor([2, 2]), torch.ones(2, DIM)),
    lambda w: w.add_(torch.eye(ROWS, DIM).to_sparse(1), alpha=2),
    lambda w: torch._foreach_zero_([w[1, :2], w[1, 4:]]),
    lambda w: torch.add(torch.ones(DIM), 1, out=w[6]),
    lambda w: w.copy_(torch.ones(ROWS, DIM).cumsum(1)),
    lambda w: nn.init.constant_(w, 3),
]


@every_type
def test_a_write_encodes_just_the_rows_that_it_touches(dtype):
    for write in WRITES:
        module, before = module_and_values(dtype)
        expected, data = before.clone(), module.weight.stored.clone()
        with torch.no_grad():
            write(module.weight), write(expected)
        is_kept = (expected == before).all(1)
        assert_same_bits(module.weight.stored[is_kept], data[is_kept])
        margin = (expected.amax() - expected.amin()) / (10 if dtype == "int4" else 100) + 1e-6
        assert_close(module(torch.arange(ROWS)), expected, atol=margin.item(), rtol=0)
        assert not is_kept.all()


@every_type
def test_new_data_is_stored_as_the_old_was(dtype):
    module, values = module_and_values(dtype)
    old = module.weight.data
    module.weight.data = torch.ones(50, 4)
    assert (module.table.dtype, module.table.shape) == (dtype, (50, 4))
    assert_same_bits(module(torch.tensor([49])), torch.ones(1, 4))
    module.weight.data = old
    assert_close(module(torch.arange(ROWS)), values)


def test_a_write_that_cannot_be_kept_is_an_error():
    module, values = module_and_values("int8")
    weight = module.weight
    for write, error, match in [
        (lambda: weight[:2].fill_(torch.nan), ValueError, "row 0"),
        (lambda: weight.cpu().numpy().fill(0), ValueError, "read-only"),
        (lambda: weight.view(torch.int32), RuntimeError, "clone"),
        (lambda: weight.resize_(3), RuntimeError, "shape"),
        (lambda: setattr(weight[:2], "data", values[:2]), RuntimeError, "copy_"),
        (lambda: setattr(values, "data", weight), RuntimeError, "incompatible tensor type"),
        (weight.requires_grad_, RuntimeError, "cannot require a gradient"),
        (lambda: setattr(weight, "requires_grad", True), RuntimeError, "cannot require"),
        (lambda: weight[torch.tensor([ROWS])].add(1).cpu(), IndexError, str(ROWS)),
    ]:
        with pytest.raises(error, match=match), dispatch.using(checks="immediate"):
            write()
    weight.clone().zero_()
    assert_close(module(torch.arange(ROWS)), values)


def test_our_ops_take_a_weight_as_its_table():
    module, values = module_and_values("int4")
    weight, ids = module.weight, random_ids(0, 3, 2)
    assert_close(dispatch.to_host(ops.embedding_bag(weight, ids)), values[ids].sum(1).cpu().numpy())
    for table in (Table.from_packed(weight, 4), dispatch.TableGroup([weight]).tables[0]):
        assert table.dtype == "int4"
        table.set_rows([0], [[table.nbytes] * DIM])
        assert weight[0, 0] == table.nbytes == ROWS * 8
    with pytest.raises(ValueError, match="holds <Table int4"):
        Table.from_packed(weight, 8)
    assert Table.from_array(weight[1:], "float16").shape == (ROWS - 1, DIM)


@every_type
def test_copies_and_moves_keep_the_stored_bytes(dtype):
    module, _ = module_and_values(dtype)
    weight, data = module.weight, module.weight.stored.clone()
    live_graph = weight[:2] * torch.ones((), requires_grad=True)
    for each in (copy.deepcopy(module), module.half().cpu().share_memory()):
        assert_same_bits(each.weight.stored.to(data.device), data)
    assert module.weight is weight and weight.dtype is torch.half and weight.is_shared()
    assert live_graph.requires_grad


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_table_trains_with_float32_state(dtype, is_given):
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)  # Made before, and still good.
    convert(model, dtype=dtype, optimizer=optimizer if is_given else None)
    expected = dispatch.torch.restore(copy.deepcopy(model))
    before = model.word.weight.clone()
    for each, stepper in (
        (model, optimizer),
        (expected, torch.optim.Adam(expected.parameters(), 0.01)),
    ):
        for _ in range(3):
            stepper.zero_grad()
            loss_of(each(*batch())).backward()
            stepper.step()
    is_used = torch.isin(torch.arange(ROWS), batch()[2])
    assert_same_bits(model.word.weight[~is_used], before[~is_used])
    assert_close(model.word.weight, expected.word.weight, atol=0.01, rtol=0.03)
    assert (model.word.weight != before)[is_used].any()
    state = optimizer.state[model.word.weight]["exp_avg_sq"]
    assert type(state) is torch.Tensor and state.dtype is torch.float32


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("is_given", [False, True])
def test_steps_too_small_for_16_bits_add_up(is_given, sparse):
    module = nn.Embedding.from_pretrained(torch.ones(4, 256), freeze=False, sparse=sparse)
    optimizer, random_state = torch.optim.SGD(module.parameters(), 2e-4), torch.get_rng_state()
    convert(module, dtype="bfloat16", optimizer=optimizer if is_given else None)
    for _ in range(50):
        optimizer.zero_grad()
        module(torch.arange(4)).sum().backward()
        optimizer.step()
    assert module.weight.mean().item() == pytest.approx(0.99, abs=1e-3)
    assert module.weight.min() > 0.95 and torch.equal(torch.get_rng_state(), random_state)


def test_another_type_of_a_weight_is_plain_and_its_own_values_change_no_byte():
    module, values = module_and_values("int4")
    data = module.weight.stored.clone()
    for copied in (module.weight.double(), module.weight.data.to(torch.float32, copy=True)):
        assert type(copied) is torch.Tensor
    module.weight.copy_(module.weight.clone())
    assert_same_bits(module.weight.stored, data)
    restored = dispatch.torch.restore(copy.deepcopy(module)).weight
    assert_close(restored, values)
    assert restored.requires_grad


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_step_to_a_far_smaller_value_keeps_its_digits_and_spares_an_infinity(dtype):
    factor = 2.0 ** (-26 if dtype == "float16" else -40)
    values = torch.tensor([[2.0**14, -(2.0**15), 3 * 2.0**13, 0]])
    module = convert(nn.Embedding.from_pretrained(values.clone()), dtype=dtype)
    for each in (module.weight, values):
        each[0, 3] = -torch.inf
        each.mul_(factor)
    assert_same_bits(module.weight.clone(), values)


@every_type
def test_a_cast_without_gradients_is_a_plain_tensor_to_compute_in(dtype):
    module, _ = module_and_values(dtype)
    with torch.no_grad():
        cast, expected = module.weight.double(), module.weight.clone().double()
        cast[:, 0] = expected[:, 0] = 100.1
    assert_same_bits(cast, expected)
