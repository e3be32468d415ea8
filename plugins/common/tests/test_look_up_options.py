"""Wrapped ids, rounded results and a mode for each feature, in the native kernels."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import dispatch
from dispatch import ops
from support import W

HALVES = (np.float16, ml_dtypes.bfloat16)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_ids_wrap_as_pythons_integers_do(cpu_backend, rng, dtype):
    limits = np.iinfo(dtype)
    for rows in (1, 2, 3, 1000, 2**16, 2**31 - 1, 2**31, 2**32 + 1, 2**53 + 3, 2**60):
        drawn = rng.integers(limits.min, limits.max, 100, dtype).tolist()
        # Beside a multiple of the rows is where a quotient that is one short shows.
        multiples = [value // rows * rows for value in (0, limits.min, limits.max, *drawn)]
        ids = [value + step for value in multiples for step in (-1, 0, 1)]
        ids = [limits.min, limits.max, *drawn, *(i for i in ids if limits.min <= i <= limits.max)]
        table, grad = np.broadcast_to(np.float32(0), (rows, 1)), np.ones((1, 1), np.float32)
        used, counts = ops.embedding_bag_backward(
            table, np.array(ids, dtype), [0], grad, bounds="wrap", backend=cpu_backend
        )
        wanted = np.unique([value % rows for value in ids], return_counts=True)
        np.testing.assert_array_equal(used, wanted[0])
        np.testing.assert_array_equal(counts[:, 0], wanted[1])


def test_threads_wrap_each_feature_by_its_own_rows(cpu_backend, rng):
    heights, lengths = [7, 1000, 3, 64], [100_001, 0, 5, 60_000]
    group = dispatch.TableGroup([np.c_[:rows].astype(np.float32) for rows in heights])
    ids = rng.integers(-(2**63), 2**63, sum(lengths))
    with dispatch.using(backend=cpu_backend, threads=3):
        rows = ops.table_batched_embedding_bag(
            group, ids, lengths=lengths, mode="none", bounds="wrap"
        )
    np.testing.assert_array_equal(rows[:, 0], ids % np.repeat(heights, lengths))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("dim", [3, 64, 6144])
def test_every_tie_and_its_neighbours_round_as_numpy_does(cpu_backend, dtype, dim):
    with np.errstate(all="ignore"):
        bits = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32).view(np.uint32)
        ties = bits + (bits[0x3C01] - bits[0x3C00]) // 2
        small = np.arange(2**11, dtype=np.float32) * np.float32(2.0**-25)
        ties = np.r_[ties, small.view(np.uint32)]
        table = np.r_[ties - 1, ties, ties + 1].view(np.float32).reshape(-1, dim)
        wanted = table.astype(dtype).astype(np.float32)
    ids = np.arange(len(table))
    with dispatch.using(backend=cpu_backend):
        pooled = ops.embedding_bag(table, ids, ids, out_dtype=dtype)
        rows = ops.table_batched_embedding_bag(
            table, ids, [0, len(ids)], mode="none", out_dtype=dtype
        )
        weighted = ops.embedding_bag(table, ids, ids, per_sample_weights=ids >= 0, out_dtype=dtype)
    numbers = ~np.isnan(wanted)
    assert pooled[numbers].tobytes() == weighted[numbers].tobytes()
    for result in (pooled, rows):
        assert result.dtype == dtype
        np.testing.assert_array_equal(result.astype(np.float32), wanted)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_bag_of_one_has_the_bits_of_a_sum_for_every_value(cpu_backend, dtype):
    values = np.resize(np.arange(2**16, dtype=np.uint16), (2, 2**16 + 1)).view(dtype)
    table = values[:, :-1]  # Each value is in both halves of a 32-bit lane.
    with np.errstate(all="ignore"):
        wanted = (0 + table.astype(np.float32)).astype(dtype)
    result = ops.embedding_bag(table, [[0], [1]], out_dtype=dtype, backend=cpu_backend)
    is_nan = np.isnan(wanted)
    assert (np.isnan(result) == is_nan).all()
    assert result[~is_nan].tobytes() == wanted[~is_nan].tobytes()


def test_a_rounded_result_has_no_float32_copy(backend):
    table, ids = np.ones((2, 256), np.float16), np.zeros(20_000, np.int64)
    tracemalloc.start()
    result = ops.embedding_bag(table, ids[:, None], out_dtype="float16")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak < 1.5 * result.nbytes


def test_small_calls_pass_the_guard(long_calls):
    group, modes = dispatch.TableGroup([W[:3]], [0, 0]), ["sum", "mean"]
    signed, edges = np.array([-1, 3, -1, 4]), np.array([0, 2, 4])
    unsigned = signed.astype(np.uint64)

    def twice(op, *args, **options):
        first = op(*args, bounds="wrap", **options)
        long_calls.clear()
        second = op(*args, bounds="wrap", **options)
        assert not long_calls and first.dtype == second.dtype and (first == second).all()
        return first.astype(np.float32)[:, ::2].ravel().tolist()

    for out_dtype in (None, "float16", np.float16, "bfloat16"):
        assert twice(ops.embedding_bag, W[:3], signed, edges[:2], out_dtype=out_dtype) == [5, 6]
    assert twice(ops.embedding_bag, W[:3], unsigned, edges[:2]) == [2, 3]
    assert twice(ops.embedding_bag, W[:3], unsigned, lengths=np.array([2, 2])) == [2, 3]
    assert twice(ops.embedding_bag, W[:3], unsigned.reshape(2, 2)) == [2, 3]
    for mode in (tuple(modes), modes):
        assert twice(ops.table_batched_embedding_bag, group, signed, edges, mode=mode) == [5, 3]
    modes[0] = "max"
    assert twice(ops.table_batched_embedding_bag, group, signed, edges, mode=modes) == [4, 3]
