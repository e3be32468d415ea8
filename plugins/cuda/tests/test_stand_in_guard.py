"""Warm calls skip `prepare`, and give what the long path gives whatever then changes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dispatch
from dispatch import ops, to_device, to_host
from dispatch.runtime import routes
from dispatch.runtime.calls import call_beside
from support import W
from support.pretend_pytorch import Counts

BAG, GROUP = "embedding_bag", "table_batched_embedding_bag"
IDS, OFFSETS, POOLED = [1, 3, 2, 0], [0, 2], [[10, 100], [5, 50]]


@pytest.fixture
def torch(pretend_torch):
    return pretend_torch


def values(result):
    return (result if hasattr(result, "tolist") else to_host(result)).tolist()


TABLES = {
    "matrix": lambda w: w,
    "halves": lambda w: w.astype(np.float16),
    "fused": lambda w: dispatch.Table.from_array(w, "int4"),
    "split": lambda w: dispatch.Table.from_array(w, "int8", layout="split"),
    "group": lambda w: dispatch.TableGroup([w, dispatch.Table.from_array(-w, "int8")]),
}


@pytest.mark.parametrize("checks", ["immediate", "deferred"])
@pytest.mark.parametrize("library_of_arrays", ["ours", "tensors"])
@pytest.mark.parametrize("kind", TABLES)
def test_other_data_of_the_same_form_is_short_and_right(
    cuda, torch, rng, warm, is_short, kind, library_of_arrays, checks
):
    op, last = (GROUP, 1) if kind == "group" else (BAG, 0)

    def moved(value):
        is_tensor = library_of_arrays == "tensors" and isinstance(value, np.ndarray)
        return torch.tensor(value) if is_tensor else to_device(value, cuda)

    def random_call(count):
        table = TABLES[kind](rng.standard_normal((9, 8), np.float32))
        args = (table, rng.integers(0, 9, count), np.array([0, 3, count][: 2 + last]))
        weights = rng.random(count, np.float32)
        expected = dispatch.call(op, *args, per_sample_weights=weights, backend="numpy")
        args, options = tuple(map(moved, args)), {"per_sample_weights": moved(weights)}

        def run():
            if library_of_arrays == "ours":
                result = dispatch.call(op, *args, **options)
            else:
                result = call_beside(args[1], op, args, options)
                assert type(result) is torch.Tensor
            assert_allclose(values(result), expected, atol=1e-5)

        return run

    with dispatch.using(checks=checks):
        warm(random_call(8))
        assert all(is_short(random_call(count)) for count in (8, 9, 15))
        assert not is_short(random_call(16))


def test_square_ids_and_unpooled_rows(cuda, torch, warm):
    weight, square = map(torch.tensor, (W, [[1, 3], [2, 0]]))
    warm(lambda: ops.embedding_bag(weight, square))
    assert values(ops.embedding_bag(weight, torch.tensor([[0, 0], [3, 3]]))) == [[2, 20], [16, 160]]
    group = dispatch.TableGroup([weight])

    def rows(ids):
        bags = torch.tensor(ids), torch.tensor([0, len(ids)])
        return values(dispatch.call(GROUP, group, *bags, mode="none"))

    warm(lambda: rows([0, 1, 2, 3]))
    assert rows([3] * 5) == [[8, 80]] * 5


@pytest.mark.parametrize("checks", ["immediate", "deferred"])
@pytest.mark.parametrize(
    ("op", "shape", "dtype"),
    [
        (BAG, (3,), "int64"),
        (BAG, (1100,), "int32"),
        (GROUP, (6,), "int64"),
        (GROUP, (2, 3), "int32"),
    ],
)
def test_lengths_are_summed_anew(cuda, torch, rng, warm, is_short, op, shape, dtype, checks):
    table = W if op == BAG else dispatch.TableGroup([W, -W])
    resident = to_device(table, cuda)

    def random_call(move, count):
        ids, size = rng.integers(0, 4, count), np.prod(shape)
        lengths = np.bincount(rng.integers(0, size, count), minlength=size).astype(dtype)
        lengths = lengths.reshape(shape)
        expected = dispatch.call(op, table, ids, lengths=lengths, backend="numpy").tolist()
        ids, lengths = move(ids), move(lengths)

        def run():
            assert values(dispatch.call(op, resident, ids, lengths=lengths)) == expected

        return run

    with dispatch.using(checks=checks):
        for move in (torch.tensor, lambda array: to_device(array, cuda)):
            routes.forget_choices()
            warm(random_call(move, 8))
            assert all(is_short(random_call(move, count)) for count in (8, 15))


@pytest.mark.parametrize("checks", ["immediate", "deferred"])
@pytest.mark.parametrize("bad", [[5, -1, 0], [-1, 5, 0], [1, 1, 1], [2**63 - 1, 2**63 - 1, 6]])
def test_bad_lengths_give_the_long_paths_error(torch, warm, checks, bad):
    weight, ids, lengths = map(torch.tensor, (W, IDS, [2, 0, 2]))

    def message():
        with pytest.raises(ValueError) as caught:
            ops.embedding_bag(weight, ids, lengths=torch.tensor(bad))
            dispatch.synchronize()
        return str(caught.value)

    with dispatch.using(checks=checks):
        cold = message()
        warm(lambda: ops.embedding_bag(weight, ids, lengths=lengths))
        assert message() == cold


def test_a_call_with_lengths_waits_at_most_once_and_can_be_captured(torch, warm, is_short):
    weight, ids, lengths, out = map(torch.tensor, (W, IDS, [2, 2], 0 * W[:2]))

    def call():
        ops.embedding_bag(weight, ids, lengths=lengths, out=out)

    warm(call)
    assert torch.counted(call) == Counts(waits=1)
    with torch.capture() as graph, pytest.raises(dispatch.BackendError, match="cannot be captured"):
        call()
    assert graph.handle
    with dispatch.using(checks="deferred"):
        warm(call)
        torch.finish()
        assert torch.counted(call) == Counts()
        with torch.capture() as graph:
            assert is_short(call)
    lengths.write([1, 3])
    torch.replay(graph)
    assert values(out) == [[2, 20], [13, 130]]


def test_a_tensor_as_out_is_filled_and_autograd_hears_of_it(torch, warm, is_short):
    weight, ids, offsets, first, second = map(torch.tensor, (W, IDS, OFFSETS, 0 * W[:2], 0 * W[:2]))
    results = [ops.embedding_bag(weight, ids, offsets, out=first)]
    warm(lambda: ops.embedding_bag(weight, ids, offsets, out=first))
    assert is_short(lambda: results.append(ops.embedding_bag(weight, ids, offsets, out=second)))
    assert (values(second), second.version) == (POOLED, 1)
    assert type(results[1]) is type(results[0]) and results[1].address == second.address
    with pytest.raises(TypeError, match="out has dtype int32"):
        ops.embedding_bag(weight, ids, offsets, out=torch.tensor(POOLED, np.int32))
    with pytest.raises(ValueError, match="out has shape"):
        ops.embedding_bag(weight, ids, offsets, out=torch.tensor(W))
    second.negated = True
    with pytest.raises(ValueError, match="lazily negated"):
        ops.embedding_bag(weight, ids, offsets, out=second)


@pytest.mark.parametrize("op", [BAG, GROUP])
def test_a_tensor_as_out_may_touch_an_input_but_not_overlap_it(torch, warm, is_short, op):
    weight, ids, lengths, out = map(torch.tensor, (np.vstack([W, W, W]), IDS, [4], 0 * W[:1]))
    weight.shape, weight.address = W.shape, weight.address + W.nbytes
    held = weight if op == BAG else dispatch.TableGroup([weight])

    def call():
        dispatch.call(op, held, ids, lengths=lengths, out=out)

    warm(call)
    for distance in (-8, W.nbytes):
        out.address = weight.address + distance
        assert is_short(call) and values(out) == [[15, 150]]
    for distance in (-4, W.nbytes - 4):
        out.address = weight.address + distance
        with pytest.raises(ValueError, match="shares memory"):
            call()


def test_what_a_view_does_not_show_takes_the_long_path(torch, warm):
    weight, ids, offsets = map(torch.tensor, (W, IDS, OFFSETS))
    warm(lambda: ops.embedding_bag(weight, ids, offsets))
    assert values(ops.embedding_bag(weight, ids, offsets, mode="mean")) == [[5, 50], [2.5, 25]]
    assert values(ops.embedding_bag(weight, torch.tensor(IDS, np.int32), offsets)) == POOLED
    weight.negated = True
    assert values(ops.embedding_bag(weight, ids, offsets)) == [[-10, -100], [-5, -50]]
    weight.negated, ids.gpu = False, 1
    with pytest.raises(ValueError, match="indices .* on GPU 1"):
        ops.embedding_bag(weight, ids, offsets)
    ids.gpu, ids.strides = 0, [0]
    with pytest.raises(ValueError, match="indices .*contiguous"):
        ops.embedding_bag(weight, ids, offsets)
    weight.__class__ = type("Wrapper", (torch.Tensor,), {"__torch_dispatch__": print})
    with pytest.raises(TypeError, match="subclass Wrapper"):
        ops.embedding_bag(weight, torch.tensor(IDS), offsets)


@pytest.mark.parametrize("hold", [lambda group: group.tables[0], lambda group: group])
def test_a_table_whose_tensor_has_moved_is_refused(torch, warm, hold):
    weight, ids, offsets = map(torch.tensor, (W, IDS, [0, 4]))
    held = hold(dispatch.TableGroup([weight]))
    op = BAG if isinstance(held, dispatch.Table) else GROUP
    warm(lambda: dispatch.call(op, held, ids, offsets))
    weight.address = torch.tensor(W).address
    with pytest.raises(ValueError, match="has moved"):
        dispatch.call(op, held, ids, offsets)


@pytest.mark.parametrize("checks", ["immediate", "deferred"])
def test_a_bad_index_is_still_raised(torch, warm, checks):
    weight, ids, offsets = map(torch.tensor, (W, IDS, OFFSETS))
    with dispatch.using(checks=checks):
        warm(lambda: ops.embedding_bag(weight, ids, offsets))
        with pytest.raises(IndexError, match="indices has 4 at position 2"):
            for bags in (torch.tensor([0, 0, 4, 0]), ids):
                ops.embedding_bag(weight, bags, offsets)
                torch.finish()
        assert values(ops.embedding_bag(weight, ids, offsets)) == POOLED


def test_out_is_filled_unless_it_is_an_input(cuda, warm):
    table, ids, offsets = to_device((W[:2], np.array([0, 1, 1]), np.array(OFFSETS)), cuda)
    first, second = to_device((0 * W[:2], 0 * W[:2]), cuda)
    warm(lambda: ops.embedding_bag(table, ids, offsets, out=first))
    assert ops.embedding_bag(table, ids, offsets, out=second) is second
    assert values(second) == [[3, 30], [2, 20]]
    with pytest.raises(ValueError, match="shares memory"):
        ops.embedding_bag(table, ids, offsets, out=table.reshape((2, 2)))


def test_a_short_call_is_ordered_and_can_be_captured(cuda, torch, warm, is_short, deferred):
    table, ids, offsets = to_device((W, np.array(IDS), np.array(OFFSETS)), cuda)
    warm(lambda: ops.embedding_bag(table, ids, offsets))
    with torch.on(torch.new_stream()):
        doubled = to_device(2 * W, cuda)
    assert values(ops.embedding_bag(doubled, ids, offsets)) == [[20, 200], [10, 100]]
    results = []
    with torch.capture() as graph:
        assert is_short(lambda: results.append(ops.embedding_bag(table, ids, offsets)))
    torch.replay(graph)
    assert values(results[0]) == POOLED
    table.__dlpack__()
    assert torch.counted(lambda: ops.embedding_bag(table, ids, offsets)).waits == 1


def test_the_guard_keeps_no_array(cuda, plugin, warm):
    plugin("memory").release_cached()
    before = plugin("memory").usage().in_use
    args = to_device((dispatch.TableGroup([W]), np.array(IDS), np.array([0, 4])), cuda)
    warm(lambda: dispatch.call(GROUP, *args))
    args = None
    assert plugin("memory").usage().in_use == before


def test_the_profiler_times_a_warm_call_on_the_device(cuda, warm, is_short):
    args = to_device((W, np.array(IDS), np.array(OFFSETS)), cuda)
    warm(lambda: ops.embedding_bag(*args))
    with dispatch.profile():
        assert not is_short(lambda: ops.embedding_bag(*args))
    assert is_short(lambda: ops.embedding_bag(*args))


CODES = W.astype(np.uint8)


@pytest.mark.parametrize(
    ("op", "first", "options", "other_options"),
    [
        ("lengths_to_offsets", np.array(IDS), (), ()),
        ("quantize_per_tensor", W, (0.5, 1), (0.25, 1)),
        ("dequantize_per_tensor", CODES, (0.5, 1), (0.5, 2)),
        ("dequantize_rowwise", ops.quantize_rowwise(W), (8,), (4,)),
    ],
)
def test_other_ops_are_short_too(torch, warm, is_short, op, first, options, other_options):
    def check(array, options):
        expected = dispatch.call(op, array, *options, backend="numpy")
        tensor = torch.tensor(array)
        return lambda: assert_allclose(values(dispatch.call(op, tensor, *options)), expected, 1e-6)

    warm(check(first, options))
    assert is_short(check(first[::-1].copy(), options))
    check(first, other_options)()


def test_a_column_slice_is_short_as_a_table_and_copied_as_anything_else(torch, warm):
    sliced, ids, offsets = map(torch.tensor, (np.hstack([W, -W]), IDS, OFFSETS))
    sliced.shape = W.shape
    warm(lambda: ops.embedding_bag(sliced, ids, offsets))
    for table in (sliced, torch.tensor(W)):
        assert values(ops.embedding_bag(table, ids, offsets)) == POOLED
    for _ in range(2):
        assert values(ops.quantize_per_tensor(sliced, 1, 0)) == W.tolist()
