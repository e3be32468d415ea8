import numpy as np
import pytest

import support
from dispatch import Table, TableGroup, ops, optim
from dispatch.workloads.samples import random_bags


@pytest.fixture(scope="module")
def torch():
    return support.optional_module("torch")


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 3, -1])
def test_bags_and_their_gradients(torch, backend, rng, mode, padding):
    weight = torch.tensor(rng.standard_normal((12, 37), np.float32), requires_grad=True)
    indices, offsets = map(torch.tensor, random_bags(rng, 12, [3, 0, 1, 20, 2]))
    weights = (
        torch.tensor(rng.random(26, np.float32), requires_grad=True) if mode == "sum" else None
    )
    options = {"mode": mode, "padding_idx": padding, "per_sample_weights": weights}
    theirs = torch.nn.functional.embedding_bag(indices, weight, offsets, **options)
    np.testing.assert_allclose(
        ops.embedding_bag(weight, indices, offsets, **options), theirs.detach(), atol=1e-5
    )
    grad = torch.tensor(rng.standard_normal((5, 37), np.float32))
    theirs.backward(grad)
    rows, sums = ops.embedding_bag_backward(weight, indices, offsets, grad, **options)
    assert rows.tolist() == weight.grad.any(1).nonzero().ravel().tolist()
    np.testing.assert_allclose(sums, weight.grad[rows], atol=1e-5)
    if weights is not None:
        ours = ops.per_sample_weights_backward(weight, indices, offsets, grad, padding_idx=padding)
        np.testing.assert_allclose(ours, weights.grad, atol=1e-5)


def test_the_same_entry_wins_a_tie_for_the_maximum(torch, backend, rng):
    weight = torch.tensor(rng.integers(0, 3, (30, 37)).astype(np.float32), requires_grad=True)
    indices, offsets = map(torch.tensor, random_bags(rng, 30, rng.integers(0, 12, 50)))
    grad = torch.tensor(rng.integers(1, 9, (50, 37)).astype(np.float32))
    torch.nn.functional.embedding_bag(indices, weight, offsets, mode="max").backward(grad)
    rows, sums = ops.embedding_bag_backward(weight, indices, offsets, grad, mode="max")
    assert rows.tolist() == indices.unique().tolist()
    np.testing.assert_array_equal(sums, weight.grad[rows])


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        (optim.SGD, "SGD", {}),
        (optim.Adagrad, "Adagrad", {"eps": 1e-3, "initial_accumulator_value": 0.5}),
        (optim.Adam, "SparseAdam", {"eps": 1e-12}),
    ],
)
def test_unpooled_training_with_a_rate_for_each_table(torch, backend, rng, kind, name, settings):
    rates, features, is_sparse = [0.1, 0.02], [1, 0, 1], name == "SparseAdam"
    weights = [torch.tensor(rng.random((9, 21), np.float32), requires_grad=True) for _ in rates]
    group = TableGroup(list(map(Table.from_array, weights)), features)
    by_table = [{"params": [w], "lr": lr} for w, lr in zip(weights, rates, strict=True)]
    ours, theirs = kind(rates, **settings), getattr(torch.optim, name)(by_table, **settings)
    for _ in range(4):
        ids = torch.tensor(rng.integers(0, 9, (3, 6)))
        grad = torch.tensor(rng.standard_normal((18, 21), np.float32))
        parts = zip(ids, features, strict=True)
        rows = [torch.nn.functional.embedding(i, weights[t], sparse=is_sparse) for i, t in parts]
        theirs.zero_grad()
        torch.cat(rows).backward(grad)
        theirs.step()
        ops.table_batched_update(group, ids.ravel(), range(0, 19, 3), grad, ours, mode="none")
    for table, tensor in zip(group.tables, weights, strict=True):
        np.testing.assert_allclose(table.data, tensor.detach(), atol=1e-5)


@pytest.mark.parametrize("kind", [optim.Adagrad, optim.RowwiseAdagrad, optim.Adam])
def test_state_lent_as_tensors_resumes_bit_for_bit(torch, backend, rng, kind):
    ours, plain = (Table.from_array(np.ones((9, 21)), "bfloat16") for _ in range(2))
    unbroken = kind(0.1)
    state = list(map(torch.from_numpy, unbroken.initial_state(ours)[0]))
    for step in range(3):
        state, resumed = [tensor.clone() for tensor in state], kind(0.1)
        resumed.state, resumed.step = [state], step
        state[0].share_memory_()  # Its memory moves.
        batch = rng.integers(0, 9, 12), [0, 5, 12], rng.standard_normal((2, 21))
        ops.table_batched_update(ours, *batch, resumed)
        ops.table_batched_update(plain, *batch, unbroken)
        assert resumed.state[0][0] is state[0]
    np.testing.assert_array_equal(ours.data, plain.data)
    np.testing.assert_array_equal(torch.stack(state), unbroken.state[0])


@pytest.mark.parametrize(("bits", "name"), [(8, "byte"), (4, "4bit"), (2, "2bit")])
def test_quantized_rows_byte_for_byte(torch, backend, rng, bits, name):
    x = (rng.standard_normal((3000, 44)) * 10.0 ** rng.integers(-3, 3, (3000, 1))).astype(
        np.float32
    )
    packed = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(torch.tensor(x))
    np.testing.assert_array_equal(ops.quantize_rowwise(x, bits), packed)
    unpacked = getattr(torch.ops.quantized, f"embedding_bag_{name}_unpack")(packed)
    np.testing.assert_allclose(ops.dequantize_rowwise(packed, bits), unpacked, rtol=1e-6, atol=1e-4)
    indices, offsets = map(torch.tensor, random_bags(rng, 3000, [3, 0, 20]))
    theirs = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")(
        packed, indices, offsets
    )
    np.testing.assert_allclose(
        ops.embedding_bag(Table.from_packed(packed, bits), indices, offsets), theirs, atol=1e-3
    )


@pytest.mark.parametrize("shape", [(5,), (2, 3), (2, 1, 4)])
def test_the_recipe_for_embedding(torch, backend, rng, shape):
    weight, ids = (
        torch.tensor(rng.random((9, 6), np.float32)),
        torch.tensor(rng.integers(0, 9, shape)),
    )
    ours = ops.embedding_bag(weight, ids.reshape(-1, 1)).reshape(*ids.shape, -1)
    np.testing.assert_array_equal(ours, torch.nn.functional.embedding(ids, weight))
