"""That the stand-in catches faults, and the probe on machines that it acts out."""

import json
import re

import pytest

from support import run_script

FAULTS = {
    "none": "^$",
    "overrun": "AddressSanitizer.*WRITE of size 4",
    "shared overrun": "AddressSanitizer.*WRITE of size 4",
    "missing barrier": "the result is wrong",
    "divergent barrier": "diverge at a barrier",
    "misaligned load": "load is misaligned",
    "misaligned store": "misaligned address",
    "kernel reads host memory": "reads host memory",
    "host reads device memory": "AddressSanitizer: SEGV",
    "shuffle outside its mask": "outside its mask",
    "absent lane": "never reaches it",
    "too many threads": "cudaErrorInvalidConfiguration",
    "too much shared memory": "cudaErrorInvalidValue",
}
START = """
    import ctypes, json, os, numpy as np, dispatch
    from dispatch_cuda_stand_in import native, probe
    stand_in = ctypes.CDLL(native.library.__file__)
"""


def run(script, status=0, **env):
    return run_script(START + script, env=env, status=status)


def plant(fault, status, **env):
    script = f"    probe.probe(); stand_in.run_planted({list(FAULTS).index(fault)})"
    return run(script, status, **env).stderr


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    errors = plant(fault, status=int(fault != "none"), STAND_IN_REVERSED=1)
    assert re.search(FAULTS[fault], errors, re.DOTALL)


def test_the_missing_barrier_hides_in_the_other_order():
    assert not plant("missing barrier", status=0, STAND_IN_REVERSED=0)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"STAND_IN_DRIVER": 0}, "there is no NVIDIA driver"),
        ({"STAND_IN_DRIVER": 12040}, "too old: it supports CUDA 12.4, and this plugin was built"),
        ({"STAND_IN_GPUS": 0, "CUDA_VISIBLE_DEVICES": ""}, "no GPU; CUDA_VISIBLE_DEVICES is ''"),
        ({"STAND_IN_CAPABILITY": 70}, "7.5 or later is needed, and there is 0: CPU stand-in 0"),
        ({"STAND_IN_NO_CODE": 1}, "this build cannot run on 0: CPU stand-in 0 (9.0)"),
        ({"DISPATCH_CUDA_DEVICE": 1}, "DISPATCH_CUDA_DEVICE is 1, but the GPUs are 0: "),
        ({"DISPATCH_CUDA_DEVICE": "cuda:x"}, "must be a whole number, not 'cuda:x'"),
        ({"DISPATCH_CUDA_POOL_MIB": -1}, "must be a whole number, not '-1'"),
    ],
)
def test_the_probe_says_what_is_wrong(env, reason):
    available, given, *_ = json.loads(run("    print(json.dumps(probe.probe()))", **env).stdout)
    assert not available
    assert reason in given


@pytest.mark.parametrize("env", [{"STAND_IN_CAPABILITY": 61}, {"DISPATCH_CUDA_DEVICE": 1}])
def test_a_second_gpu_is_used_without_changing_the_current_one(env):
    script = """
    assert probe.probe().device == "CPU stand-in 1"
    table = dispatch.to_device(np.ones((3, 2), np.float32), "cuda_stand_in")
    assert dispatch.to_host(dispatch.ops.embedding_bag(table, [[0, 1]])).tolist() == [[2, 2]]
    del table
    assert stand_in.current_gpu() == 0
    """
    run(script, STAND_IN_GPUS=2, **env)


@pytest.mark.parametrize(("env", "chosen"), [({}, 2), ({"DISPATCH_CUDA_DEVICE": 1}, 1)])
def test_a_rank_gets_the_gpu_that_it_has_made_current(env, chosen):
    script = "    stand_in.set_gpu(2); print(probe.probe().device, stand_in.current_gpu())"
    assert run(script, STAND_IN_GPUS=3, **env).stdout == f"CPU stand-in {chosen} 2\n"


@pytest.mark.parametrize("is_started", [False, True])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_another_librarys_cache_makes_way_when_memory_runs_out(library, is_started):
    script = f"""
    import sys, types
    probe.probe() if {is_started} else native.library.Survey()
    stand_in.allocate.restype = ctypes.c_void_p
    cached = [ctypes.c_void_p(stand_in.allocate((1 << 20) - 9000 * {is_started}))]
    assert cached[0]
    free = lambda: cached and stand_in.release(cached.pop())
    pool = types.SimpleNamespace(empty_cache=free, free_all_blocks=free)
    pool.cuda, pool.get_default_memory_pool = pool, lambda: pool
    sys.modules[{library!r}] = pool
    assert probe.probe().available
    kept = native.library.Buffer(600_000)
    print("it fits")
    native.library.Buffer(600_000)
    """
    done = run(script, status=1, STAND_IN_MEMORY=1 << 20)
    assert done.stdout == "it fits\n"
    assert "MemoryError: CPU stand-in 0 is out of memory" in done.stderr


def test_cached_blocks_make_way_when_memory_runs_out():
    script = """
    for size in (600_000, 700_000, 800_000):
        dispatch.to_device(np.zeros(size, np.uint8), "cuda_stand_in")
    """
    run(script, STAND_IN_MEMORY=1 << 20, DISPATCH_CUDA_POOL_MIB=1)


def test_a_lost_gpu_is_an_error_and_arrays_can_still_be_dropped():
    script = """
    table = dispatch.to_device(np.ones((3, 2), np.float32), "cuda_stand_in")
    os.environ["STAND_IN_LOST"] = "1"
    dispatch.ops.embedding_bag(table, [[0]])
    """
    last_line = run(script, status=1).stderr.splitlines()[-1]
    assert "BackendError" in last_line
    assert last_line.endswith("(cudaErrorIllegalAddress); this process cannot use the GPU again")
