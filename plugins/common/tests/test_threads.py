"""The pool, and calls that meet other threads and forks. These also run emulated."""

import concurrent.futures
import os
import sys
import sysconfig
import textwrap
import threading

import numpy as np
import pytest
import threadpoolctl

import dispatch
import support

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc or sets affinity")
# A call large enough for four threads, in a new process that has loaded no plugin yet.
PRELUDE = """
import os, signal, threading, numpy as np, dispatch
rng = np.random.default_rng(0)
table = rng.random((500, 64), np.float32)
bags = rng.integers(0, 500, (600, 40))
def pool(bags=bags):
    return dispatch.call("embedding_bag", table, bags, backend={backend!r}).tobytes()
def tasks():
    return set(os.listdir("/proc/self/task"))
"""


def run(backend, script):
    env = {"DISPATCH_NUM_THREADS": 4, "OPENBLAS_NUM_THREADS": 1}
    source = PRELUDE.format(backend=backend) + textwrap.dedent(script)
    return support.run("-W", "ignore::DeprecationWarning", "-c", source, env=env).stdout.split()


@pytest.fixture
def problem(rng):
    return dispatch.Table.from_array(rng.standard_normal((500, 72)), "int4"), rng.integers(
        0, 500, (600, 40)
    )


def test_the_thread_count_changes_no_bit(cpu_backend, problem):
    results = set()
    for threads in (1, 2, 3, 7):
        with dispatch.using(backend=cpu_backend, threads=threads):
            results.add(dispatch.ops.embedding_bag(*problem, mode="mean").tobytes())
    assert len(results) == 1


@linux_only
def test_threads_start_at_first_need_and_then_sleep(cpu_backend):
    script = """
        import time
        before = tasks()
        pool(bags[:1])
        print(len(tasks() - before))
        pool()
        workers = tasks() - before
        print(len(workers))
        signal.alarm(300)
        while {open(f"/proc/self/task/{task}/stat").read().split()[2] for task in workers} != {"S"}:
            time.sleep(0.01)
    """
    assert run(cpu_backend, script) == ["0", "3"]


@linux_only
def test_one_cpu_of_affinity(cpu_backend):
    script = """
        import subprocess, sys
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        print(len({pool() for _ in range(20)}), flush=True)
        del os.environ["DISPATCH_NUM_THREADS"]
        subprocess.run([sys.executable, "-c", "import dispatch; print(dispatch.get_num_threads())"])
    """
    assert run(cpu_backend, script) == ["1", "1"]


def test_threadpoolctl_sees_and_limits_the_pool(cpu_backend, fresh_dispatch):
    dispatch.set_num_threads(3)
    pools = threadpoolctl.ThreadpoolController().select(user_api="dispatch").info()
    assert [pool["num_threads"] for pool in pools if pool["internal_api"] == cpu_backend] == [3]
    with threadpoolctl.threadpool_limits(1):
        assert dispatch.get_num_threads() == 1
    assert dispatch.get_num_threads() == 3


@linux_only
@pytest.mark.parametrize(("limits", "inside"), [("1", 1), ("{'dispatch': 2}", 2), ("1, 'blas'", 4)])
def test_threadpool_limits_hold_once_the_plugins_are_loaded(cpu_backend, limits, inside):
    script = f"""
        from threadpoolctl import threadpool_limits
        dispatch.call("lengths_to_offsets", [1], backend="numpy")
        with threadpool_limits({limits}):
            others = tasks()  # The BLAS may have started some.
            pool()
            print(len(tasks() - others))
        pool()
        print(len(tasks() - others))
    """
    assert run(cpu_backend, script) == [str(inside - 1), "3"]


def test_eight_threads_call_at_once(cpu_backend, problem):
    table, bags = problem

    def pooled(shift):
        with dispatch.using(backend=cpu_backend, threads=3):
            return dispatch.ops.embedding_bag(table, (bags + shift % 8) % 500).tobytes()

    alone = list(map(pooled, range(8)))
    with concurrent.futures.ThreadPoolExecutor(8) as executor:
        assert list(executor.map(pooled, range(48))) == alone * 6


@pytest.mark.parametrize("options", [{}, {"padding_idx": 7}, {"bounds": "skip"}])
def test_another_thread_rewrites_indices_and_offsets(cpu_backend, options):
    table, grad = np.ones((8, 64), np.float32), np.ones((400, 64), np.float32)
    indices, offsets = np.zeros(16_000, np.int64), np.arange(0, 16_001, 40)
    bounds = options.get("bounds", "raise")
    calls = (
        lambda: dispatch.ops.embedding_bag(table, indices, offsets[:-1], **options),
        lambda: dispatch.ops.table_batched_embedding_bag([table], indices, offsets, bounds=bounds),
        lambda: dispatch.ops.embedding_bag_backward(table, indices, offsets[:-1], grad, **options)[
            1
        ],
        lambda: dispatch.ops.jagged_to_padded_dense(indices, offsets, 400) % 2**40,
    )
    done = threading.Event()

    def rewrite():
        while not done.wait(1e-5):
            indices[::997] = offsets[200] = 2**40
            done.wait(1e-5)
            indices[::997], offsets[200] = 0, 8000

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        with dispatch.using(backend=cpu_backend, threads=3):
            for call in calls * 15:
                try:
                    result = call()
                except (IndexError, ValueError) as error:
                    assert "position" in str(error) or "another thread" in str(error)
                else:  # Only whole rows of ones can have been read.
                    assert (result == np.round(result[:, :1])).all()
                    assert 0 <= result.min() <= result.max() <= len(indices)
    finally:
        done.set()
        writer.join()


@pytest.mark.skipif(
    "QEMU_CPU" in os.environ, reason="QEMU aborts when a forked child starts threads"
)
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_forked_child_gets_the_same_result(cpu_backend, is_busy):
    script = f"""
        wanted = pool()
        def keep_calling():
            while {is_busy}:
                pool()
        threading.Thread(target=keep_calling, daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                signal.alarm(300)
                os._exit(pool() != wanted)
            print(os.waitpid(child, 0)[1])
    """
    assert run(cpu_backend, script) == ["0"] * 10


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="it needs free threading"
)
def test_small_calls_from_many_threads_leave_the_gil_off(cpu_backend):
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        def differs(count):  # Each count teaches the guard while the others run theirs.
            return len({pool(bags[:count]) for _ in range(2000)}) != 1
        with ThreadPoolExecutor(8) as executor:
            print(any(executor.map(differs, range(1, 9))), sys._is_gil_enabled())
    """
    assert run(cpu_backend, script) == ["False", "False"]
