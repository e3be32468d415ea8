"""Honest input that NumPy or Python would quietly read as something else."""

import concurrent.futures
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest

import dispatch
from dispatch import ops, optim
from dispatch.ops.training.table_batched_update import SPEC as UPDATE
from dispatch.runtime.spec import Arguments, Case
from dispatch.testing.case_run import CaseRun
from support import W


class OnDisk:
    """Like an HDF5 dataset: each read is a new array."""

    ndim = 2

    def __array__(self, dtype=None, copy=None):
        return W.copy()


class Column:
    """Like a pandas column of lists."""

    dtype, ndim = np.dtype(object), 1

    def __init__(self, *bags):
        self.bags = bags

    def __iter__(self):
        return iter(self.bags)

    def __len__(self):
        return len(self.bags)


@pytest.mark.parametrize("table", [OnDisk(), [OnDisk()], [list(W.copy())]])
def test_an_update_that_would_go_to_a_copy_is_refused(backend, table):
    optimizer = optim.SGD(1)
    with pytest.raises(TypeError, match="table 0 .* cannot be updated in place"):
        ops.table_batched_update(table, [0], [0, 1], [[1, 1]], optimizer)
    assert optimizer.step == 0


def test_an_update_reaches_another_librarys_memory(backend):
    table = W.copy()
    ops.table_batched_update(memoryview(table), [0], [0, 1], [[1, 1]], optim.SGD(1))
    assert table[0].tolist() == [0, 9]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("feature_table_map", ([W, W], {0: 1, 1: 0})),
        ("feature_table_map", ([W, W], {1, 0})),
        ("feature_table_map", ([W, W], 1)),
        ("index_remapping", ([W], None, {0: [1, 0]})),
        ("tables", ({"users": W},)),
        ("tables", (None,)),
    ],
)
def test_a_group_needs_lists(name, arguments):
    with pytest.raises(TypeError, match=f"^{name} must be a list"):
        dispatch.TableGroup(*arguments)


def test_the_largest_unsigned_id_does_not_pass_for_a_pruned_row():
    with pytest.raises(IndexError, match=f"{2**64 - 1} at position 1"):
        dispatch.TableGroup([W], None, [np.array([0, 2**64 - 1], np.uint64)])


def test_a_column_of_lists_is_bags(backend):
    assert ops.embedding_bag(W, Column([0, 1], [], [3])).tolist() == [[3, 30], [0, 0], [8, 80]]


@pytest.mark.parametrize("bag", [{1: 0.5}, b"\x01\x02", "12"])
def test_what_only_iterates_like_a_bag_is_refused(backend, bag):
    with pytest.raises(TypeError, match="list of bags, but at position 1"):
        ops.embedding_bag(W, [[0], bag])


def test_bags_of_bags_are_refused(backend):
    with pytest.raises(ValueError, match="three deep"):
        ops.embedding_bag(W, [[[0, 1]], [[2, 3]]])


@pytest.mark.parametrize("padding", [None, "5", np.complex64(1j), 1e300])
def test_padding_must_be_a_value_of_the_type(backend, padding):
    with pytest.raises(ValueError, match="is not a value of float32"):
        ops.jagged_to_padded_dense(W, [0, 1, 4], 3, padding)


@pytest.mark.parametrize("length", [sys.maxsize, 2**70])
def test_a_length_that_means_no_limit_is_explained(backend, length):
    with pytest.raises(ValueError, match="max_length is .*None fits"):
        ops.jagged_to_padded_dense(W, [0, 1, 4], length)


def test_padding_in_threads_leaves_the_warning_filters_alone():
    seen = []

    class Padding:
        def __float__(self):
            seen.append(list(warnings.filters))
            return -1.0

    with warnings.catch_warnings(action="ignore"), concurrent.futures.ThreadPoolExecutor() as pool:
        dense = pool.submit(ops.jagged_to_padded_dense, W[0], [0, 2], 3, Padding()).result()
        assert seen == [warnings.filters]
    assert dense.tolist() == [[1, 10, -1]]


def test_conversions_ignore_the_users_floating_point_traps(backend):
    with np.errstate(all="raise"):
        assert dispatch.Table.from_array([[1e-300, 1]]).data.tolist() == [[0, 1]]
        assert ops.embedding_bag(W, [[0, 1]], per_sample_weights=[[1e-300, 1]]).tolist() == [
            [2, 20]
        ]


@pytest.mark.parametrize("dtype", ["complex64", "U1", object])
def test_no_indices_may_have_any_type(backend, dtype):
    assert ops.embedding_bag(W, np.zeros(0, dtype), [0]).tolist() == [[0, 0]]


@pytest.mark.parametrize("offsets", [[], np.zeros(0, np.int64)])
def test_no_offsets_get_one_error_in_any_form(backend, offsets):
    with pytest.raises(ValueError, match="offsets has 0 entries, but 2 features need"):
        ops.table_batched_embedding_bag([W, W], np.zeros(0, np.int64), offsets)


def test_a_rate_too_large_for_a_float():
    with pytest.raises(ValueError, match="lr must be finite"):
        optim.SGD(10**400)


@pytest.mark.parametrize("kind", [optim.Adagrad, optim.RowwiseAdagrad, optim.Adam])
def test_an_eps_that_float32_would_lose(kind):
    with pytest.raises(ValueError, match="eps is 1e-50, too small"):
        kind(0.1, eps=1e-50)


def test_scales_shaped_for_another_axis_are_refused(backend):
    x, by_column = np.ones((2, 2), np.float32), np.array([[1, 0.5]])
    assert ops.quantize_per_channel(x, by_column, 0, axis=1).tolist() == [[1, 2], [1, 2]]
    for options in ({"axis": 0}, {"axis": 1, "group_size": 2}):
        with pytest.raises(ValueError, match=r"scales has shape \(1, 2\), but axis"):
            ops.quantize_per_channel(x, by_column, 0, **options)


def test_a_zero_point_may_be_boxed_like_a_scale(backend):
    assert ops.dequantize_per_tensor(np.int8([5]), np.float32([0.5]), np.int8([1])).tolist() == [2]


def test_padding_of_rarer_types(backend):
    dense = ops.jagged_to_padded_dense(np.ones(1, np.longdouble), [0, 1], 2, np.nan)
    assert np.isnan(dense).tolist() == [[False, True]]
    with pytest.raises(ValueError, match="100 is not a value of int4"):
        ops.jagged_to_padded_dense(np.ones(1, ml_dtypes.int4), [0, 1], 2, 100)


def test_a_set_is_a_bag_but_takes_no_weights(backend):
    assert ops.embedding_bag(W, [{0, 3}]).tolist() == [[9, 90]]
    with pytest.raises(TypeError, match="indices has a set"):
        ops.embedding_bag(W, [{0, 3}], per_sample_weights=[[1, 2]])


@pytest.mark.parametrize("scale", [None, "1"])
def test_listed_scales_must_be_numbers(scale):
    with pytest.raises(TypeError, match="scale_bias must be float32"):
        dispatch.Table.from_codes([[1, 2]], [[scale, 0]])


def test_the_kit_accepts_a_bfloat16_weight_that_steps_to_about_zero(backend):
    table = dispatch.Table.from_array(np.full((1, 400), 0.25), "bfloat16")
    arguments = Arguments(table, [0], [0, 1], np.arange(1, 401)[None] / 19, optim.Adam(0.25))
    CaseRun(UPDATE, Case("to zero", arguments), backend, 0).run()
    ops.table_batched_update(*arguments.args)
    assert np.abs(table.to_array()).max() < 1e-6
