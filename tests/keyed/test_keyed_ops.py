"""A keyed table in each op gives what an ordinary one gives for its rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
import support
from dispatch import KeyedTable, Table, TableGroup, ops, optim
from dispatch.runtime.calls import spec_of
from dispatch.tables.formats import ROW_FORMATS
from support import W

# Row r of an ordinary table is id IDS[r]. The last is unknown, and its row is zeros.
IDS = np.array([-1, 0, 2**62, -(2**63), 77])
VALUES = np.vstack([W * [1, -1], [0, 0]]).astype(np.float32)
ROWS, OFFSETS = np.array([0, 4, 2, 1, 4, 3, 3]), np.array([0, 3, 3, 5, 7])
GRAD = np.arange(8, dtype=np.float32).reshape(4, 2)


def keyed(dtype="float32", **options):
    table = KeyedTable(2, 9, dtype, **options)
    table.set_rows([5, *IDS[:4]], [[9, 9], *VALUES[:4]])
    table.remove([5])
    return table


@pytest.mark.parametrize(("dtype", "layout"), [f for f in ROW_FORMATS if f[0] != "float64"])
def test_every_row_format(backend, dtype, layout):
    table, plain = keyed(dtype, layout=layout), Table.from_array(VALUES, dtype, layout)
    found = ops.embedding_bag(table, IDS[ROWS], OFFSETS, backend=backend)
    assert_allclose(found, ops.embedding_bag(plain, ROWS, OFFSETS), rtol=1e-6)
    assert_array_equal(table[IDS], plain.to_array())


@pytest.mark.parametrize("padding", [None, 2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"mode": "mean", "include_last_offset": True},
        {"mode": "max", "out_dtype": "float16"},
        {"per_sample_weights": np.arange(7.0), "l2_normalize": True},
        {"positional_weights": [1, 2, 4], "bounds": "wrap"},
    ],
)
def test_every_option_of_a_look_up(backend, options, padding):
    padding_id = None if padding is None else IDS[padding]
    wanted = ops.embedding_bag(VALUES, ROWS, OFFSETS, padding_idx=padding, **options)
    for _ in range(3):
        out = np.empty_like(wanted)
        given = {"padding_idx": padding_id, "out": out, "backend": backend, **options}
        assert ops.embedding_bag(keyed(), IDS[ROWS], OFFSETS, **given) is out
        assert_allclose(out, wanted, rtol=1e-6)


def test_forms_of_bags_and_of_ids():
    table, wanted = keyed(), [[3, -30], [0, 0]]
    for bags in (
        [[-1, 0], []],
        [[2**64 - 1, 0], None],
        np.array([[-1, 0], [9, 9]], np.int8),
        np.array([[2**64 - 1, 0], [2**32 - 1, 77]], np.uint64),
    ):
        assert ops.embedding_bag(table, bags).tolist() == wanted
    assert ops.embedding_bag(table, [0, -1], lengths=[2, 0]).tolist() == wanted
    assert table[[[-1, 2**64 - 1]]].tolist() == [[[1, -10], [1, -10]]]
    assert 2**64 - 1 in table and 0 in table and 5 not in table
    assert table[2**63].tolist() == [8, -80] and table.ids().tolist() == IDS[:4].tolist()


def test_an_unknown_id_is_zeros_whatever_its_weight():
    bags = keyed(), [77, 0], [0, 2]
    for op in (ops.embedding_bag, ops.table_batched_embedding_bag):
        assert op(*bags, per_sample_weights=[np.inf, 2])[0].tolist() == [4, -40]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_gradients_come_by_id(mode):
    given = {"mode": mode, "include_last_offset": True}
    rows, sums = ops.embedding_bag_backward(VALUES, ROWS, OFFSETS, GRAD, **given)
    ids, found = ops.embedding_bag_backward(keyed(), IDS[ROWS], OFFSETS, GRAD, **given)
    assert ids.tolist() == sorted(IDS[:4])
    assert_allclose(found, sums[np.argsort(IDS[rows[:4]])])
    assert_array_equal(
        ops.per_sample_weights_backward(keyed(), IDS[ROWS], OFFSETS[:-1], GRAD),
        ops.per_sample_weights_backward(VALUES, ROWS, OFFSETS[:-1], GRAD),
    )


def test_a_group_mixes_kinds_of_table_and_of_id():
    group = TableGroup([keyed(), W], [0, 1, 0], [None, [3, -1, 0]], ["a", "b", "c"])
    bags = {"a": [-1, 77], "b": np.array([2**64 - 1, 1], np.uint64), "c": [[0, 77], [2**62]]}
    pooled = ops.table_batched_embedding_bag(group, bags, mode="mean", bounds="wrap")
    assert pooled.tolist() == [[1, -10, 8, 80, 1, -10], [0, 0, 0, 0, 4, -40]]
    assert isinstance(group, TableGroup) and group.columns["c"] == slice(4, 6)
    with pytest.raises(IndexError, match="at position 2 .feature 'b'"):
        ops.table_batched_embedding_bag(group, bags)
    with pytest.raises(ValueError, match="offsets must not decrease"):
        ops.table_batched_embedding_bag(group, [0, 0], [0, 2, 1, 2])
    assert ops.table_batched_embedding_bag(group, [], [0]).shape == (0, 6)
    with pytest.raises(ValueError, match=r"index_remapping\[0\] must be None"):
        TableGroup([keyed()], None, [[0]])


@pytest.mark.parametrize(
    "make",
    [
        lambda: optim.SGD([0.5, 0.25]),
        lambda: optim.RowwiseAdagrad(0.5, weight_decay=0.1),
        lambda: optim.Adam(0.5),
        lambda: optim.Adam(0.5, weight_decay=0.1, lazy=False),
    ],
)
def test_updates_keep_their_state_while_the_table_grows(backend, rng, make):
    table, beside, rules = KeyedTable(2, 20, std=0), W.copy(), (make(), make())
    plain = np.zeros((40, 2), np.float32), W.copy()
    for rows in range(2, 40, 4):
        table = table.resized(40) if rows == 18 else table
        own, other = rng.integers(0, rows, (2, 3)), rng.integers(0, 4, 3)
        ids = np.r_[own[0], other, own[1]]
        raw = np.r_[own[0] << 40, other, own[1] << 40]
        rest = None, rng.standard_normal((3, 6))
        for tables, given, rule in zip([(table, beside), plain], [raw, ids], rules, strict=True):
            group = TableGroup(tables, [0, 1, 0])
            ops.table_batched_update(group, given, *rest, rule, lengths=[1] * 9, backend=backend)
    assert_allclose(table[np.arange(40) << 40], plain[0], rtol=1e-5, atol=1e-6)
    assert_allclose(beside, plain[1], rtol=1e-5)


def test_a_step_on_every_row_changes_them_all_and_none_that_is_free():
    table, rule = KeyedTable(2, 4, std=0), optim.Adam(0.5, lazy=False)
    ops.table_batched_update(table, [[1, 2, 3]], None, [[1, 1]], rule)
    table.remove([2])
    seen = table.version
    ops.table_batched_update(table, [[3]], None, [[1, 1]], rule)
    assert table.changes(seen).written.tolist() == [1, 3]
    assert table.storage.data.any(axis=1).sum() == 2


def test_search_takes_and_gives_ids(backend):
    table, query = keyed(), [1, 0]

    def best(k, **options):
        scores, ids = ops.top_k(table, query, k, backend=backend, **options)
        return ids[np.isfinite(scores)].tolist()

    assert best(6) == IDS[3::-1].tolist()
    assert best(1, metric="l2") == [-1]
    assert best(2, exclude=[2**63, 77]) == [2**62, 0]
    assert best(3, candidates=[77, -1, 5, 0]) == [0, -1]
    assert best(3, allowed=table.ids() <= 0, exclude={0}) == [-(2**63), -1]
    both = ops.top_k(table, [[1, 0], [-1, 0]], 1, candidates=[[77, 77, 0], [0, 77, -1]])
    assert both[1].tolist() == [[0], [-1]]
    with pytest.raises(ValueError, match="has 4 rows"):
        best(1, allowed=[True] * 5)
    assert np.isinf(ops.top_k(KeyedTable(2, 1), query, 2)[0]).all()


def test_plans_explanations_and_profiles(cpu_backend):
    table = keyed()
    planned = dispatch.plan("embedding_bag", table, [[0]], mode="mean", padding_idx=-1)
    with dispatch.profile() as profile:
        for _ in range(3):
            assert planned(table, np.array([[-1, 0, 77]])).tolist() == [[1, -10]]
    assert {row.name for row in profile.rows} == {"find_ids", "embedding_bag"}
    assert spec_of("embedding_bag").result_of(table, [[0]]) == ((1, 2), np.float32)
    rule = optim.Adam(1)
    choice = dispatch.explain("table_batched_update", table, [[9]], None, [[1, 1]], rule)
    assert choice.backend == cpu_backend and 9 not in table and not rule.state


def test_where_it_cannot_go():
    table = keyed()
    for refused in (lambda: ops.linear(W, table), lambda: Table.from_array(table)):
        with pytest.raises(TypeError, match="a keyed table works only in look-ups"):
            refused()
    with pytest.raises(TypeError, match="table 0 is int8"):
        ops.table_batched_update(keyed("int8"), [[0]], None, [[1, 1]], optim.SGD(1))
    with pytest.raises(ValueError, match="tables 0 and 1 are one keyed table"):
        ops.table_batched_update([table, table], [[0], [0]], None, [[1] * 4], optim.SGD(1))
    assert dispatch.to_host(table) is table


def test_it_is_not_sharded():
    support.optional_module("mpi4py")
    script = """
        import dispatch
        dispatch.distributed.ShardedTableGroup([dispatch.KeyedTable(2, 2)])
    """
    assert (
        "in one process" in support.run_script(script, status=1, prefix=support.mpiexec(1)).stderr
    )
