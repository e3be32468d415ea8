"""Groups whose features are found by name."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import dispatch
import support
from dispatch import TableGroup, ops, optim
from dispatch.ops.bags.table_batched_embedding_bag import SPEC
from dispatch.plugin import Arguments
from dispatch.workloads.synthesize import synthesize
from support import W, optional_module
from support.bag_forms import COLUMNS, FRAMES, OnlyCapsule, column, frame, keyed_jagged

NAMES = ("user", "item", "déjà vu")
# Out of order, and with a feature that no group has.
FEATURES = {
    "item": (np.int32([1, 2, 3]), [0, 2, 3]),
    "other": (np.int64([77]), [0, 1, 1]),
    "déjà vu": (np.uint8([3]), [0, 0, 1]),
    "user": (np.int64([0, 1]), [0, 1, 2]),
}
WEIGHTS = {name: (np.arange(2.0, 2 + len(v)), offsets) for name, (v, offsets) in FEATURES.items()}
SUMS = [[-1, 6, 60, 0, 0], [-2, 8, 80, 8, 80]]
WEIGHTED_SUMS = [[-2, 16, 160, 0, 0], [-6, 32, 320, 16, 160]]
look_up = ops.table_batched_embedding_bag


@pytest.fixture
def group():
    return TableGroup([-W[:2, :1], W.copy()], [0, 1, 1], feature_names=NAMES)


def ids(**columns):
    return {"user": [0, 1], "item": [0, 0], "déjà vu": [0, 0], **columns}


@pytest.mark.parametrize("form", FRAMES)
def test_frames(backend, group, form):
    batch, weights, out = frame(form, FEATURES), frame(form, WEIGHTS), np.full((2, 5), np.nan, "f")
    assert look_up(group, batch, out=out).tolist() == SUMS
    run = dispatch.plan("table_batched_embedding_bag", group, batch, per_sample_weights=weights)
    assert run(group, batch, per_sample_weights=weights).tolist() == WEIGHTED_SUMS
    ops.table_batched_update(group, batch, None, np.ones((2, 5)), optim.SGD(1))
    assert (W - group.tables[1].data)[:, 0].tolist() == [0, 1, 1, 2]
    assert look_up(group, frame(form, dict.fromkeys(NAMES, (np.int64([]), [0])))).shape == (0, 5)
    with pytest.raises(ValueError, match="indices lacks the feature 'user', 'item'; it has.*vu"):
        look_up(group, frame(form, {"déjà vu": FEATURES["user"]}))


@pytest.mark.parametrize("form", COLUMNS)
def test_a_mapping_holds_columns_of_any_form(backend, group, form):
    batch = {name: column(form, *bags) for name, bags in FEATURES.items()}
    assert look_up(group, batch).tolist() == SUMS


def test_keyed_jagged_tensors(backend, group):
    in_order = {name: FEATURES[name] for name in NAMES}
    for features in (FEATURES, in_order):
        plain, weighted = keyed_jagged(features), keyed_jagged(features, WEIGHTS)
        assert look_up(group, plain).tolist() == look_up(group, plain.to_dict()).tolist() == SUMS
        assert look_up(group, weighted).tolist() == WEIGHTED_SUMS
        weights = keyed_jagged(WEIGHTS)
        run = dispatch.plan("table_batched_embedding_bag", group, plain, per_sample_weights=weights)
        assert run(group, plain, per_sample_weights=weights).tolist() == WEIGHTED_SUMS
        with pytest.raises(ValueError, match="brings its own weights"):
            look_up(group, weighted, per_sample_weights=weights)
    weights = weakref.ref(weights)
    gc.collect()
    assert weights() is None, "the plan took the weights for an option"
    assert np.shares_memory(SPEC.examine(Arguments(group, plain))[1][1], plain.values().numpy())
    assert ops.embedding_bag(W, weighted["item"])[:, 0].tolist() == [16, 32]
    with pytest.raises(ValueError, match="lacks the feature 'user'"):
        look_up(group, keyed_jagged({"item": FEATURES["item"], "déjà vu": FEATURES["item"]}))


def test_keyed_jagged_tensors_that_do_not_fit(group):
    torch, keyed = optional_module("torch"), optional_module("torchrec").KeyedJaggedTensor
    zeros, ones = torch.zeros(4, dtype=torch.int64), torch.ones(4, dtype=torch.int64)
    uneven = keyed(list(NAMES), zeros, lengths=ones, stride_per_key_per_rank=[[1], [2], [1]])
    with pytest.raises(ValueError, match="a batch size for each key"):
        look_up(group, uneven)
    for keys in (NAMES, NAMES[::-1]):
        with pytest.raises(ValueError, match="do not span its 4|must equal the number of"):
            look_up(group, keyed(list(keys), zeros, lengths=ones[:3]))


def test_a_plain_column_is_one_id_to_a_bag_and_a_null_is_none(backend, group):
    pa, pl, pd, torch = map(optional_module, ("pyarrow", "polars", "pandas", "torch"))

    def items(values, weights=None):
        given = weights is not None and {**dict.fromkeys(NAMES), "item": weights}
        pooled = look_up(group, ids(item=values), per_sample_weights=given or None)
        assert pooled[:, 0].tolist() == [-1, -2]
        return pooled[:, 1].tolist()

    for make in (tuple, np.uint16, torch.tensor, pd.Series, pd.Categorical, pa.array, pl.Series):
        assert items(make([3, 1])) == [8, 2]
        assert items(make([3, 1]), make([2, 3])) == [16, 6]
    for make in (
        list,
        pa.array,
        lambda values: pa.chunked_array([values[:1], values[1:]], pa.int64()),
        lambda values: OnlyCapsule(pa.chunked_array([values])),
        pl.Series,
        *(lambda v, t=t: pd.Series(v, dtype=t) for t in ("Int64", "int64[pyarrow]", object)),
    ):
        assert items(make([None, 3])) == [0, 8]
        assert items(make([None, None])) == [0, 0]
        assert items(make([None, 3]), [5, 2]) == items(make([None, 3]), make([None, 2])) == [0, 16]
        with pytest.raises(ValueError, match=r"\['item'\] has 0 entries for bag 0, not 1"):
            items([1, 3], make([None, 2]))
    assert items(np.array([[0, 1], [2, 3]]), np.full((2, 2), 2)) == [6, 24]


def test_a_sparse_feature_weighs_only_itself(backend, group):
    matrix = optional_module("scipy.sparse").dok_array(np.eye(2, 4) * 3)
    assert look_up(group, ids(item=matrix))[:, :2].tolist() == [[-1, 3], [-2, 6]]
    assert look_up([W], matrix)[:, 0].tolist() == [3, 6]


@pytest.mark.parametrize("order", [1, -1])
def test_signed_and_unsigned_features_keep_their_numbers(order):
    columns = [np.uint64([2**64 - 1, 2**63 + 5]), np.int8([1, 2]), np.int64([-1, -(2**63)])]
    columns = [np.uint64([0, 1]), *columns[::order], np.int32([-3, 4])]
    batch = dict(zip("abcde", columns, strict=True))
    group = TableGroup([np.c_[:7.0], np.c_[:11.0]], [0, 0, 1, 1, 0], None, list(batch))
    rows = [7, 7, 11, 11, 7]
    wanted = [int(value) % limit for ids, limit in zip(columns, rows, strict=True) for value in ids]
    assert look_up(group, batch, bounds="wrap").T.ravel().tolist() == wanted
    assert look_up(group, batch, bounds="skip").T.tolist() == [
        [0, 1],
        [0, 0],
        [1, 2],
        [0, 0],
        [0, 4],
    ]
    with pytest.raises(IndexError, match=rf"{columns[1][0]} at position 2 \(feature 'b', bag 0\)"):
        look_up(group, batch)


def test_faults_name_the_feature(group):
    pa, pd = optional_module("pyarrow"), optional_module("pandas")
    twice = pd.DataFrame([[0, 0, 0, 0]], columns=[*NAMES, "item"])
    for batch, options, error, match in (
        (
            ids(item=[0]),
            {},
            ValueError,
            r"indices\['item'\] has 1 bags, but indices\['user'\] has 2",
        ),
        (ids(item=[[0], [None]]), {}, ValueError, r"\['item'\] has a null at position 1 \(bag 1"),
        (ids(item=["a", "b"]), {}, TypeError, r"indices\['item'\]"),
        (ids(item=pd.Series([1, None])), {}, ValueError, r"\['item'\] has a NaN at position 1"),
        (ids(item=pa.array([0, 1]).dictionary_encode()), {}, TypeError, r"'item'.*of dictionary<"),
        (pa.table(ids(item=[{"id": 0}] * 2)), {}, TypeError, r"'item'\] is a column of struct<id"),
        (ids(item=3), {}, TypeError, r"\['item'\] has shape \(\).*type is int"),
        (ids(item=None), {}, TypeError, r"\['item'\].*type is NoneType"),
        (ids(item=[0, 4]), {}, IndexError, r"4 at position 3 \(feature 'item', bag 1\)"),
        (twice, {}, ValueError, "the feature 'item' 2 times"),
        (pa.table([[0]] * 4, list(twice)), {}, ValueError, "the feature 'item' 2 times"),
        (ids(), {"lengths": [1] * 6}, ValueError, "named features, which take no offsets or"),
        (ids(), {"per_sample_weights": [1] * 6}, TypeError, "must have named features"),
        (ids(), {"per_sample_weights": {"user": None}}, ValueError, "weights lacks the feature"),
        (ids(item=[[0], [1]]), {"per_sample_weights": ids()}, TypeError, "must be bags"),
    ):
        with pytest.raises(error, match=match):
            look_up(group, batch, **options)
    with pytest.raises(TypeError, match="the group has no feature_names"):
        look_up([W], ids())


def test_names_and_columns(group):
    assert group.feature_names == NAMES
    assert group.columns == {"user": slice(0, 1), "item": slice(1, 3), "déjà vu": slice(3, 5)}
    assert TableGroup([W, W]).columns == {0: slice(0, 2), 1: slice(2, 4)}
    assert look_up(group, [0, 1, 2], lengths=[1, 1, 1]).tolist() == [[-1, 2, 20, 4, 40]]
    with pytest.raises(AttributeError, match="cannot be changed"):
        group.feature_names = ("a", "b", "c")
    for names, error, match in (
        (["a"], ValueError, "1 entries for 2 features"),
        (["a", "a"], ValueError, "'a' twice"),
        (["a", 1], TypeError, "has 1 at position 1"),
        ("ab", TypeError, "must be a list"),
        ({"a", "b"}, TypeError, "must be a list"),
    ):
        with pytest.raises(error, match=match):
            TableGroup([W, W], feature_names=names)


def test_names_last(backend, group, tmp_path):
    named, small = (tmp_path / f"{name}.safetensors" for name in "ab")
    group.save(named)
    support.run_dispatch("quantize", named, small, "--dtype", "float16")
    for kept in (
        TableGroup.load(support.ROOT / "tests/stored/group-v2.safetensors"),
        TableGroup.load(named, mmap=False),
        TableGroup.load(small),
        pickle.loads(pickle.dumps(group)),
        copy.deepcopy(group),
    ):
        assert look_up(kept, frame("mapping", FEATURES)).tolist() == SUMS


def test_on_a_device(group):
    device = support.usable("opencl")
    there = dispatch.to_device(group, device)
    batch = {name: column("null_lists", *bags) for name, bags in FEATURES.items()}
    batch["user"] = dispatch.to_device(np.array([0, 1]), device)
    assert dispatch.to_host(look_up(there, batch)).tolist() == SUMS
    flat = dispatch.to_device((np.array([1, 2, 3]), np.arange(4)), device)
    assert dispatch.to_host(look_up(there, *flat)).tolist() == [[-2, 4, 40, 8, 80]]


@pytest.mark.parametrize("form", [*FRAMES, "keyed"])
def test_a_profile_describes_frames_well_enough_to_tune_from(cpu_backend, group, form):
    batch = keyed_jagged(FEATURES, WEIGHTS) if form == "keyed" else frame(form, FEATURES)
    weights = None if form == "keyed" else frame(form, WEIGHTS)
    with dispatch.profile() as report:
        look_up(group, batch, per_sample_weights=weights)
    (row,) = report.rows
    assert "int64[6] in 6 bags" in row.shapes
    similar = synthesize(SPEC, row.sample)
    assert look_up(*similar.args, **similar.kwargs).shape == (2, 5)
    called = Arguments(group, batch, per_sample_weights=weights)
    assert SPEC.examine(similar)[0] == SPEC.examine(called)[0]


def test_a_profile_keeps_each_features_mode_and_hashed_ids(cpu_backend, group):
    batch = ids(item=np.uint64([2**64 - 1, 2**63]))
    options = {"bounds": "wrap", "out_dtype": optional_module("torch").float16}
    by_name = {"item": "max", "user": "sum", "déjà vu": "mean"}
    modes = (by_name, ["sum", "max", "mean"], ["max", "sum", "mean"])
    with dispatch.profile() as report:
        for mode in modes:
            look_up(group, batch, mode=mode, **options)
    rows = sorted(report.rows, key=lambda row: row.calls)
    assert [row.calls for row in rows] == [1, 2]
    called = Arguments(group, batch, mode=by_name, **options)
    assert SPEC.examine(synthesize(SPEC, rows[1].sample))[0] == SPEC.examine(called)[0]


def test_tuning_on_a_frame_changes_no_table(own_store, cpu_backend, group):
    arguments = (group, frame("arrow_table", FEATURES), None, np.ones((2, 5)), optim.SGD(1))
    outcome = dispatch.tune("table_batched_update", *arguments, budget=0.2)
    assert outcome.signature == dispatch.explain("table_batched_update", *arguments).signature
    assert (group.tables[1].data == W).all()


def test_a_row_of_a_frame_is_not_taken_for_a_column(group):
    rows = optional_module("pandas").DataFrame({name: [[1]] for name in reversed(NAMES)})
    with pytest.raises(TypeError, match="one row of a frame"):
        look_up(group, rows.iloc[0])


def test_a_plan_keeps_an_array_of_modes(group):
    modes, bags = np.array(["sum", "mean", "max"]), ids(item=[[0, 1], []])
    planned = dispatch.plan("table_batched_embedding_bag", group, bags, mode=modes)
    modes[1] = "sum"
    assert planned(group, bags)[0, 1:3].tolist() == [1.5, 15]
