"""Admission, growth, failures, signals and threads."""

import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
from dispatch import KeyedTable, TableGroup, ops, optim
from dispatch.keyed.directory import Directory
from dispatch.keyed.index import SALT
from dispatch.ops.keys.slots import home_of
from support import W


def use(table, ids, rule=None):
    grad = np.ones((1, table.dim), np.float32)
    ops.table_batched_update(table, ids, [0, len(ids)], grad, rule or optim.SGD(0))


@pytest.mark.parametrize(
    ("error", "match", "options"),
    [
        (ValueError, "dim must be positive", {"dim": 0}),
        (ValueError, "max_rows must be from 1", {"max_rows": 2**40}),
        (ValueError, "min_count must be from 1 to 255", {"min_count": 256}),
        (TypeError, "evict must be True or False", {"evict": "no"}),
        (ValueError, "std must be finite", {"std": np.nan}),
        (ValueError, "seed must be in", {"seed": -1}),
        (ValueError, "dtype must be one of", {"dtype": "int3"}),
    ],
)
def test_bad_settings(error, match, options):
    with pytest.raises(error, match=match):
        KeyedTable(**{"dim": 2, "max_rows": 2, **options})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_first_values_are_normal_and_depend_on_the_seed_and_the_id(dtype):
    ids = np.arange(4000)
    tables = [KeyedTable(5, 4000, dtype, std=2, seed=seed) for seed in (1, 1, 2)]
    for table, given in zip(tables, (ids, ids[:50:-1], ids), strict=True):
        use(table, given)
    values = tables[0][ids]
    assert_array_equal(values[51:], tables[1][ids[51:]])
    columns = np.hstack([values, tables[2][ids], np.roll(values, 1, 0)]).T
    assert np.abs(np.cov(columns) / 4 - np.eye(15)).max() < 0.1
    assert abs(values.mean()) < 0.05 and abs((values**4).mean() / 16 - 3) < 0.2


def test_admission_is_never_late_and_seldom_early(rng):
    table, ids = KeyedTable(1, 2000, min_count=3), rng.integers(0, 3000, (6, 1000))
    for calls in range(1, 7):
        table = table.resized(9000) if calls == 3 else table
        use(table, ids[calls - 1])
        due = np.flatnonzero(np.bincount(ids[:calls].ravel()) >= 3)
        assert np.isin(due, table.ids()).all() and len(table) <= len(due) + 20
    ops.embedding_bag(table, [[-5] * 9])
    assert -5 not in table


@pytest.mark.parametrize(
    "spoiled",
    [
        {"grad": np.ones((1, 3))},
        {"indices": [8, 9, 4]},
        {"mode": "max"},
        {"backend": "absent"},
        {"lengths": [1, 1]},
    ],
)
def test_a_failed_update_changes_nothing(spoiled):
    table, rule = KeyedTable(2, 2, min_count=2, evict=True), optim.Adam(1)
    group = TableGroup([table, W.copy()])
    ops.table_batched_update(group, [1, 1, 2, 2, 0], [0, 4, 5], np.ones((1, 4)), rule)
    ops.table_batched_update(group, [8, 9], [0, 2, 2], np.ones((1, 4)), rule)
    before = pickle.dumps((group, rule))
    call = {"indices": [8, 9, 0], "lengths": [2, 1], "grad": np.ones((1, 4)), **spoiled}
    with pytest.raises((ValueError, IndexError, dispatch.BackendError)):
        ops.table_batched_update(group, offsets=None, optimizer=rule, **call)
    assert pickle.dumps((group, rule)) == before


def test_a_failed_write_changes_nothing():
    table = KeyedTable(2, 2, "int8", evict=True)
    table.set_rows([1, 2], W[:2])
    before = pickle.dumps(table)
    for ids, values in (([3], [[np.nan, 1]]), ([3], W), ([3, 4, 5], W[:3]), ([[3]], W[:1])):
        with pytest.raises(ValueError):
            table.set_rows(ids, values)
    for since in (-1, 2):
        with pytest.raises(ValueError, match="versions are 0 to 1"):
            table.changes(since)
    with pytest.raises(ValueError, match="max_rows is 1, but it has 2 ids"):
        table.resized(1)
    assert pickle.dumps(table) == before


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        (lambda table: table.set_rows([7], [[3]]), {7: [3]}),
        (lambda table: use(table, [7], optim.SGD(1)), {7: [-1]}),
        (lambda table: table.remove([1]), {}),
    ],
)
def test_ctrl_c_waits_until_ids_and_rows_agree(monkeypatch, request, change, wanted):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    table, forget = KeyedTable(1, 1, evict=True, std=0), Directory._forget
    table.set_rows([1], [[5]])

    def forget_and_signal(*args):
        forget(*args)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Directory, "_forget", forget_and_signal)
    with pytest.raises(KeyboardInterrupt):
        change(table)
    assert {key: table[key].tolist() for key in table} == wanted


def test_readers_see_whole_rows_under_the_right_ids(rng):
    table, ids, is_done = (
        KeyedTable(64, 300, evict=True, std=0),
        np.arange(1, 999),
        threading.Event(),
    )
    group = TableGroup([table])

    def searched():
        scores, found = ops.top_k(table, np.ones(64) / 64, 9)
        assert_array_equal(scores[np.isfinite(scores)], found[np.isfinite(scores)])
        return table[ids]

    def read(rows):
        seen = 0
        while not is_done.is_set() or not seen:
            values = rows()
            assert ((values == ids[:, None]).all(axis=1) | ~values.any(axis=1)).all()
            seen += values.any()

    readers = (
        searched,
        lambda: ops.embedding_bag(table, ids[:, None]),
        lambda: ops.table_batched_embedding_bag(group, ids, [0, len(ids)], mode="none"),
    )
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(read, rows) for rows in readers]
        try:
            for _ in range(60):
                table.remove(rng.choice(ids, 60))
                new = np.setdiff1d(rng.choice(ids, 40), table.ids())
                grad = -new[:, None].repeat(64, 1)
                ops.table_batched_update(group, new[:, None].tolist(), None, grad, optim.SGD(1))
                table.set_rows(some := rng.choice(ids, 40), some[:, None].repeat(64, 1))
        finally:
            table.set_rows([1], np.ones((1, 64)))
            is_done.set()
    for result in results:
        result.result()


@pytest.mark.parametrize("shift", [0, 20, 32, 44])
def test_churn_keeps_memory_flat_and_runs_short(cpu_backend, shift):
    table, rule, sizes = KeyedTable(4, 5000, evict=True), optim.Adagrad(1), []
    for step in range(60):
        use(table, np.arange(1000 * step, 1000 * (step + 1)) << shift, rule)
        sizes.append(table.nbytes + rule.state[0][0].nbytes)
    assert sizes[-1] == sizes[20] < 5000 * 160
    assert sorted(table) == [key << shift for key in range(55_000, 60_000)]
    slots = table.directory.index.slots
    places = np.flatnonzero(slots[:, 1])
    homes = home_of(slots[places, 0].view(np.uint64), SALT, len(slots)).astype(int)
    assert len(places) == 5000 and ((places - homes) % len(slots)).mean() < 1.2


def test_memory_follows_the_rows_in_use():
    table, rule = KeyedTable(16, 2**30), optim.Adam(1)
    use(table, np.arange(1000), rule)
    assert table.nbytes + sum(x.nbytes for x in rule.state[0]) < 300_000


def test_assigned_state_belongs_to_the_ids_that_are_there():
    table, first, second = KeyedTable(1, 9), optim.Adagrad(1), optim.Adagrad(1)
    use(table, [5], first)
    second.state = [[first.state[0][0].astype(np.float64)]]
    use(table, [5, 6, 7], second)
    assert second.state[0][0][1:4, 0].tolist() == [2, 1, 1]
    with pytest.raises(ValueError, match="the optimizer's state for table 0 has the shapes"):
        use(KeyedTable(2, 9), [5], second)
