"""What every op takes as input and as `out`."""

import tracemalloc
import warnings

import ml_dtypes
import numpy as np
import pytest

import dispatch
import support
from dispatch.ops import embedding_bag
from support import W


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("wrap", [OnlyDLPack, OnlyArray, memoryview])
def test_other_libraries_arrays(backend, wrap):
    assert embedding_bag(wrap(W), wrap(np.array([1, 3])), wrap(np.array([0]))).tolist() == [
        [10, 100]
    ]


def test_pytorch_parameters_and_bfloat16(backend):
    torch = support.optional_module("torch")
    ids, out = torch.tensor([[1, 3]]), torch.zeros(1, 2)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        weight = torch.nn.Parameter(torch.tensor(W).to(dtype))
        embedding_bag(
            weight, ids, per_sample_weights=torch.ones(1, 2, dtype=dtype), out=out.zero_()
        )
        assert out.tolist() == [[10, 100]]
    assert embedding_bag(W, [torch.tensor([0]), torch.tensor([1, 2])])[:, 0].tolist() == [1, 6]


def test_bags_as_arrays_tuples_and_ranges(backend):
    bags = [np.array([0, 1], np.uint8), (), range(2, 4)]
    assert embedding_bag(W.astype(ml_dtypes.bfloat16), bags)[:, 0].tolist() == [3, 0, 12]
    assert embedding_bag(W, np.array(bags, object))[:, 0].tolist() == [3, 0, 12]


@pytest.mark.parametrize(
    ("indices", "options", "error", "match"),
    [
        ([[0], 1], {}, TypeError, "position 1 it has 1"),
        (
            [[0], [1, 2]],
            {"per_sample_weights": [[1], [1]]},
            ValueError,
            "1 entries for bag 1, not 2",
        ),
        ([["a"]], {}, TypeError, "indices must hold integers"),
        ([[True]], {}, TypeError, "not bool"),
        ([[2**70]], {}, TypeError, "64 bits"),
        (np.ma.array([[0, 1]], mask=[[0, 1]]), {}, TypeError, "masked"),
        ([[0]], {"per_sample_weights": [[1j]]}, TypeError, "real numbers"),
        ([[0]], {"padding_idx": 1.0}, TypeError, "padding_idx must be an integer"),
        ([[0]], {"l2_normalize": "yes"}, TypeError, "l2_normalize must be True or False"),
        ([[0]], {"mode": 1}, TypeError, "mode must be one of"),
    ],
)
def test_wrong_kinds_of_argument(backend, indices, options, error, match):
    with pytest.raises(error, match=match):
        embedding_bag(W, indices, **options)


def test_the_warning_points_at_the_caller(backend):
    with warnings.catch_warnings(record=True, action="always") as caught:
        embedding_bag(W, [[7, 8, 1]], bounds="warn")
    assert [warning.filename for warning in caught] == [__file__]


def test_out_may_have_any_strides_and_sit_beside_an_input(backend):
    buffer = np.zeros((4, 6), np.float32)
    buffer[:, :2] = W
    for out in (buffer[:2, 2:4], buffer[2:, 2::2], buffer[:2, 4:].T):
        assert embedding_bag(buffer[:, :2], [[0], [3]], out=out) is out
        assert out.tolist() == [[1, 10], [8, 80]]
    assert (buffer[:, :2] == W).all()


def test_a_bad_out_is_refused_before_anything_is_written(backend, tmp_path):
    np.save(tmp_path / "out.npy", np.zeros((1, 2), np.float32))
    table, weights = W.copy(), np.ones((1, 2))
    overlapping = np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (1, 2), (0, 0))
    for out, error, match in (
        (np.load(tmp_path / "out.npy", "r"), ValueError, "read-only"),
        (np.zeros((2, 2), np.float32), ValueError, r"\(2, 2\).*\(1, 2\)"),
        (np.zeros((1, 2)), TypeError, "float64.*float32"),
        ([[0, 0]], TypeError, "must be an array"),
        (table[3:], ValueError, "shares memory"),
        (weights.view(np.float32)[:, :2], ValueError, "shares memory"),
        (overlapping, ValueError, "overlaps itself"),
    ):
        with pytest.raises(error, match=match):
            embedding_bag(table, [[0, 1]], per_sample_weights=weights, out=out)
    assert (table == W).all()
    assert (weights == 1).all()


def test_out_may_sit_beside_a_groups_table_but_not_in_it(backend):
    buffer = np.zeros((4, 6), np.float32)
    buffer[:, :2] = W
    arguments = (dispatch.TableGroup([W, buffer[::-1, :2]]), [0, 0], [0, 1, 2])
    for out in (buffer[:1, :4], buffer[3:, 1:5]):
        with pytest.raises(ValueError, match="shares memory"):
            dispatch.ops.table_batched_embedding_bag(*arguments, out=out)
    dispatch.ops.table_batched_embedding_bag(*arguments, out=buffer[1:2, 2:])
    assert buffer[1].tolist() == [2, 20, 1, 10, 8, 80]


@pytest.mark.parametrize("view", [np.s_[::2], np.s_[:, :256], np.s_[:, ::2], np.s_[::-1, ::-1]])
def test_a_table_is_never_copied_whole(view):
    table = np.ones((20_000, 512), np.float32)[view]
    tracemalloc.start()
    try:
        assert (embedding_bag(table, [[5, 9000]]) == 2).all()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes / 4


def test_sliced_tables_run_natively_and_others_on_the_reference(cpu_backend):
    table = np.ones((8, 8), np.float32)
    assert dispatch.explain("embedding_bag", table[::2, :4], [[0]]).backend == cpu_backend
    assert dispatch.explain("embedding_bag", table[:, ::2], [[0]]).backend == "numpy"


def test_the_reference_is_bounded_in_memory(rng):
    table = dispatch.Table.from_array(rng.random((1000, 256)), "int4")
    indices = rng.integers(0, 1000, 200_000)  # 205 MB if gathered at once.
    tracemalloc.start()
    try:
        embedding_bag(table, indices, np.arange(0, 100_000, 50), backend="numpy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16e6


def test_a_table_past_two_billion_elements(backend):
    tall = np.zeros((2**24 + 2, 128), np.float16)  # Untouched pages take no memory.
    tall[-1] = 3
    ids = np.array([2**24 + 1], np.int32)
    assert (embedding_bag(tall, ids, [0]) == 3).all()
    dispatch.ops.table_batched_update(tall, ids, [0, 1], np.ones((1, 128)), dispatch.optim.SGD(1))
    assert (dispatch.ops.table_batched_embedding_bag(tall, ids, [0, 1]) == 2).all()


def test_python_integers_beside_unsigned_ones_stay_exact(backend):
    huge = 2**63 + 9
    assert dispatch.call("embedding_bag", W, [[0, np.uint64(1)]]).tolist() == [[3, 30]]
    assert dispatch.call("embedding_bag", W, [[2, huge]], bounds="skip").tolist() == [[4, 40]]
    with pytest.raises(IndexError, match=f"{huge} at position 1"):
        dispatch.call("embedding_bag", W, [2, huge], [np.uint64(0), 1])
    assert dispatch.call("jagged_to_padded_dense", [2, huge], [0, 2]).tolist() == [[2, huge]]
    with pytest.raises(ValueError, match=f"indices has both -1 and {huge}"):
        dispatch.call("embedding_bag", W, [[-1, huge]], bounds="skip")
    with pytest.raises(ValueError, match=f"values has both -1 and {huge}"):
        dispatch.call("jagged_to_padded_dense", [-1, huge], [0, 2])


@pytest.mark.parametrize("name", ["indices", "mode", "padding_idx", "l2_normalize", "backend"])
def test_a_message_quotes_little_of_a_large_value(name):
    large = dict.fromkeys(range(100_000), 1.0)
    given = {"indices": [[0]], name: [large] if name == "indices" else large}
    with pytest.raises(TypeError, match=name) as caught:
        dispatch.call("embedding_bag", W, **given)
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    "use",
    [
        lambda huge: dispatch.optim.SGD(huge),
        lambda huge: dispatch.optim.Adam(1, betas=huge),
        lambda huge: dispatch.tune("embedding_bag", W, [[0]], budget=huge),
        lambda huge: dispatch.call(str(huge)),
        lambda huge: dispatch.call("embedding_bag", W, [[0]], backend=str(huge)),
        lambda huge: dispatch.Table.load(support.ROOT / "tests/stored/table-v2.safetensors", huge),
    ],
)
def test_a_huge_value_gives_a_short_message_everywhere(use):
    with pytest.raises((TypeError, ValueError, LookupError, dispatch.BackendError)) as caught:
        use(dict.fromkeys(range(10_000)))
    assert len(str(caught.value)) < 600
