"""Patching a table's rows, alone and while other threads read it."""

import contextlib
import copy
import io
import pickle
import signal
import sys
import threading

import numpy as np
import pytest

import dispatch
from dispatch import Table, TableGroup, ops
from dispatch.runtime import patches
from dispatch.workloads.samples import STORAGES, random_table
from support import W


def contents(table):
    return [array.tobytes() for array in table.arrays()]


@pytest.mark.parametrize("storage", STORAGES)
def test_rows_are_those_of_from_array_and_the_last_wins(rng, backend, storage):
    table, values = random_table(rng, 6, 13, *storage), 9 * rng.standard_normal((3, 13))
    values = np.rint(values) if storage == ("int8", "plain") else values
    expected = table.to_array()
    expected[[5, 0]] = Table.from_array(values[1:], *storage).to_array()
    table.set_rows(np.uint8([0, 5, 0]), values)
    table.set_rows([], [])
    assert (table.to_array() == expected).all()


@pytest.mark.parametrize("storage", [("float16", "plain"), ("int8", "split"), ("int8", "plain")])
@pytest.mark.parametrize(
    ("rows", "values", "error", "match"),
    [
        ([0, 4], W[:2], IndexError, r"4 at position 1, outside the range \[0, 4\)"),
        ([0, -1], W[:2], IndexError, "-1 at position 1"),
        (np.uint64([0, 2**64 - 1]), W[:2], IndexError, "18446744073709551615"),
        ([True, False], W[:2], TypeError, "rows"),
        ([[0, 1]], W[:2], ValueError, "rows must be 1-D"),
        ([0, 1], W[:1], ValueError, r"shape \(2, 2\)"),
        ([0, 1], [["a", "b"]] * 2, TypeError, "real numbers"),
        ([0, 1], [[1, 2], [-3e38, 3e38]], ValueError, r"row 1 |values\[1, 0\]"),
    ],
)
def test_a_failure_changes_nothing(rng, storage, rows, values, error, match):
    table = random_table(rng, 4, 2, *storage)
    before = contents(table)
    with pytest.raises(error, match=match):
        table.set_rows(rows, values)
    assert contents(table) == before


def test_views_are_written_in_place():
    weights = W.astype(">f8")
    TableGroup([weights[::-2, ::-1]]).tables[0].set_rows([1], weights[:1])
    assert weights.tolist() == [[1, 10], [10, 1], [4, 40], [8, 80]]


def test_ctrl_c_comes_after_the_whole_write(monkeypatch):
    @contextlib.contextmanager
    def interrupted(arrays):
        with patches.writing(arrays):
            signal.raise_signal(signal.SIGINT)
            yield

    table = Table.from_array(W, "int8", "split")
    monkeypatch.setattr("dispatch.tables.patching.writing", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        table.set_rows([0], [[0, 255]])
    signal.signal(signal.SIGINT, previous)
    assert table.to_array()[0].tolist() == [0, 255]


IDS, STARTS, OFFSETS = np.array([0]), np.array([0]), np.array([0, 1])
AXES, FIRST_ROW = np.eye(2, dtype=np.float32), np.arange(4) == 0
READERS = {
    "bag": lambda table, group: ops.embedding_bag(table, IDS, STARTS),
    "bag into out": lambda table, group: ops.embedding_bag(table, IDS, STARTS, out=W[:1] * 0),
    "its array": lambda table, group: ops.embedding_bag(table.data, IDS, STARTS),
    "group": lambda table, group: ops.table_batched_embedding_bag(group, IDS, OFFSETS),
    "dequantize": lambda table, group: ops.dequantize_rowwise(table),
    "deep copy": lambda table, group: copy.deepcopy(group).tables[0].data,
    "copy": lambda table, group: copy.copy(table).data,
    "pickle": lambda table, group: pickle.loads(pickle.dumps(table, 4)).data,
    "pickled group": lambda table, group: pickle.loads(pickle.dumps(group, 5)).tables[0].data,
    "linear": lambda table, group: ops.linear(AXES, table).T,
    "search": lambda table, group: ops.top_k(table, AXES, 1, allowed=FIRST_ROW)[0].T,
}


@pytest.mark.parametrize("calls", [0, 3])
@pytest.mark.parametrize("reader", READERS)
def test_a_reader_that_meets_half_a_write_waits_for_the_rest(backend, reader, calls):
    table, other, seen = Table.from_array(W), Table.from_array(W), []
    group = TableGroup([table])

    def read(*tables):
        with dispatch.using(backend=backend):
            for _ in range(calls):
                READERS[reader](*tables)
            warm.set()
            go.wait()
            seen.append(READERS[reader](*tables)[0].tolist())

    warm, go = threading.Event(), threading.Event()
    thread = threading.Thread(target=read, args=(table, group))
    thread.start()
    warm.wait()
    with patches.writing(table.arrays()):
        table.data[0, 0] = 5
        go.set()
        while len(patches._turns) < 2 and thread.is_alive():
            thread.join(0.001)
        bystander = threading.Thread(target=read, args=(other, TableGroup([other])))
        bystander.start()
        bystander.join()
        table.data[0, 1] = 6
    thread.join()
    assert seen == [[1, 10], [5, 6]]


@pytest.mark.parametrize("storage", [("float32", "plain"), ("int8", "split"), ("int4", "fused")])
def test_busy_readers_and_writers_tear_nothing_and_all_get_on(backend, storage):
    rows, starts = np.arange(256), np.arange(256)
    versions = [np.tile(np.float32([0, 15] * 128) * k + k, (256, 1)) for k in (1, -2)]
    whole = [version[0] for version in versions]
    table, torn, counts = Table.from_array(versions[0], *storage), [], [0] * 4

    def work(who):
        with dispatch.using(backend=backend):
            while min(counts) < 60 and not torn:
                if who < 2:
                    table.set_rows(rows, versions[counts[who] % 2])
                else:
                    found = np.rint(ops.embedding_bag(table, rows, starts))
                    torn.extend(found[(found != whole[0]).any(1) & (found != whole[1]).any(1)])
                counts[who] += 1

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    threads = [threading.Thread(target=work, args=(who,), daemon=True) for who in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    sys.setswitchinterval(interval)
    assert not torn
    assert min(counts) >= 60


def test_a_pickle_has_the_rows_of_one_moment():
    """The codes and the scales are pickled one after the other, and a write may come between."""
    table = Table.from_array(W, "int8", "split")
    before = contents(table)

    class Interrupted(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, np.dtype):
                table.set_rows([0], [[500, -500]])
            return NotImplemented

    Interrupted(file := io.BytesIO()).dump(table)
    assert contents(table) != before
    assert contents(pickle.loads(file.getvalue())) == before


def test_a_read_only_map_is_pickled_without_a_copy(tmp_path):
    Table.from_array(W).save(tmp_path / "table")
    table, buffers = Table.load(tmp_path / "table"), []
    pickled = pickle.dumps(table, 5, buffer_callback=buffers.append)
    assert np.shares_memory(np.asarray(buffers[0]), table.data)
    assert contents(pickle.loads(pickled, buffers=buffers)) == contents(table)
