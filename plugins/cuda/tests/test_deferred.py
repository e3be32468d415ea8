"""Deferred checks, on a GPU or on the stand-in."""

import numpy as np
import pytest

import dispatch
from dispatch import ops, optim, to_device, to_host
from support import W

pytestmark = pytest.mark.usefixtures("any_timing", "deferred")

BAG, GROUP = "embedding_bag", "table_batched_embedding_bag"
REMAPPED = dispatch.TableGroup([W], index_remapping=[np.array([0, 1], np.int32)])
FLOATS = np.ones((3, 2), np.float32)
NOT_FINITE = np.array([[1, 2], [3, np.inf]], np.float32)
SCALES, ZERO_POINTS = np.array([1, -0.5, 1], np.float32), np.array([0, 0, 300], np.int32)
FAULTS = [
    ((BAG, W, [[0, 1], [2, 9]]), {}, r"indices has 9 at position 3, outside the range \[0, 4\)"),
    ((BAG, W, [0, -(2**40)], [0]), {"mode": "max"}, f"indices has {-(2**40)} at position 1"),
    ((GROUP, REMAPPED, [1, 2], [0, 2]), {}, r"indices has 2 at position 1, .* \[0, 2\)"),
    ((BAG, W, [0, 1, 2], [0, 2, 1]), {}, "offsets has 1 at position 2"),
    ((BAG, W, [0, 1, 2], [1]), {}, "offsets has 1 at position 0"),
    ((BAG, W, [0, 1, 2], [0, 7]), {}, "offsets has 7 at position 1, .* end at 3"),
    ((BAG, W, [[0], [1, 2, 3]]), {"positional_weights": [1, 1]}, "bag 1 has 3 indices, .* only 2"),
    (("jagged_to_padded_dense", FLOATS, [0, 2], 2), {}, "offsets has 2 at position 1"),
    (("lengths_to_offsets", np.array([1, -3, 5])), {}, "lengths has -3 at position 1"),
    (("lengths_to_offsets", np.array([2**62] * 2)), {}, f"lengths has {2**62} at position 1"),
    (("quantize_rowwise", NOT_FINITE), {}, "row 1 is not finite"),
]


@pytest.mark.parametrize(("call", "options", "words"), FAULTS, ids=[f[2][:22] for f in FAULTS])
def test_a_fault_is_raised_later_and_once_with_its_place(cuda, call, options, words):
    op, first, *rest = call
    dispatch.call(op, to_device(first, cuda), *rest, **options)
    kind = IndexError if words.startswith("indices") else ValueError
    with pytest.raises(kind, match=f"earlier call of {op}, {words}"):
        dispatch.synchronize()
    dispatch.synchronize()
    assert to_host(ops.embedding_bag(to_device(W, cuda), [[1, 3]])).tolist() == [[10, 100]]


@pytest.mark.parametrize(
    ("scales", "zero_points", "words"),
    [
        (SCALES, 0 * ZERO_POINTS, "scales has -0.5 at position 1"),
        (abs(SCALES), ZERO_POINTS, "zero_points has 300 at position 2"),
    ],
)
def test_bad_parameters_on_the_device_are_named(cuda, scales, zero_points, words):
    codes = ops.quantize_per_channel(*to_device((FLOATS, scales, zero_points), cuda), 0)
    with pytest.raises(ValueError, match=words):
        to_host(codes)


@pytest.mark.parametrize(("mode", "expected"), [("sum", 10), ("mean", 5), ("max", 8)])
def test_a_bad_index_reads_as_a_skipped_one(cuda, mode, expected):
    pooled = ops.embedding_bag(to_device(W, cuda), [[1, 4, 3], [-1]], mode=mode)
    with pytest.raises(IndexError):
        to_host(pooled)
    assert to_host(pooled).tolist() == [[expected, 10 * expected], [0, 0]]


def test_the_first_call_after_a_fault_raises_it_and_does_nothing(cuda, device):
    table, out = to_device((W, np.zeros((1, 2), np.float32)), cuda)
    ops.embedding_bag(table, [[4]])
    device.synchronize()
    with pytest.raises(IndexError, match="indices has 4"), dispatch.using(checks="immediate"):
        ops.embedding_bag(table, [[1]], out=out)
    assert to_host(out).tolist() == [[0, 0]]


@pytest.mark.parametrize("rule", [optim.SGD, optim.Adagrad, optim.RowwiseAdagrad, optim.Adam])
@pytest.mark.parametrize("bags", [([0, 1, 4], [0, 2, 3]), ([0, 1, 2], [0, 4, 3])])
def test_a_bad_batch_changes_nothing_but_counts_as_a_step(cuda, rule, bags):
    group, optimizer = to_device(dispatch.TableGroup([W]), cuda), rule(0.5)

    def everything():
        arrays = (*group.arrays(), *optimizer.state[0])
        return [array.tolist() for array in to_host(arrays)]

    ops.table_batched_update(group, [0, 1, 2], [0, 2, 3], FLOATS[:2], optimizer)
    before = everything()
    ops.table_batched_update(group, *bags, FLOATS[:2], optimizer)
    with pytest.raises((IndexError, ValueError), match="call of table_batched_update, .* has 4"):
        dispatch.synchronize()
    assert (everything(), optimizer.step) == (before, 2)
    ops.table_batched_update(group, [0, 1, 2], [0, 2, 3], FLOATS[:2], optimizer)
    assert everything()[0] != before[0]


def test_calls_that_cannot_defer_raise_at_once(cuda):
    with pytest.raises(IndexError, match=r"^indices has 4"):
        ops.embedding_bag(W, [[4]])
    with pytest.warns(RuntimeWarning, match="skipped 1"):
        ops.embedding_bag(to_device(W, cuda), [[4]], bounds="warn")
    with pytest.raises(ValueError, match=r"^offsets must not decrease"):
        ops.dense_to_jagged(to_device(FLOATS, cuda), to_device(np.array([0, 2, 1, 3]), cuda))
    with pytest.raises(ValueError, match=r"^row 1"):
        dispatch.Table.from_array(to_device(NOT_FINITE, cuda), "int8")
    dispatch.synchronize()


def test_warm_calls_read_new_lengths_and_matrices(cuda, warm, is_short):
    table, ids, lengths, other = to_device((W, *map(np.array, ([1, 3, 2], [2, 1], [0, 3]))), cuda)
    ones, twos = to_device(tuple(np.full((2, 2), x, np.float32) for x in (1, 2)), cuda)
    results = []

    def layer(lengths, matrix):
        results.append(ops.gemm(ops.embedding_bag(table, ids, lengths=lengths), matrix))

    warm(lambda: layer(lengths, ones))
    assert is_short(lambda: layer(other, twos))
    assert to_host(results[-1]).tolist() == [[0, 0], [308, 308]]
