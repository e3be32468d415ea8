"""A long search beside signals and writers. Nothing here depends on how fast it is."""

import signal
import threading

import numpy as np
import pytest

import dispatch
import support
from dispatch.ops import top_k
from dispatch.runtime import patches

# Hours of work, in no memory.
ENDLESS = np.broadcast_to(np.ones(64, np.float32), (1 << 36, 64))
needs_alarms = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it has no alarms")


@needs_alarms
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_search_and_frees_the_table(backend, threads):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with dispatch.using(threads=threads), pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            top_k(ENDLESS, ENDLESS[:9], 3)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert not patches._turns


def test_a_writer_has_its_turns_during_a_search_and_python_still_exits(backend):
    printed = support.run_script(f"""
        import threading, time, numpy as np, dispatch
        from dispatch.runtime import patches

        row = np.ones((1, 64), np.float32)
        endless = np.broadcast_to(row, (1 << 36, 64))
        search = lambda: dispatch.ops.top_k(endless, row, 3, backend={backend!r})
        (thread := threading.Thread(target=search, daemon=True)).start()
        for value in range(5):
            while not patches._turns:
                time.sleep(0.001)
            dispatch.TableGroup([row]).tables[0].set_rows([0], row * 0 + value)
        print(thread.is_alive(), row[0, 0])
    """).stdout
    assert printed.split() == ["True", "4.0"]


@pytest.mark.parametrize("storage", [("float32", "plain"), ("int8", "split"), ("int4", "fused")])
def test_a_search_beside_a_writer_runs_once_and_sees_whole_rows(backend, storage, monkeypatch):
    """Both versions of a row score 0, and nearly any mixture of them scores more for one query."""
    rows = np.arange(0, 8192, 2)
    versions = [np.tile(np.float32([15, -15] * 16) * sign, (len(rows), 1)) for sign in (1, -2)]
    table = dispatch.Table.from_array(np.repeat(versions[0], 2, 0), *storage)
    queries = np.outer([1, -1] * 16, np.r_[np.ones(16), -np.ones(16)] * ([1, 0] * 16))
    queries[2:4] = np.ones(32) * [[1], [-1]]
    stop, writes, reruns = threading.Event(), [], []

    def write():
        while not stop.is_set():
            writes.append(table.set_rows(rows, versions[len(writes) % 2]))

    def spy(spans, writes, wanted=None):
        reruns.append(not writes and wanted is None and len(spans) > len(table.arrays()))
        return turn(spans, writes, wanted)

    turn = patches._turn
    monkeypatch.setattr(patches, "_turn", spy)
    (thread := threading.Thread(target=write)).start()
    try:
        while len(writes) < 20:
            assert np.abs(top_k(table, np.tile(queries, (4, 1)), 2)[0]).max() < 1e-3
    finally:
        stop.set()
        thread.join()
    assert not any(reruns)
