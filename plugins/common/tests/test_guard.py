"""A call that the guard runs must do exactly what the long path would."""

import gc
import types
import warnings
import weakref

import numpy as np
import pytest

import dispatch
from dispatch.runtime import guards, policy, registry
from dispatch.testing import arrangements
from support import W

SPECS = [spec for spec in registry.core_ops.values() if spec.guard and not spec.writes]
IDS, STARTS = np.array([0, 1, 2, 3]), np.array([0, 1])


def outcome(run, *args, **kwargs):
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            result = run(*args, **kwargs)
        except (TypeError, ValueError, IndexError, dispatch.BackendError) as error:
            return repr(error)
    parts = [
        np.asarray(x) for x in (result if type(result) is tuple else [result]) if x is not None
    ]
    return [(x.dtype, x.shape, x.tobytes()) for x in parts], [str(w.message) for w in warned]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_each_conformance_case_among_the_recipes_of_the_others(long_calls, rng, spec):
    route, taken = policy.current_policy().route(spec.name), 0
    for case in spec.cases(rng, False):
        if case.as_is or "out" in case.arguments.kwargs:
            continue
        for arguments in (
            case.arguments,
            arrangements.arranged(case.arguments, arrangements.misaligned),
        ):
            args, kwargs = arguments.args, arguments.kwargs
            first = outcome(dispatch.call, spec.name, *args, **kwargs)
            assert outcome(route.run, args, kwargs, None) == first, case.name
            long_calls.clear()
            assert outcome(dispatch.call, spec.name, *args, **kwargs) == first, case.name
            taken += not long_calls
    assert taken


def test_indices_may_vary_within_their_size_class_and_weights_must_follow(long_calls):
    table, ones = dispatch.Table.from_array(W), np.ones(9, np.float32)

    def total(lookups, weights):
        ids = np.arange(lookups) % 4
        sums = dispatch.call("embedding_bag", table, ids, STARTS, per_sample_weights=ones[:weights])
        return sums[:, 0].sum()

    assert [total(count, count) for count in (5, 4, 7, 8, 3)] == [16, 15, 22, 30, 7]
    assert len(long_calls) == 3
    with pytest.raises(ValueError, match="per_sample_weights has shape"):
        total(5, 6)


def test_plain_arrays_as_tables_and_2d_indices(long_calls):
    square = np.array([[0, 1], [2, 3]])
    calls = [
        (W, square, [3, 12]),
        (W, square.reshape(1, 4), [15]),
        (W[::-1], square, [12, 3]),
        (W.astype(np.float16), square.astype(np.int32), [3, 12]),
    ]
    for sign in (1, -1):
        for table, indices, wanted in calls:
            table = table.copy()
            table *= sign
            assert (sign * dispatch.call("embedding_bag", table, indices)[:, 0]).tolist() == wanted
    assert len(long_calls) == 3
    for _ in range(2):
        assert dispatch.call("embedding_bag", W, square.T)[:, 0].tolist() == [5, 10]
        assert dispatch.call("embedding_bag", W, square.astype(">i8"))[:, 0].tolist() == [3, 12]
    with pytest.raises(IndexError, match="4 at position 3"):
        dispatch.call("embedding_bag", W, square + 1)


def test_options_and_their_names_are_compared(long_calls):
    table = dispatch.Table.from_array(W)
    calls = [
        ({"mode": "mean"}, 14 / 3),
        ({"mode": "max"}, 8),
        ({"padding_idx": 1}, 12),
        ({"padding_idx": -1}, 6),
        ({"l2_normalize": 1}, 101**-0.5),
    ]
    for options, wanted in calls * 2:
        sums = dispatch.call("embedding_bag", table, IDS, STARTS, **options)
        assert sums[1, 0] == pytest.approx(wanted)
    assert len(long_calls) == len(calls)
    with pytest.raises(TypeError, match="padding_idx must be an integer"):
        dispatch.call("embedding_bag", table, IDS, STARTS, padding_idx=True)
    # The last row is another one in a taller table of the same format.
    taller = dispatch.Table.from_array(np.r_[W, W[:1]])
    assert dispatch.call("embedding_bag", taller, IDS, STARTS, padding_idx=-1)[1, 0] == 14


def test_a_long_option_of_words_made_at_run_time_is_compared_to_its_end(long_calls):
    group = dispatch.TableGroup([W], feature_table_map=[0] * 300)
    bags = np.tile([1, 3], 300), np.arange(0, 601, 2)
    for last, wanted in (("mean", 5), ("max", 8)) * 2:
        mode = ("sum " * 299 + last).split()
        pooled = dispatch.call("table_batched_embedding_bag", group, *bags, mode=mode)
        assert pooled[0, ::2].tolist() == [10] * 299 + [wanted]
    assert len(long_calls) == 2


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_lengths_are_summed_and_checked_on_each_call(long_calls, dtype):
    table = dispatch.Table.from_array(W)
    group = dispatch.TableGroup([table], [0, 0])
    for op, weight, shape in (
        ("embedding_bag", table, (2,)),
        ("table_batched_embedding_bag", group, (2, 1)),
    ):

        def first_column(*lengths, op=op, weight=weight, shape=shape):
            sums = dispatch.call(op, weight, IDS, lengths=np.array(lengths, dtype).reshape(shape))
            return sums.reshape(2, 2)[:, 0].tolist()

        long_calls.clear()
        assert [first_column(n, 4 - n) for n in (1, 3, 0)] == [[1, 14], [7, 8], [0, 15]]
        assert long_calls.count(op) == 1
        with pytest.raises(ValueError, match="lengths sum to 3, but indices has 4"):
            first_column(1, 2)
        with pytest.raises(ValueError, match="-1 at position 1, which is negative"):
            first_column(5, -1)


def test_numpy_scalars_are_options_too(long_calls):
    x = np.full(3, 8, np.float32)
    for _ in range(3):
        for padding, wanted in ((1, 12), (2, 10)):
            sums = dispatch.call("embedding_bag", W, IDS, STARTS, padding_idx=np.int64(padding))
            assert sums[1, 0] == wanted
        for scale, wanted in ((1, 9), (4, 3)):
            assert (
                dispatch.call("quantize_per_tensor", x, np.float32(scale), np.int8(1))[0] == wanted
            )
    assert len(long_calls) == 5  # A later float is learned when it comes again.


def test_a_scale_that_is_new_in_every_call_is_not_learned(long_calls, monkeypatch):
    learned, learn = [], guards.Guard.learn
    monkeypatch.setattr(guards.Guard, "learn", lambda *call: learned.append(1) or learn(*call))
    for scale in range(1, 9):
        assert dispatch.call("quantize_per_tensor", W[0, :1] * scale, float(scale), 0) == 1
    assert len(learned) == 1


def test_ctrl_c_while_the_guard_reads_an_argument_is_raised(long_calls):
    class Interrupted(dispatch.optim.SGD):
        @property
        def facts(self):
            if signals and signals.pop():
                raise KeyboardInterrupt
            return super().facts

    signals, rule = [], Interrupted(1)
    call = (dispatch.TableGroup([W.copy()]), IDS, np.array([0, 4]), W[:1], rule)
    dispatch.call("table_batched_update", *call)
    signals.append(True)
    with pytest.raises(KeyboardInterrupt):
        dispatch.call("table_batched_update", *call)
    assert rule.step == 1


def test_out_is_still_checked(long_calls):
    storage = np.r_[W, W]
    group = dispatch.TableGroup([storage[:4]])

    def look_up(ids, out, mode="sum"):
        offsets = np.array([0, 1, len(ids)])
        return dispatch.call("table_batched_embedding_bag", group, ids, offsets, mode=mode, out=out)

    for out in np.zeros((2, 2, 2), np.float32):
        assert look_up(IDS, out) is out and out.tolist() == [[1, 10], [14, 140]]
    assert len(long_calls) == 1
    with pytest.raises(ValueError, match="shares memory"):
        look_up(IDS, storage[3:5])
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        look_up(IDS, out)
    np.testing.assert_array_equal(look_up(IDS, storage[4:], "none"), W)
    with pytest.raises(ValueError, match="out has shape"):
        look_up(np.r_[IDS, 0], storage[4:], "none")
    np.testing.assert_array_equal(storage, np.r_[W, W])


def test_an_update_is_guarded_and_still_checks_where_its_arrays_lie(long_calls):
    table, rule = W.copy(), dispatch.optim.Adagrad(1, eps=0)
    group, ids, offsets = dispatch.TableGroup([table]), np.array([1]), np.array([0, 1])

    def step(grad, group=group):
        dispatch.call("table_batched_update", group, ids, offsets, grad, rule)

    step(np.full((1, 2), 3, np.float32))
    step(np.full((1, 2), 4, np.float32))
    assert len(long_calls) == 1 and rule.step == 2
    np.testing.assert_allclose(table[1], [0.2, 18.2], 1e-5)
    with pytest.raises(ValueError, match="grad shares memory with table 0"):
        step(table[:1])
    table.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        step(np.ones((1, 2), np.float32), dispatch.TableGroup([table]))
    assert rule.step == 2


def test_the_blas_borrows_the_guard_unless_it_is_named(long_calls):
    a = np.ones((2, 2))
    for backend, long_count in (("auto", 1), ("numpy", 3)):
        long_calls.clear()
        for factor in (1, 2, 3):
            assert dispatch.call("gemm", a, factor * a.T, backend=backend)[0, 0] == 2 * factor
        assert len(long_calls) == long_count


def test_an_array_given_twice_does_not_stand_for_both_later(long_calls):
    square, other = W[:2].copy(), W[2:].copy()
    dispatch.call("gemm", square, square)
    np.testing.assert_array_equal(dispatch.call("gemm", square, other), square @ other)


def test_an_option_given_as_an_array_is_read_each_time(long_calls):
    x = np.full(3, 8, np.float32)
    codes = [dispatch.call("quantize_per_tensor", x, np.array(step), 0)[0] for step in (1.0, 4.0)]
    assert codes == [8, 2]


def test_the_guard_keeps_no_array_alive(long_calls):
    table, out = dispatch.Table.from_array(W), np.empty((2, 2), np.float32)
    for _ in range(2):
        dispatch.call("embedding_bag", table, IDS, STARTS, out=out)
    watched = [weakref.ref(table.data), weakref.ref(out)]
    del table, out
    gc.collect()
    assert len(long_calls) == 1 and [ref() for ref in watched] == [None, None]


def test_a_profile_tells_apart_groups_that_map_the_same_tables_differently(long_calls):
    tables = [np.ones((4, 8), np.float32), np.ones((4, 256), np.float32)]
    groups = [dispatch.TableGroup(tables, [table]) for table in (0, 1)]
    for _ in range(2):
        with dispatch.profile() as report:
            for group in groups:
                dispatch.call("table_batched_embedding_bag", group, IDS, np.array([0, 4]))
        assert sum(row.flops for row in report.rows) == 4 * (8 + 256)


def test_a_plan_keeps_a_bias_that_it_bound(long_calls):
    square, bias = W[:2].copy(), W[3].copy()
    # Having no length, it passes for an option.
    boxed = types.SimpleNamespace(__array_interface__=bias.__array_interface__)
    planned = dispatch.plan("gemm", square, square, bias=boxed)
    for _ in range(3):
        assert planned(square, square).tolist() == [[29, 290], [50, 500]]
