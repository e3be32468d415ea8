"""A deferred call does not wait, and a warm call allocates nothing. Planted faults show that these
checks can fail."""

import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
import support
from dispatch import ops

pytestmark = pytest.mark.usefixtures("device")
TABLE = np.float32([1, 2, 4, 8]).repeat(8).reshape(4, 8)


def moved(value):
    return dispatch.to_device(value, "opencl")


@pytest.fixture
def table():
    return moved(TABLE)


@pytest.fixture
def model(table):
    """Calls on device and host bags of `size` indices, which upload, scan and normalize too."""
    group, lengths = dispatch.TableGroup([table, table]), moved(np.array([300, 0]))

    def run(size=300):
        ids = np.arange(size) % 4
        ops.embedding_bag(table, ids, [0, 1], l2_normalize=True, out_dtype="float16")
        ops.table_batched_embedding_bag(group, np.arange(300) % 4, lengths=lengths)
        ops.table_batched_embedding_bag(group, ids, [0, 1, size], mode=["max", "sum"])

    return run


@contextlib.contextmanager
def held_queue(device, patience=60):
    """The device starts nothing in this block, so that any kind of wait for it would never end.

    It gives a list that counts those: each time that patience runs out, the queue is let go.
    """
    import pyopencl as cl

    gate, waits = cl.UserEvent(device.context), []
    cl.enqueue_barrier(device.queue, [gate])
    release = lambda: gate.set_status(cl.command_execution_status.COMPLETE)  # noqa: E731
    timer = threading.Timer(patience, lambda: (waits.append(1), release()))
    timer.start()
    try:
        yield waits
    finally:
        timer.cancel()
        timer.join()
        if not waits:
            release()


def waits_of(device, model, patience):
    model()
    device.synchronize()
    with held_queue(device, patience) as waits:
        for _ in range(20):
            model()
    return len(waits)


def allocations_of(model, monkeypatch):
    import pyopencl as cl

    model()
    made, make = [], cl.Buffer
    monkeypatch.setattr(cl, "Buffer", lambda *args: made.append(args) or make(*args))
    for size in range(290, 310):
        model(size)
    return len(made)


def test_a_deferred_call_does_not_wait(device, model, deferred):
    assert waits_of(device, model, 60) == 0


def test_an_immediate_call_does(device, model):
    assert waits_of(device, model, 0.2) == 1


def test_a_planted_wait_is_counted(device, model, deferred, monkeypatch):
    import pyopencl as cl

    def write(buffer, contents):
        cl.enqueue_copy(device.queue, buffer, contents, is_blocking=True)

    monkeypatch.setattr(device.pending_copies, "write", write)
    assert waits_of(device, model, 0.2) == 1


@pytest.mark.parametrize("checks", ["immediate", "deferred"])
def test_a_warm_call_allocates_nothing(model, monkeypatch, checks):
    with dispatch.using(checks=checks):
        assert allocations_of(model, monkeypatch) == 0


def test_a_planted_allocation_is_counted(device, model, monkeypatch):
    monkeypatch.setattr(device.buffers, "take", lambda capacity: None)
    assert allocations_of(model, monkeypatch) >= 20


def test_queued_calls_share_buffers_and_host_arrays_safely(device, table, deferred):
    ids, results = np.zeros((1, 2), np.int64), []
    with held_queue(device):
        for ids[0, 0] in range(4):
            results.append(ops.embedding_bag(ops.embedding_bag(table, ids), [[0, 0]]))
    assert [dispatch.to_host(result)[0, 0] for result in results] == [4, 6, 10, 18]


def test_spare_buffers_are_limited_and_give_way(device, monkeypatch):
    gc.collect()
    pool = device.buffers
    pool.drop_spares()
    monkeypatch.setattr(pool, "most_spare_bytes", 4096)
    arrays = [device.empty((1024,), np.uint8) for _ in range(9)]
    del arrays
    assert pool.spare_bytes == 4096
    device.empty((2048,), np.uint8)
    assert pool.spare_bytes == 2048
    monkeypatch.setattr(device, "memory_bytes", device.used_bytes + 2048)
    kept = device.empty((512,), np.uint8)
    assert (kept.nbytes, pool.spare_bytes) == (512, 0)


def test_a_large_upload_is_a_copy_in_a_buffer_of_its_own(device, monkeypatch):
    monkeypatch.setattr("dispatch_opencl.device.LARGEST_QUEUED_UPLOAD", 100)
    array, spare = TABLE.copy(), device.buffers.spare_bytes
    resident = moved(array)
    array[:] = 0
    assert resident.buffer.size == TABLE.nbytes
    assert_array_equal(resident.to_host(), TABLE)
    del resident
    assert device.buffers.spare_bytes == spare


def faults_raised(device, table):
    """The messages of two bad calls that were queued together, over the calls after them."""
    with held_queue(device):
        ops.embedding_bag(table, [[0, 7]])
        ops.embedding_bag(table, [[9]])
        assert device.take_fault() is None
    messages = []
    for _ in range(3):
        device.queue.finish()
        try:
            assert ops.embedding_bag(table, [[1]]).to_host()[0, 0] == 2
        except IndexError as error:
            messages.append(str(error))
    return messages


def test_the_next_call_raises_the_first_fault_once(device, table, deferred):
    for _ in range(2):
        (message,) = faults_raised(device, table)
        assert "embedding_bag, indices has 7 at position 1" in message


def test_a_planted_repeat_is_counted(device, table, deferred, monkeypatch):
    seen, take = [], device.faults.take

    def take_and_keep():
        seen.extend(filter(None, [take()]))
        return seen[0] if seen else None

    with monkeypatch.context() as patch:
        patch.setattr(device.faults, "take", take_and_keep)
        assert len(faults_raised(device, table)) == 3


def test_an_immediate_call_keeps_its_own_fault(device, table, monkeypatch):
    """It starts before a deferred fault is known, and neither hides the other."""
    with monkeypatch.context() as patch:
        patch.setattr(device.faults, "take", lambda: None)
        with dispatch.using(checks="deferred"):
            ops.embedding_bag(table, [[7]])
        with pytest.raises(IndexError, match="^indices has 9"):
            ops.embedding_bag(table, [[9]])
    with pytest.raises(IndexError, match="earlier call .* has 7"):
        dispatch.synchronize()


def test_one_of_many_threads_gets_the_fault(table):
    def work(thread):
        raised = 0
        with dispatch.using(checks="deferred"):
            for step in range(50):
                try:
                    result = ops.embedding_bag(table, [[thread, 9 if step == thread == 0 else 0]])
                    assert dispatch.to_host(result)[0, 0] == 2**thread + 1 or step == thread == 0
                except IndexError:
                    raised += 1
        return raised

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) == 1


def test_a_child_forked_with_work_queued_exits():
    done = support.run_script("""
        import os, signal, sys, numpy as np, pyopencl as cl, dispatch
        device = dispatch.to_device(np.ones(2), "opencl").owner
        gate = cl.UserEvent(device.context)
        cl.enqueue_barrier(device.queue, [gate])
        dispatch.to_device(np.ones(2), "opencl")
        if os.fork() == 0:
            signal.alarm(60)
            sys.exit()
        print("status", os.wait()[1])
        gate.set_status(cl.command_execution_status.COMPLETE)
    """)
    assert done.stdout == "status 0\n"
