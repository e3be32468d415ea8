"""What the kit's cases do not reach: slices of others' memory, and the edges of these grids."""

import numpy as np
import pytest

import dispatch
from dispatch import ops, optim, to_device, to_host
from support import device_tables


def calls(rng):
    floats = rng.standard_normal((12, 32), np.float32)
    codes = rng.integers(-128, 128, (32, 32), np.int8)
    indices, offsets = rng.integers(0, 12, 30), np.array([0, 11, 11, 30])
    for dtype in ("float32", "float16", "bfloat16", "int8", "int4", "int2"):
        table = dispatch.Table.from_array(floats, dtype)
        yield "embedding_bag", table, indices, offsets
        yield "dequantize_rowwise", table
    for x in (floats, floats.astype(np.float16)):
        yield from (("quantize_rowwise", x, bits) for bits in (8, 4, 2))
        yield "quantize_per_tensor", x, 0.1, 3
        yield "gemm", x, floats.T.copy()
    yield "gemm", floats, dispatch.pack(floats.T)
    yield "gemm_int8", codes.view(np.uint8), codes, 7, -3
    yield "gemm_int8", codes, dispatch.pack(codes), 7, -3
    yield "dequantize_per_tensor", codes, 0.1, 3
    yield "jagged_to_padded_dense", codes[:30], offsets, 13, 5
    yield "dense_to_jagged", codes[:30].reshape(3, 10, 32), offsets
    yield "permute_pooled_embeddings", codes, [16, 16], [1, 0]


@pytest.mark.parametrize("elements", [1, 2, 4])
def test_alignment_changes_no_bit(cuda, shifted, rng, elements):
    for op, *arguments in calls(rng):
        aligned = dispatch.call(op, *arguments)
        out = shifted(np.zeros_like(aligned), elements)
        dispatch.call(op, *shifted(tuple(arguments), elements), out=out)
        assert to_host(out).tobytes() == aligned.tobytes(), op


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_update_gives_the_same_bits_at_any_alignment(cuda, shifted, rng, dtype):
    table = dispatch.Table.from_array(rng.standard_normal((9, 136)), dtype)
    batch = (rng.integers(0, 9, 99), np.arange(0, 100, 9), rng.standard_normal((11, 136), "f"))
    results = set()
    for elements in (0, 1, 2):
        moved = shifted(table, elements)
        ops.table_batched_update(moved, *shifted(batch, elements), optim.RowwiseAdagrad(0.1))
        results.add(to_host(moved).data.tobytes())
    assert len(results - {table.data.tobytes()}) == 1


def test_an_update_sorts_keys_of_three_bytes(cuda, rng):
    tables = [np.zeros((rows, 1), np.float32) for rows in (70_000, 300)]
    group = to_device(dispatch.TableGroup(tables), cuda)
    indices = [rng.integers(0, len(table), 3000) for table in tables]
    grad = rng.integers(-9, 9, (3000, 2)).astype(np.float32)
    ops.table_batched_update(group, np.concatenate(indices), np.arange(6001), grad, optim.SGD(1))
    for t, table in enumerate(to_host(group).tables):
        assert (table.data[:, 0] == -np.bincount(indices[t], grad[:, t], table.rows)).all()


@pytest.mark.parametrize("count", [1023, 1024, 1025, 1024 * 1024 + 5])
def test_running_sums_over_one_two_and_three_levels(cuda, rng, count):
    lengths = rng.integers(0, 2**20, count, np.int32)
    assert (ops.lengths_to_offsets(lengths) == np.r_[0, np.cumsum(lengths, dtype=np.int64)]).all()


@pytest.mark.parametrize("elements", [0, 1])
def test_features_are_permuted_and_sharded_at_any_alignment(cuda, shifted, rng, elements):
    lengths = rng.integers(0, 4, (5, 300), np.int32)
    lengths[2], lengths[3, 7] = 0, 2000
    ids, weights = rng.integers(0, 999, lengths.sum()), rng.random((lengths.sum(), 4), np.float32)
    for op, *arguments in (
        ("permute_sparse_features", np.array([3, 2, 2, 0, 3]), lengths, ids, weights),
        ("block_bucketize", lengths, ids, np.array([1, 50, 7, 333, 2**40]), 3, weights),
    ):
        results = dispatch.call(op, *shifted(tuple(arguments), elements))
        np.testing.assert_equal(to_host(results), dispatch.call(op, *arguments, backend="numpy"))


def test_more_features_than_a_launch_takes(cuda):
    features = 28 * 3 + 1
    group = dispatch.TableGroup([np.arange(7, dtype=np.float32)[:, None]], [0] * features)
    indices = np.arange(features) % 7
    pooled = ops.table_batched_embedding_bag(group, indices, np.arange(features + 1))
    assert (pooled[0] == indices).all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "int32", "uint16", "uint32", "uint64"])
def test_rows_of_integers_are_quantized(cuda, rng, dtype):
    x = rng.integers(-(2**40), 2**40, (3, 11)).astype(dtype)
    assert (ops.quantize_rowwise(x) == ops.quantize_rowwise(x, backend="numpy")).all()


def test_tables_are_made_and_patched_on_the_device(rng, cuda):
    device_tables.check_from_array(rng, cuda)
    device_tables.check_set_rows(rng, cuda)


def test_float_and_split_tables_are_made_with_no_download(cuda, rng, plugin, monkeypatch):
    values = rng.standard_normal((5, 13), np.float32)
    moved = to_device(values, cuda)
    for storage in (("float32",), ("float16",), ("bfloat16",), ("int8", "split"), ("int4", "tbe")):
        method = "minmax" if "int4" in storage else None  # Only the host fits rows.
        with monkeypatch.context() as patch:
            patch.delattr(plugin("arrays").CudaArray, "to_host")
            table = dispatch.Table.from_array(moved, *storage, method=method)
        expected = dispatch.Table.from_array(values, *storage, method=method)
        assert device_tables.same_bytes(table, expected)
    values[3, 7] = 65520
    with pytest.raises(ValueError, match=r"weight\[3, 7\] is 65520.0, too large for float16"):
        dispatch.Table.from_array(to_device(values, cuda), "float16")


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", ["float32", "int4"])
def test_split_bags_take_every_option_at_any_alignment(cuda, shifted, rng, dtype, mode):
    table = dispatch.Table.from_array(rng.standard_normal((300, 42)), dtype)
    bags = rng.integers(-9, 309, 700), np.array([0, 0, 3, 36])
    options = {"mode": mode, "bounds": "skip", "padding_idx": 7}
    if mode != "max":
        options |= {name: rng.random(700) for name in ("per_sample_weights", "positional_weights")}
    pooled = ops.embedding_bag(table, *bags, **options)
    expected = ops.embedding_bag(table, *bags, **options, backend="numpy")
    np.testing.assert_allclose(pooled, expected, atol=1e-4)
    assert (to_host(ops.embedding_bag(shifted(table, 1), *bags, **options)) == pooled).all()
    with pytest.raises(IndexError, match="position 699"):
        ops.embedding_bag(table, [0] * 699 + [300], bags[1], mode=mode)


def test_a_narrow_normalized_result_is_made_a_few_bags_at_a_time(cuda, rng):
    table, ids = rng.standard_normal((3, 2**17), np.float32), rng.integers(0, 3, (33, 1))
    pooled = ops.embedding_bag(table, ids, l2_normalize=True, out_dtype="float16")
    rows = ops.embedding_bag(table, [[0], [1], [2]], l2_normalize=True)
    assert (pooled == rows.astype(np.float16)[ids[:, 0]]).all()


@pytest.mark.parametrize("counts", [(31, 32, 33, 64, 1), (5, 1024, 2079, 7), (1000, 65_600, 40)])
def test_hot_rows_lose_no_use_at_any_level(cuda, rng, counts):
    ids = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    grad = rng.integers(-9, 9, (len(ids), 1)).astype(np.float32)
    table = to_device(np.zeros((len(counts), 1), np.float32), cuda)
    ops.table_batched_update(table, ids, [0, len(ids)], grad, optim.SGD(1), mode="none")
    assert (to_host(table)[:, 0] == -np.bincount(ids, grad[:, 0])).all()


def test_keys_past_32_bits_are_sorted_in_two_passes(cuda, rng):
    tall = np.broadcast_to(np.zeros(4, np.float32), (2**40, 4))
    ids = rng.choice([-1, 3, 2**32 + 3, 2**32 - 1, 2**39 + 3, 2**40 - 1], (500, 1))
    grad = rng.integers(-9, 9, (500, 4)).astype(np.float32)
    ours, theirs = (
        ops.embedding_bag_backward(tall, ids, None, grad, bounds="skip", backend=backend)
        for backend in (cuda, "numpy")
    )
    np.testing.assert_equal(ours, theirs)


def test_deferred_gradients_and_ranges_leave_their_faults(cuda, deferred):
    table, ids, grad = to_device(
        (np.ones((3, 2), "f"), np.array([[2, 3]]), np.ones((1, 2), "f")), cuda
    )
    weights = ops.per_sample_weights_backward(table, ids, None, grad)
    with pytest.raises(
        IndexError, match="per_sample_weights_backward, indices has 3 at position 1"
    ):
        dispatch.synchronize()
    assert to_host(weights).tolist() == [2, 0]
    rows, _ = ops.embedding_bag_backward(table, ids, None, grad)
    with pytest.raises(IndexError, match="embedding_bag_backward, indices has 3 at position 1"):
        dispatch.synchronize()
    assert to_host(rows).tolist() == [2]
    x = to_device(np.float32([[1, 2], [3, np.nan]]), cuda)
    ops.choose_qparams(x, axis=0)
    with pytest.raises(ValueError, match="choose_qparams, x is not finite in channel 1"):
        dispatch.synchronize()
