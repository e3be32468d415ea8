"""Which kernel a look-up or a step gets, and that the choice changes no bit."""

import numpy as np
import pytest

import dispatch
from dispatch import Table, TableGroup, ops, optim, to_device, to_host
from support.pretend_pytorch import Counts

LEAN, SMALL = "pool_lean<2, false>", "pool_lean<16, false>"
GENERAL, MAXIMUM = "pool_bags<false>", "pool_bags<true>"


def test_each_feature_of_a_group_gets_its_own_kernel(cuda, launched, rng):
    forms = [(8, "float32"), (40, "int4"), (5, "float32"), (64, "float32"), (8, "int2")]
    tables = [Table.from_array(rng.standard_normal((9, dim)), dtype) for dim, dtype in forms]
    group, lengths = TableGroup(tables, [0, 1, 2, 3, 4] * 16), rng.integers(0, 4, 80 * 7)
    call = {"indices": rng.integers(0, 9, lengths.sum()), "lengths": lengths}
    call["mode"] = ["sum", "mean", "max", "sum"] * 20
    pooled = ops.table_batched_embedding_bag(group, **call)
    assert launched("pool") == {LEAN, GENERAL, MAXIMUM}
    expected = ops.table_batched_embedding_bag(group, **call, backend="numpy")
    np.testing.assert_allclose(pooled, expected, atol=1e-5)


def test_one_unpooled_feature_is_lean(cuda, launched, rng):
    table, ids = rng.standard_normal((9, 8), np.float32), rng.integers(0, 9, 300)
    rows = ops.table_batched_embedding_bag(TableGroup([table]), ids, [0, 7, 300], mode="none")
    assert launched("pool") == {LEAN}
    assert (rows == table[ids]).all()


def test_a_few_long_bags_are_split(cuda, launched):
    """In one run, the ones after 2^24 would all be lost. Only the first slice's 31 are."""
    table = np.float32([[2**24] * 4, [1] * 4])
    pooled = ops.embedding_bag(table, [0] + [1] * 1023, [0])
    assert launched("pool") == {GENERAL}
    assert pooled.tolist() == [[2**24 + 1024 - 32] * 4]


@pytest.mark.parametrize("count", [4, 200])
def test_lean_kernels_defer_a_bad_index_as_a_skipped_one(cuda, deferred, launched, rng, count):
    table, ids = rng.standard_normal((9, 16), np.float32), rng.integers(0, 9, (count, 35))
    ids[2, 17] = 2**32 + 1
    pooled = ops.embedding_bag(*to_device((table, ids), cuda), mode="mean")
    assert launched("pool") == {SMALL if count == 4 else LEAN}
    with pytest.raises(IndexError, match="4294967297 at position 87"):
        dispatch.synchronize()
    skipped = ops.embedding_bag(table, ids, mode="mean", bounds="skip")
    assert to_host(pooled).tobytes() == skipped.tobytes()


def test_a_hot_row_is_summed_in_stretches(cuda, launched):
    """As above: only the 31 ones that share the first stretch are lost."""
    group, grad = to_device(TableGroup([np.zeros((1, 4), "f")]), cuda), np.ones((2048, 4), "f")
    grad[0] = 2**24
    ops.table_batched_update(group, np.zeros(2048, int), np.arange(2049), grad, optim.SGD(1))
    assert launched("(?:sum|update)_") == {"sum_stretches<true>", "update_rows<true>"}
    assert to_host(group).tables[0].data.tolist() == [[-(2**24) - 2048 + 32] * 4]


@pytest.mark.parametrize("rule", [optim.SGD, optim.Adagrad, optim.RowwiseAdagrad, optim.Adam])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_both_update_kernels_give_the_same_bits(cuda, launched, shifted, rng, dtype, rule):
    table = Table.from_array(rng.standard_normal((40, 12)), dtype)
    ids, offsets = (rng.zipf(1.3, 600) - 1) % 40, np.arange(0, 601, 3)
    grad, results = rng.standard_normal((200, 12), np.float32), set()
    for elements, kernel in enumerate(("update_rows<true>", "update_rows<false>")):
        moved, optimizer = to_device(table, cuda), rule(0.1)
        ops.table_batched_update(moved, ids, offsets, shifted(grad, elements), optimizer)
        assert launched("update_") == {kernel}
        arrays = (to_host(array).tobytes() for array in (moved.data, *optimizer.state[0]))
        results.add(tuple(arrays))
    assert len(results) == 1


def test_deferred_gradients_and_ranges_do_not_wait(cuda, pretend_torch, deferred):
    table, ids, grad = map(
        pretend_torch.tensor, (np.ones((3, 4), "f"), [[2, 0]], np.ones((1, 4), "f"))
    )

    def calls():
        ops.per_sample_weights_backward(table, ids, None, grad)
        ops.choose_qparams(table, axis=0)
        ops.embedding_bag(table, ids, l2_normalize=True, out_dtype="float16", bounds="wrap")

    calls()
    assert pretend_torch.counted(calls) == Counts()
