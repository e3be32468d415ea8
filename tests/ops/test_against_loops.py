"""The ops against plain loops that share no code with the references."""

import itertools
import math
import pickle
import struct

import numpy as np
import pytest

import dispatch
from dispatch import Table, TableGroup, ops, optim
from dispatch.workloads.samples import STORAGES, random_table
from support.examples import EFFORT


def decoded(table, row):
    raw = table.data[row].tobytes()
    if table.dtype == "bfloat16":
        return [struct.unpack("f", b"\0\0" + raw[at : at + 2])[0] for at in range(0, len(raw), 2)]
    if table.layout == "plain":
        return table.data[row].tolist()
    bits = int(table.dtype[3:])
    if table.layout == "split":
        scale, bias = table.scale_bias[row].tolist()
    elif table.layout == "tbe":
        (scale, bias), raw = struct.unpack("ee", raw[:4]), raw[4:]
    else:
        scale, bias = struct.unpack("ff", raw[-8:]) if bits == 8 else struct.unpack("ee", raw[-4:])
    codes = int.from_bytes(raw, "little")
    return [(codes >> bits * column) % 2**bits * scale + bias for column in range(table.dim)]


def pooled(table, bag, weights, mode, positional, padding, l2):
    rows = [
        [value * weights[slot] * positional[slot] for value in decoded(table, index)]
        for slot, index in enumerate(bag)
        if 0 <= index < table.rows and index != padding
    ]
    combine = {"sum": sum, "max": max, "mean": lambda column: sum(column) / len(column)}[mode]
    result = [combine(column) for column in zip(*rows, strict=True)] or [0] * table.dim
    return [value / (math.hypot(*result) or 1) for value in result] if l2 else result


@pytest.mark.parametrize("storage", STORAGES)
def test_embedding_bag(backend, rng, storage):
    table = random_table(rng, 6, 13, *storage)
    bags = [rng.integers(-1, 7, length).tolist() for length in (4, 0, 1, 9, 4)]
    for mode, weighs, padding, l2 in itertools.product(
        ("sum", "mean", "max"), (0, 1), (None, 2), (False, True)
    ):
        weighs = weighs and mode != "max"
        weights = [rng.normal(size=len(bag)) if weighs else [1] * len(bag) for bag in bags]
        positional = rng.normal(size=9) if weighs else [1] * 9
        options = (
            {"per_sample_weights": weights, "positional_weights": positional} if weighs else {}
        )
        result = ops.embedding_bag(
            table, bags, mode=mode, padding_idx=padding, l2_normalize=l2, bounds="skip", **options
        )
        wanted = [
            pooled(table, bag, w, mode, positional, padding, l2)
            for bag, w in zip(bags, weights, strict=True)
        ]
        np.testing.assert_allclose(result, wanted, atol=1e-3 if table.data.dtype == "i1" else 1e-5)


@pytest.mark.parametrize("seed", range(4 * EFFORT))
def test_adam(backend, seed):
    rng, is_lazy, is_decoupled = np.random.default_rng(seed), seed % 2 == 0, seed % 4 < 2
    lr, b1, b2, eps, decay = rng.uniform([0, 0, 0.5, 1e-3, 0], [0.1, 0.95, 0.999, 0.1, 0.2])
    dim = rng.integers(1, 70)
    start = rng.standard_normal((2, 7, dim), np.float32)
    group = TableGroup(list(start.copy()), [0, 1, 0])
    adam = optim.Adam(lr, (b1, b2), eps, decay, lazy=is_lazy, decoupled_weight_decay=is_decoupled)
    w, m, v = start.astype(float), np.zeros(start.shape), np.zeros(start.shape)
    for step in range(1, 6):
        ids, grad = rng.integers(0, 7, (3, 2, 2)), rng.standard_normal((2, 3, dim), np.float32)
        ops.table_batched_update(
            group, ids.ravel(), None, grad.reshape(2, -1), adam, lengths=[2] * 6, mode="mean"
        )
        sums = {} if is_lazy else dict.fromkeys(np.ndindex(2, 7), 0)
        for (feature, bag, _), row in np.ndenumerate(ids):
            sums[feature % 2, row] = sums.get((feature % 2, row), 0) + grad[bag, feature] / 2.0
        for at, g in sums.items():
            g, pull = (g, decay * w[at]) if is_decoupled else (g + decay * w[at], 0)
            m[at], v[at] = b1 * m[at] + (1 - b1) * g, b2 * v[at] + (1 - b2) * g * g
            w[at] -= lr * (m[at] / (1 - b1**step) / (np.sqrt(v[at] / (1 - b2**step)) + eps) + pull)
        adam.lr = lr = lr / 2
    assert adam.step == 5
    np.testing.assert_allclose([table.data for table in group.tables], w, atol=5e-6)


@pytest.mark.parametrize(
    ("dtype", "value", "gap"),
    [("float16", 1, 2**-10), ("float16", 0, 2**-24), ("bfloat16", -1, -(2**-7))],
)
def test_stochastic_rounding_is_unbiased(backend, dtype, value, gap):
    def stepped(seed):
        table = Table.from_array(np.full((200, 100), value), dtype)
        grad = np.full((1, 100), -0.3 * gap)
        ops.table_batched_update(table, range(200), [0, 200], grad, optim.SGD(1, seed=seed))
        return (table.to_array() - value) / gap

    moved = stepped(0)
    assert set(np.unique(moved)) == {0, 1}
    assert abs(moved.mean() - 0.3) < 0.015
    assert np.abs(moved.mean(axis=0) - 0.3).max() < 0.15
    assert np.abs(moved.mean(axis=1) - 0.3).max() < 0.2
    assert (moved == stepped(0)).all()
    assert (moved != stepped(1)).mean() > 0.35


def train(group, optimizer, steps):
    for step in steps:
        rng = np.random.default_rng(step)
        ids, grad = rng.integers(0, 9, 12), rng.standard_normal((2, 30))
        ops.table_batched_update(group, ids, np.arange(0, 13, 2), grad, optimizer)
    return [array.tobytes() for array in (*group.arrays(), *optimizer.arrays())]


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adagrad, optim.RowwiseAdagrad, optim.Adam])
def test_resuming_gives_the_bits_of_never_stopping(backend, rng, tmp_path, kind):
    group = TableGroup(
        [random_table(rng, 9, 10, dtype) for dtype in ("float32", "float16", "bfloat16")]
    )
    optimizer = kind(0.1, seed=5)
    train(group, optimizer, range(3))
    optimizer.lr = 0.03
    pickled = pickle.dumps((group, optimizer))
    group.save(tmp_path / "group")
    optimizer.save(tmp_path / "optimizer")
    with pytest.raises(IndexError):
        ops.table_batched_update(group, [0, 1, 9], [0, 1, 2, 3], np.ones((1, 30)), optimizer)
    assert pickle.dumps((group, optimizer)) == pickled
    never_stopped = train(group, optimizer, range(3, 6))
    assert train(*pickle.loads(pickled), range(3, 6)) == never_stopped
    loaded = TableGroup.load(tmp_path / "group", mmap=False), optim.load(tmp_path / "optimizer")
    assert train(*loaded, range(3, 6)) == never_stopped


def test_explain_and_plan_take_no_step(backend):
    weights, adam = np.ones((2, 2), np.float32), optim.Adam(1)
    arguments = ("table_batched_update", weights, [0], [0, 1], [[1, 1]], adam)
    dispatch.explain(*arguments)
    dispatch.plan(*arguments)
    assert (adam.step, adam.state, weights.min()) == (0, (), 1)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: optim.SGD(-1), ValueError),
        (lambda: optim.SGD("1"), TypeError),
        (lambda: optim.Adagrad(1, np.nan), ValueError),
        (lambda: optim.Adam(1, (0.9, 1)), ValueError),
        (lambda: optim.Adam(1, 0.9), TypeError),
        (lambda: optim.SGD(1, seed=-1), ValueError),
    ],
)
def test_bad_optimizer_settings(make, error):
    with pytest.raises(error, match="must be"):
        make()
