"""A row's columns are cut into passes by the table's size and the batch's. No bit may change."""

import numpy as np
import pytest

import dispatch

ROWS, BAGS, LENGTH = 2100, 420, 41


@pytest.mark.parametrize(
    ("dtype", "dim"), [("float32", 129), ("float32", 272), ("float32", 392), ("float16", 300)]
)
def test_a_batch_that_rereads_its_table_sums_each_bag_in_order(cpu_backend, rng, dtype, dim):
    table = dispatch.Table.from_array(rng.standard_normal((ROWS, dim)), dtype)
    bags = rng.integers(0, ROWS, (BAGS, LENGTH))
    values, wanted = table.to_array().astype(np.float32), np.zeros((BAGS, dim), np.float32)
    for ids in bags.T:
        wanted += values[ids]
    with dispatch.using(threads=1, backend=cpu_backend):
        np.testing.assert_array_equal(dispatch.call("embedding_bag", table, bags), wanted)


@pytest.mark.parametrize(
    ("dtype", "dim"), [("float32", 2051), ("float16", 2048), ("bfloat16", 2077)]
)
@pytest.mark.parametrize("mode", ["sum", "mean", "weighted"])
def test_wide_rows_in_memory_give_the_bits_of_cached_ones(cpu_backend, rng, dtype, dim, mode):
    cached = dispatch.Table.from_array(rng.standard_normal((50, dim)), dtype)
    large = cached.map_arrays(lambda data: np.tile(data, ((64 << 20) // data.nbytes + 1, 1)))
    lengths = np.array([15, 0, 1, 8, 41, 2, 7])
    ids = rng.integers(0, large.rows, lengths.sum())
    weighted = {"per_sample_weights": rng.standard_normal(len(ids), np.float32)}
    options = {"lengths": lengths, **(weighted if mode == "weighted" else {"mode": mode})}
    with dispatch.using(threads=1, backend=cpu_backend):
        wanted = dispatch.call("embedding_bag", cached, ids % cached.rows, **options)
        np.testing.assert_array_equal(dispatch.call("embedding_bag", large, ids, **options), wanted)
        for bad in (-1, large.rows, 1 << 62):
            ids[-20] = bad
            with pytest.raises(IndexError):
                dispatch.call("embedding_bag", large, ids, **options)


@pytest.mark.parametrize("dtype", ["float32", "int4"])
@pytest.mark.parametrize("mode", ["max", "weighted"])
def test_int32_ids_that_are_widened_in_parts_give_the_bits_of_int64(cpu_backend, rng, dtype, mode):
    table = dispatch.Table.from_array(rng.standard_normal((ROWS, 72)), dtype)
    lengths = np.concatenate([rng.integers(0, 9, 1500), [0, 5000, 0, 2048, 1, 9000, 0, 0]])
    ids = rng.integers(0, ROWS, lengths.sum())
    weighted = {"per_sample_weights": rng.standard_normal(len(ids), np.float32)}
    options = {"lengths": lengths, **(weighted if mode == "weighted" else {"mode": mode})}
    narrow = ids.astype(np.int32)
    with dispatch.using(threads=1, backend=cpu_backend):
        wanted = dispatch.call("embedding_bag", table, ids, **options)
        found = dispatch.call("embedding_bag", table, narrow, **options)
        np.testing.assert_array_equal(found, wanted)
        for bad in (-1, ROWS):
            narrow[-1] = bad
            with pytest.raises(IndexError):
                dispatch.call("embedding_bag", table, narrow, **options)
