"""Bags in other libraries' forms, made with those libraries."""

import numpy as np
import pytest

import dispatch
import support
from dispatch import ops, optim
from dispatch.plugin import Arguments, bags_of, spec_of
from dispatch.workloads.synthesize import synthesize
from support import W, optional_module
from support.bag_forms import COLUMNS, column

IDS, OFFSETS = np.array([3, 0, 1, 2, 2, 1]), np.array([0, 0, 2, 2, 5, 6, 6])
WEIGHTS = np.array([1, 2, 4, 0.5, 1, -1], np.float32)
SUMS, WEIGHTED_SUMS = [0, 9, 0, 10, 2, 0], [0, 10, 0, 14, -2, 0]
every_form = pytest.mark.parametrize("form", COLUMNS)


@pytest.fixture
def pa():
    return optional_module("pyarrow")


@pytest.fixture
def sparse():
    return optional_module("scipy.sparse")


def sums(indices, **options):
    return ops.embedding_bag(W, indices, **options)[:, 0].tolist()


@every_form
@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "uint64"])
def test_look_ups(backend, form, dtype):
    bags, weights = column(form, IDS.astype(dtype), OFFSETS), column(form, WEIGHTS, OFFSETS)
    assert sums(bags) == SUMS
    assert sums(bags, mode="max", include_last_offset=True) == [0, 8, 0, 4, 2, 0]
    assert sums(bags, per_sample_weights=weights) == WEIGHTED_SUMS
    assert sums(bags, per_sample_weights=column("null_lists", WEIGHTS, OFFSETS)) == WEIGHTED_SUMS


@every_form
def test_no_bags_and_no_ids(backend, form):
    assert sums(column(form, IDS[:0], [0])) == []
    assert sums(column(form, IDS[:0], [0, 0, 0])) == [0, 0]


@every_form
def test_gradients_groups_and_updates(backend, form):
    bags, weights = column(form, IDS, OFFSETS), column(form, WEIGHTS, OFFSETS)
    grad = np.arange(12, dtype=np.float32).reshape(6, 2)
    rows, gradient = ops.embedding_bag_backward(W, bags, None, grad, per_sample_weights=weights)
    assert (rows.tolist(), gradient[:, 0].tolist()) == ([0, 1, 2, 3], [4, 16, 9, 2])
    assert ops.per_sample_weights_backward(W[:, :1], bags, None, grad[:, :1])[:2].tolist() == [
        16,
        2,
    ]
    group = dispatch.TableGroup([W.copy()], [0, 0])
    assert ops.table_batched_embedding_bag(group, bags)[:, ::2].T.ravel().tolist() == SUMS
    ops.table_batched_update(group, bags, None, np.ones((3, 4)), optim.SGD(1))
    assert (W - group.tables[0].data)[:, 0].tolist() == [1, 2, 2, 1]


@every_form
def test_plans_explain_out_and_repeated_calls(cpu_backend, form):
    bags, weights = column(form, IDS, OFFSETS), column(form, WEIGHTS, OFFSETS)
    run = dispatch.plan("embedding_bag", W, bags, per_sample_weights=weights, backend=cpu_backend)
    out = np.full((6, 2), np.nan, np.float32)
    for _ in range(20):
        assert run(W, bags, per_sample_weights=weights, out=out)[:, 0].tolist() == WEIGHTED_SUMS
    assert run(W, column(form, IDS * 0, OFFSETS), per_sample_weights=None)[1, 0] == 2
    flat = dispatch.explain("embedding_bag", W, IDS, OFFSETS[:-1])
    assert dispatch.explain("embedding_bag", W, bags, out=out).signature == flat.signature


@pytest.mark.parametrize("form", [*COLUMNS, "sparse"])
def test_a_profile_describes_bags_well_enough_to_tune_from(cpu_backend, sparse, form):
    ids, spec = IDS.astype(np.int32), spec_of("embedding_bag")
    is_sparse = form == "sparse"
    bags = sparse.csr_array((WEIGHTS, ids, OFFSETS)) if is_sparse else column(form, ids, OFFSETS)
    with dispatch.profile() as report:
        assert sums(bags) == (WEIGHTED_SUMS if is_sparse else SUMS)
    (row,) = report.rows
    assert "[6] in 6 bags" in row.shapes
    if form in ("arrow_list", "nested", "sparse", "null_lists", "arrow_chunked"):
        assert ("into one array" in row.note) == (form in ("null_lists", "arrow_chunked"))
    similar = synthesize(spec, row.sample)
    assert ops.embedding_bag(*similar.args, **similar.kwargs).shape == (6, 2)
    assert spec.examine(similar)[0] == spec.examine(Arguments(W, bags))[0]


@every_form
def test_hashed_ids_keep_their_sign(form):
    ids = np.array([-1, -(2**63)])
    for dtype, wanted in ((np.int64, [4, 2]), (np.uint64, [1, 4])):
        bags = column(form, ids.astype(dtype), [0, 1, 2])
        assert ops.embedding_bag(W[:3], bags, bounds="wrap")[:, 0].tolist() == wanted


@pytest.mark.parametrize("bags", [np.array([[0, 1], [2]], object), [[0, 1], [2**64 - 1]]])
def test_object_columns_and_lists_of_hashes_can_be_tuned_from(bags):
    with dispatch.profile() as report:
        sums(bags, bounds="wrap")
    similar = synthesize(spec_of("embedding_bag"), report.rows[0].sample)
    assert ops.embedding_bag(*similar.args, **similar.kwargs).shape == (2, 2)


def test_a_list_of_lists_keeps_the_form_that_stored_profiles_have():
    with dispatch.profile() as report:
        sums([[0, 1], [2]])
    assert "list[2 lists of 3 in all]" in report.rows[0].shapes


@every_form
def test_a_bad_id_is_named_as_it_was_written(backend, form):
    ids = np.array([1, 2**64 - 1], np.uint64)
    with pytest.raises(IndexError, match=rf"{2**64 - 1} at position 1 \(bag 2\)"):
        sums(column(form, ids, [0, 1, 1, 2]))


@every_form
def test_weights_must_match_bag_for_bag(form):
    bags = column(form, IDS, OFFSETS)
    with pytest.raises(ValueError, match="has 1 entries for bag 1, not 2"):
        sums(bags, per_sample_weights=column(form, WEIGHTS, [0, 0, 1, 2, 5, 6, 6]))
    with pytest.raises(ValueError, match="has 1 bags, but indices has 6"):
        sums(bags, per_sample_weights=column(form, WEIGHTS, [0, 6]))
    with pytest.raises(TypeError, match="must be 6 bags"):
        sums(bags, per_sample_weights=WEIGHTS)


@pytest.mark.parametrize(
    "form",
    ["arrow_list", "arrow_large", "arrow_sliced", "arrow_capsule", "polars_series", "pandas_arrow"],
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_one_chunk_is_not_copied(form, dtype):
    bags = column(form, IDS.astype(dtype), OFFSETS)
    first, second = bags_of(bags), bags_of(bags)
    assert first.indices.dtype == dtype and np.shares_memory(first.indices, second.indices)


def test_null_bags_cost_no_copy_and_out_may_not_overlap_a_column(pa):
    ids = np.zeros(4, np.int32)
    bags = pa.ListArray.from_arrays([0, None, 4, 4], ids)
    assert bags.null_count and np.shares_memory(bags_of(bags).indices, ids)
    with pytest.raises(ValueError, match="out shares memory"):
        ops.embedding_bag(W, bags[:2], out=ids.view(np.float32).reshape(2, 2))


def test_a_column_of_vectors_makes_and_patches_a_table(pa):
    table = dispatch.Table.from_array(pa.array(W.tolist()))
    table.set_rows(pa.array([3, 0]), pa.array([[5, 6], [7, 8]], pa.list_(pa.float32(), 2)))
    with pytest.raises(ValueError, match="values .* null at position 1"):
        table.set_rows([1, 2], pa.array([[0, 0], None]))
    assert table.to_array().tolist() == [[7, 8], [2, 20], [4, 40], [5, 6]]


def test_vectors_that_are_sparse_or_have_nulls_make_no_table(sparse):
    polars, table = optional_module("polars"), dispatch.Table.from_array(W[:, :1])
    with pytest.raises(TypeError, match="weight .* is a sparse matrix.*toarray"):
        dispatch.Table.from_array(sparse.csr_array(5 * np.eye(3)))
    with pytest.raises(TypeError, match="values .* is a sparse matrix"):
        table.set_rows([0], sparse.csr_array([[5.0]]))
    with pytest.raises(ValueError, match=r"values .* null at position \[1, 0\]"):
        table.set_rows([0, 1], polars.Series([[3.0], [None]], dtype=polars.Array(float, 1)))
    assert table.to_array().tolist() == W[:, :1].tolist()


def test_a_batch_of_nothing_but_null_bags_has_no_list_type(pa):
    group = dispatch.TableGroup([W], feature_names=["a"])
    for nulls in (pa.array([None, None]), optional_module("polars").Series([None, None])):
        assert sums(nulls) == sums(nulls, per_sample_weights=nulls) == [0, 0]
        weights = {"per_sample_weights": {"a": [1.0, 2.0]}}
        assert not ops.table_batched_embedding_bag(group, {"a": nulls}, **weights).any()


def test_the_arrays_behind_pandas_columns(pa):
    pandas = optional_module("pandas")
    lists = column("arrow_list", IDS, OFFSETS).to_pandas(types_mapper=pandas.ArrowDtype)
    assert sums(lists.values) == sums(lists.astype(object).array) == SUMS
    hashed = {"a": pandas.array([2**64 - 1, None], "UInt64")}
    group = dispatch.TableGroup([W], feature_names=["a"])
    assert ops.table_batched_embedding_bag(group, hashed, bounds="wrap")[:, 0].tolist() == [8, 0]


def test_ids_that_pandas_made_floats_for_a_null(pa):
    with pytest.raises(ValueError, match=r"NaN at position 2 \(bag 1\).*dtype_backend"):
        sums(pa.array([[1], [2, None]]).to_pandas())


@pytest.mark.parametrize(("value", "total"), [(True, 4), (np.int8(100), 400)])
def test_repeated_entries_add_up_past_their_own_type(sparse, value, total):
    assert sums(sparse.coo_array(([value] * 2, ([0, 0], [1, 1])), (1, 4))) == [total]


def test_max_blames_the_weights_that_came_with_the_bags(sparse):
    with pytest.raises(ValueError, match="takes no weights, but indices brings its own"):
        sums(sparse.csr_array([[0, 2.0]]), mode="max")


def test_rarer_arrow_types(backend, pa):
    pl = optional_module("polars")
    pairs = [[0, 0], [1, 2], None, [3, 3]]
    fixed = pa.array(pairs, pa.list_(pa.int32(), 2))
    assert sums(fixed[1:]) == sums(pl.Series(fixed)[1:]) == [6, 0, 16]
    assert sums(fixed[:2], per_sample_weights=np.full((2, 2), 2)) == [4, 12]
    assert sums(pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[0, 1]]))) == [3]
    assert sums(pa.array([[], None])) == sums(pl.Series([[], None])) == [0, 0]
    assert sums(pa.chunked_array([], pa.list_(pa.int64()))) == []
    assert sums(pa.array([[None], [1]])[1:]) == [2]
    halves = pa.ListArray.from_arrays([0, 1], np.float16([0.5]))
    assert sums([[3]], per_sample_weights=halves) == [4]


def test_a_null_id_or_weight_is_refused_with_its_position(pa):
    pl, pd = optional_module("polars"), optional_module("pandas")
    lists = [[0], None, [1, None]]
    chunks = pa.chunked_array([lists[:1], lists[1:]])
    backed = pd.Series(pd.arrays.ArrowExtensionArray(chunks))
    for bags in (lists, pa.array(lists), chunks, pl.Series(lists), backed, pd.Series(lists)):
        with pytest.raises(ValueError, match=r"^indices has a null at position 2 \(bag 2\)"):
            sums(bags)
        with pytest.raises(ValueError, match=r"^per_sample_weights has a null at position 2"):
            sums([[0], [], [1, 2]], per_sample_weights=bags)
    for make in (list, pa.array, pl.Series, lambda items: pd.Series(items, dtype="Int64")):
        assert sums(make([0, 1]), offsets=[0], per_sample_weights=make([2, 1])) == [4]
        with pytest.raises(ValueError, match="^indices has a null at position 1;"):
            sums(make([0, None]), offsets=[0])
        with pytest.raises(ValueError, match="^per_sample_weights has a null at position 1;"):
            sums([0, 1], offsets=[0], per_sample_weights=make([0, None]))


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_a_sparse_matrix_gives_its_product(backend, sparse, rng, kind, family):
    for dense in (rng.integers(-2, 3, (6, 4)), rng.random((6, 4)) < 0.5, np.zeros((2, 4))):
        matrix = getattr(sparse, f"{kind}_{family}")(dense)
        assert (ops.embedding_bag(W, matrix) == dense @ W).all()
        assert (ops.table_batched_embedding_bag([W], matrix) == dense @ W).all()


def test_sparse_matrices_as_they_are_stored(backend, sparse):
    matrix = sparse.csr_array((WEIGHTS, IDS, OFFSETS))  # Unsorted, and with a repeated column.
    ones = sparse.csr_array((np.ones(6), IDS, OFFSETS))
    bags = bags_of(matrix)
    assert np.shares_memory(bags.indices, matrix.indices)
    assert np.shares_memory(bags.weights, matrix.data)
    assert sums(matrix) == sums(ones, per_sample_weights=matrix) == WEIGHTED_SUMS
    assert matrix.indices.tolist() == IDS.tolist()
    assert sums(ones, mode="max") == [0, 8, 0, 4, 2, 0]
    assert sums(ones, per_sample_weights=ones) == SUMS
    for indices, weights, error, match in (
        (matrix, matrix, ValueError, "brings its own weights"),
        (ones, matrix.sorted_indices(), ValueError, "weights for other ids"),
        (matrix * 1j, None, TypeError, "real numbers"),
        (sparse.coo_array(np.ones(3)), None, ValueError, "must be 2-D"),
    ):
        with pytest.raises(error, match=match):
            sums(indices, per_sample_weights=weights)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors_with_holes_and_margins(backend):
    torch = optional_module("torch")
    ids, jagged = torch.tensor(IDS), torch.nested.nested_tensor_from_jagged
    assert sums(jagged(ids, torch.tensor([1, 3, 4]))) == [3, 4]
    assert sums(jagged(ids, torch.tensor([0, 3, 6]), torch.tensor([1, 2]))) == [8, 8]
    assert sums(torch.nested.nested_tensor([ids[:2], ids[5:]])) == [9, 2]
    weights = jagged(torch.tensor(WEIGHTS, requires_grad=True), torch.tensor(OFFSETS))
    assert sums(jagged(ids, torch.tensor(OFFSETS)), per_sample_weights=weights) == WEIGHTED_SUMS
    with pytest.raises(ValueError, match="3-D nested tensor"):
        sums(jagged(ids.reshape(3, 2), torch.tensor([0, 3])))


def test_what_is_not_accepted_is_named_beside_what_is(pa, sparse):
    pl, pd, torch = map(optional_module, ("polars", "pandas", "torch"))
    table = pa.table({"a": [[1], [2, 3]]})
    for value, kind in (
        ({"a": [[1]]}, "dict"),
        ((bag for bag in [[1]]), "generator"),
        (None, "NoneType"),
        (table, "pyarrow.Table"),
        (table.to_pandas(), "pandas.DataFrame"),
        (pl.from_arrow(table), "polars.DataFrame"),
        (pl.from_arrow(table).lazy(), "polars.LazyFrame"),
        (pa.array(["1 2"]), "pyarrow.StringArray"),
        (pd.Series([0.5]), "pandas.Series"),
        (torch.eye(2).to_sparse(), "torch.Tensor"),
    ):
        for op in (ops.embedding_bag, ops.table_batched_embedding_bag):
            with pytest.raises(TypeError, match=f"type is {kind}, .*SciPy sparse"):
                op(W, value)
    for value, match in (
        (pa.array([["a"]]), "column of list<item: string>"),
        (pa.array([[[1]]]), "column of list<item: list"),
        (pa.array([3, 3]).dictionary_encode(), "column of dictionary<"),
        (pa.ListArray.from_arrays([0, 1], pa.array([3]).dictionary_encode()), "item: dictionary<"),
        (pa.array([{"a": 1}]), "column of struct<a"),
        (pl.Series([{"a": 1, "b": 2}]), "column of struct<a"),
        (pa.array([[(1, 2.0)]], pa.map_(pa.int64(), pa.float64())), "column of map<"),
        (pa.array([[1]], pa.list_(pa.duration("s"))), "must hold integers.* not timedelta"),
        (pa.array([[0.5]]), "must hold integers"),
        (pl.Series([[1]], dtype=pl.List(pl.Int128)), "cannot be read as Arrow data"),
    ):
        with pytest.raises(TypeError, match=match):
            sums(value)
    for value in (table["a"], sparse.csr_array(W), column("nested", IDS, OFFSETS)):
        with pytest.raises(ValueError, match="of bags, but with offsets"):
            sums(value, offsets=[0])


def test_no_library_is_imported_until_it_is_met():
    optional_module("polars")
    script = """
        import sys, numpy, pytest, dispatch
        table = numpy.float32([[1], [2], [4]])
        group = dispatch.TableGroup([table], feature_names=["a"])
        look_up = lambda bags: dispatch.ops.table_batched_embedding_bag(group, bags)[:, 0].tolist()
        assert look_up([[0, 1], None]) == look_up({"a": [[0, 1], None]}) == [3, 0]
        assert not {"pandas", "polars", "pyarrow", "scipy", "torch"} & set(sys.modules)

        sys.modules["pyarrow"] = None
        import polars as pl
        assert look_up(pl.DataFrame({"a": [2, None]})) == [4, 0]
        with pytest.raises(ImportError, match="indices is a Series: pip install pyarrow"):
            look_up(pl.Series([[1]]))
    """
    support.run_script(script)
