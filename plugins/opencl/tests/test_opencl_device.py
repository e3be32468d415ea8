"""The device's memory, its errors, threads, forking and timers."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
import support
from dispatch.arrays.reading import bfloat16
from dispatch.testing import check
from support import W

pytestmark = pytest.mark.usefixtures("device")


def moved(value):
    return dispatch.to_device(value, "opencl")


def assert_it_still_works():
    assert dispatch.ops.embedding_bag(moved(W), [[1, 3]]).to_host().tolist() == [[10, 100]]


@pytest.mark.parametrize("op", ["embedding_bag", "table_batched_embedding_bag"])
def test_the_kit_in_brief(op):
    """`make test-opencl` runs all of it."""
    (report,) = check("opencl", [op], brief=True, strict=True)
    assert report.failures == []
    assert report.passed > 50


@pytest.mark.parametrize("dtype", ["float32", ">i4", "S3", "datetime64[s]", "bool", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_any_array_comes_back_unchanged(dtype, shape):
    array = np.ones(shape, np.int8).astype(bfloat16() if dtype == "bfloat16" else dtype)
    assert_array_equal(dispatch.to_host(moved(array)), array)


def test_an_upload_is_a_copy():
    array = W.copy()
    resident = moved(array)
    array[:] = 0
    assert_array_equal(resident.to_host(), W)


def test_views_share_memory():
    square = moved(np.ones((4, 4), np.float32))
    with pytest.raises(ValueError, match="out shares memory"):
        dispatch.ops.gemm(square, square, out=square.reshape((16,)).reshape((4, 4)))
    with pytest.raises(ValueError, match=r"cannot be reshaped to \(5,\)"):
        square.reshape((5,))


def test_memory_is_freed_with_its_array(device):
    gc.collect()
    before = device.used_bytes
    array = moved(np.ones((64, 64), np.float32))
    view = array.reshape((4096,))
    group, packed = moved((dispatch.TableGroup([W.copy() for _ in range(40)]), dispatch.pack(W)))
    dispatch.ops.table_batched_embedding_bag(group, [0] * 40, range(41))
    dispatch.ops.gemm(W.T.copy(), packed)
    del array, group, packed
    assert device.used_bytes == before + 64 * 64 * 4
    del view
    assert device.used_bytes == before


def test_a_table_past_the_buffer_limit(device, monkeypatch, fresh_dispatch):
    monkeypatch.setattr(device, "largest_buffer_bytes", 1000)
    table = np.ones((100, 8), np.float32)
    with pytest.raises(MemoryError, match="3,200 bytes is past the limit of 1,000"):
        moved(table)
    with pytest.raises(dispatch.BackendError, match="past the limit of 1,000 bytes"):
        dispatch.call("embedding_bag", table, [[0]], backend="opencl")
    with dispatch.using(prefer="opencl"):
        assert dispatch.explain("embedding_bag", table, [[0]]).backend != "opencl"
    assert_it_still_works()


def test_a_result_past_the_real_limit(device):
    with pytest.raises(MemoryError, match="past the limit"):
        dispatch.ops.jagged_to_padded_dense(moved(W), [0, 4], device.largest_buffer_bytes)
    assert_it_still_works()


def test_running_out_of_memory(device, monkeypatch):
    gc.collect()
    monkeypatch.setattr(device, "memory_bytes", device.used_bytes + 10_000)
    cycle = [moved(np.zeros(6000, np.uint8))]
    cycle.append(cycle)
    with pytest.raises(MemoryError, match="out of memory: 6,000 more bytes do not fit"):
        moved(np.zeros(6000, np.uint8))
    assert_it_still_works()
    del cycle
    assert moved(np.zeros(6000, np.uint8)).nbytes == 6000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.host
def test_a_driver_that_really_runs_out(device):
    if device.kind != "cpu":
        pytest.skip("only a CPU's memory can be limited from here")
    done = support.run_script("""
        import resource, numpy as np, dispatch
        values = dispatch.to_device(np.ones((2, 64), np.float32), "opencl")
        padded = lambda rows: dispatch.ops.jagged_to_padded_dense(values, [0, 2], rows)
        padded(2**17)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**27,) * 2)
        try:
            padded(2**20)
        except MemoryError as error:
            print(error)
        # Together these are four times the limit, so they must be freed.
        print({padded(2**17).shape for _ in range(16)})
    """)
    assert "268,435,456 more bytes do not fit, and arrays hold 768 of" in done.stdout
    assert done.stdout.endswith("{(1, 131072, 64)}\n")


@pytest.mark.parametrize("call", ["Buffer", "enqueue_copy"])
@pytest.mark.parametrize(
    ("status", "error"),
    [("MEM_OBJECT_ALLOCATION_FAILURE", MemoryError), ("INVALID_CONTEXT", dispatch.BackendError)],
)
def test_a_failure_of_the_driver(device, monkeypatch, call, status, error):
    import pyopencl as cl

    def fail(*args, **kwargs):
        raise cl.RuntimeError(cl._cl._ErrorRecord(call, getattr(cl.status_code, status), ""))

    gc.collect()
    device.buffers.drop_spares()
    before = device.used_bytes
    with monkeypatch.context() as patch:
        patch.setattr(cl, call, fail)
        with pytest.raises(error, match=status):
            assert_it_still_works()
    gc.collect()
    assert device.used_bytes == before
    assert_it_still_works()


def test_an_op_that_the_device_lacks():
    with pytest.raises(
        dispatch.BackendError, match="no kernel for embedding_bag_backward.*to_host"
    ):
        dispatch.ops.embedding_bag_backward(moved(W), [0], [0], W[:1])


@pytest.mark.parametrize(
    ("feature", "reason"), [("float64", "no float64"), ("subnormals", "flushes")]
)
def test_a_device_that_would_give_other_bytes_is_refused(device, monkeypatch, feature, reason):
    monkeypatch.setattr(device, "features", tuple(set(device.features) - {feature}))
    with pytest.raises(dispatch.BackendError, match=reason):
        dispatch.explain("quantize_rowwise", np.ones((2, 2)), backend="opencl")


def test_threads_get_their_own_results_and_errors(rng):
    values = rng.integers(0, 9, (50, 24)).astype(np.float32)
    table, packed = moved((values, dispatch.pack(values.T)))

    def work(seed):
        for ids in np.random.default_rng(seed).integers(0, 50, (100, 16, 3)):
            if seed % 2:
                with pytest.raises(IndexError, match=f"{50 + seed} at position 0"):
                    dispatch.ops.embedding_bag(table, [[50 + seed]] * 16)
            result = dispatch.ops.gemm(dispatch.ops.embedding_bag(table, ids), packed)
            assert_array_equal(result.to_host(), values[ids].sum(axis=1) @ values.T)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_forked_child_gets_an_error_and_exits():
    done = support.run_script("""
        import os, signal, sys, numpy as np, dispatch
        table = dispatch.to_device(np.ones((2, 2), np.float32), "opencl")
        pool = lambda: dispatch.ops.embedding_bag(table, [[0, 1]]).to_host()
        pool()
        if os.fork() == 0:
            signal.alarm(60)
            for use in (pool, table.to_host, lambda: dispatch.ops.quantize_rowwise(table)):
                try:
                    use()
                except dispatch.BackendError as error:
                    print(error)
            print(dispatch.ops.embedding_bag(np.ones((2, 2), np.float32), [[0]]))
            sys.exit()
        print("status", os.wait()[1], pool())
    """)
    assert done.stdout.count('start workers with "spawn"') == 3
    assert done.stdout.endswith("[[1. 1.]]\nstatus 0 [[2. 2.]]\n")


def test_marks_follow_the_queue_and_do_not_wait(device):
    import pyopencl as cl

    gate = cl.UserEvent(device.context)
    start = device.mark()
    cl.enqueue_barrier(device.queue, [gate])
    end = device.mark()
    is_done = end.command_execution_status == cl.command_execution_status.COMPLETE
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert not is_done
    assert device.elapsed_us(start, end) > 0
