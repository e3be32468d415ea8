"""`Adam(lazy=False)`, which has the results of PyTorch's `Adam` and `AdamW`."""

import numpy as np
import pytest

import dispatch
import support
from dispatch import ops, optim


@pytest.mark.parametrize(("peer", "decay"), [("Adam", 0), ("Adam", 0.03), ("AdamW", 0.03)])
def test_it_gives_pytorchs_weights_and_state(backend, rng, peer, decay):
    torch = support.optional_module("torch")
    weights = rng.standard_normal((300, 19), np.float32)
    theirs = torch.nn.Parameter(torch.tensor(weights))
    other = getattr(torch.optim, peer)([theirs], 0.01, weight_decay=decay)
    adam = optim.Adam(0.01, weight_decay=decay, lazy=False, decoupled_weight_decay=peer == "AdamW")
    for count in (20, 0, 400, *[20] * 20):
        ids = rng.integers(0, 200, count)
        grad = rng.standard_normal((count, 19), np.float32)
        theirs.grad = torch.zeros(300, 19).index_add_(0, torch.tensor(ids), torch.tensor(grad))
        other.step()
        ops.table_batched_update(weights, ids, [0, count], grad, adam, mode="none")
    wanted = theirs.detach(), other.state[theirs]["exp_avg"], other.state[theirs]["exp_avg_sq"]
    for ours, tensor in zip((weights, *adam.state[0]), wanted, strict=True):
        np.testing.assert_allclose(ours, tensor, rtol=1e-5, atol=1e-6)


def test_an_unused_row_comes_to_rest(backend):
    """Rounding alone would hold a moment at a few of the smallest subnormals for ever."""
    weights, adam = np.ones((2, 17), np.float32), optim.Adam(0.1, (0.6, 0.6), lazy=False)
    ops.table_batched_update(weights, [0], [0, 1], np.full((1, 17), 1e-15), adam)
    for _ in range(110):
        ops.table_batched_update(weights, [], [0, 0], np.zeros((1, 17)), adam)
        moments = np.abs(adam.state[0])
        assert not ((moments > 0) & (moments < np.finfo(np.float32).tiny)).any()
    assert not moments.any()
    assert np.float32(1e-38) / 2 > 0  # The thread has its subnormals back.


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("decay", "is_decoupled"), [(0, True), (0.25, True), (0.25, False)])
def test_threads_and_strides_change_no_bit(cpu_backend, rng, dtype, decay, is_decoupled):
    shapes = (9000, 5), (3, 4000), (20_000, 1)
    values = [rng.standard_normal(shape, np.float32) for shape in shapes]
    state = [[rng.random(shape, np.float32) for _ in "mv"] for shape in shapes]
    for own, (m, v) in zip(values, state, strict=True):
        own.flat[::7] = 1e-40
        age = np.repeat(rng.integers(0, 3, len(m)), 4)[: len(m)]
        m[age > 0], v[age > 1] = 0, 0
    ids = np.concatenate([rng.integers(0, rows, 64) for rows, _ in shapes])
    grad = rng.integers(-8, 9, (32, 4006)) / 8

    def trained(backend, threads, pad):
        padded = [np.pad(own, ((0, 0), (0, pad))) for own in values]
        stored = [dispatch.Table.from_array(own, dtype).data for own in padded]
        if dtype == "bfloat16":
            stored = [own.view(dispatch.arrays.reading.bfloat16()) for own in stored]
        tables = [own[:, :dim] for own, (_, dim) in zip(stored, shapes, strict=True)]
        adam = optim.Adam(0.1, weight_decay=decay, lazy=False, decoupled_weight_decay=is_decoupled)
        adam.state = [[moment.copy() for moment in own] for own in state]
        with dispatch.using(backend=backend, threads=threads):
            ops.table_batched_update(tables, ids, np.arange(0, 193, 2), grad, adam)
        return [own.astype(np.float32) for own in (*tables, *adam.arrays()[:-1])]

    runs = [trained(cpu_backend, *how) for how in ((1, 0), (3, 0), (2, 3))]
    for first, *others, wanted in zip(*runs, trained("numpy", 1, 0), strict=True):
        assert all(other.tobytes() == first.tobytes() for other in others)
        np.testing.assert_allclose(first, wanted, 1e-5 if dtype == "float32" else 2**-7, 1e-6)
