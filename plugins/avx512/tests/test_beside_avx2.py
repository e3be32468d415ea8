"""Both x86-64 plugins in one process. `make test-avx512` runs these on any x86-64 CPU."""

import sys

import numpy as np
import pytest

import dispatch
import support

BOTH = ("avx2", "avx512")
pytestmark = pytest.mark.skipif(
    "avx512" not in support.CPU_BACKENDS, reason="`make test-avx512` runs these"
)


def bags_of(rng, dim, dtype="int8", bags=64):
    table = dispatch.Table.from_array(rng.standard_normal((300, dim)), dtype)
    return table, rng.integers(0, 300, (bags, 20))


@pytest.mark.parametrize("threads", [1, 2, 64])
@pytest.mark.parametrize("bags", [1, 64, 512, 8192])
@pytest.mark.parametrize(
    ("dim", "faster"), [(8, "avx2"), (10, "avx2"), (64, "avx512"), (384, "avx512")]
)
def test_a_bag_goes_to_the_plugin_that_suits_its_width(rng, dim, faster, bags, threads):
    with dispatch.using(threads=threads, tuning="off"):
        choice = dispatch.explain("embedding_bag", *bags_of(rng, dim, bags=bags))
    assert (choice.backend, choice.reason) == (faster, "lowest estimate")
    (slower,) = (other for other in choice.candidates if other.backend in {*BOTH} - {faster})
    assert slower.reason.startswith("estimated at")


@pytest.mark.parametrize("rows", [1, 16, 256])
def test_products_and_quantization_go_to_the_wider_plugin(rows):
    a, b = np.ones((rows, 512), np.float32), np.ones((512, 512), np.float32)
    calls = [
        ("gemm", a, dispatch.pack(b)),
        ("gemm_int8", a.astype(np.uint8), dispatch.pack(b.astype(np.int8))),
        ("quantize_rowwise", a, 8),
    ]
    with dispatch.using(tuning="off"):
        assert [dispatch.explain(*call).backend for call in calls] == ["avx512"] * 3


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "int4", "int2"])
def test_bags_have_the_same_bits_on_both_at_every_width(rng, dtype):
    for dim in (*range(1, 34), *range(40, 420, 16), *range(48, 420, 16), 515):
        table, bags = bags_of(rng, dim, dtype, bags=2)
        weights = rng.standard_normal(bags.shape, np.float32)
        for options in ({}, {"mode": "max"}, {"per_sample_weights": weights}):
            for ids in (bags, bags.astype(np.int32)):
                narrow, wide = (
                    dispatch.call("embedding_bag", table, ids, backend=name, **options)
                    for name in BOTH
                )
                assert narrow.tobytes() == wide.tobytes(), (dim, list(options))


def test_the_tuner_races_both_and_its_winner_runs(rng, tmp_path):
    problem = bags_of(rng, 64)
    with dispatch.using(cache_dir=tmp_path, threads=1):
        dispatch.tune("embedding_bag", *problem)
        choice = dispatch.explain("embedding_bag", *problem)
    assert choice.reason == "measured fastest, tuned"
    (loser,) = (c for c in choice.candidates if c.backend in {*BOTH} - {choice.backend})
    assert loser.reason.startswith("measured at")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_they_share_one_pool_and_one_limit():
    script = """
        import os, numpy as np, dispatch, threadpoolctl
        table, bags = np.ones((500, 64), np.float32), np.zeros((2000, 40), np.int64)
        def threads_after_both():
            for name in ("avx512", "avx2"):
                assert (dispatch.call("embedding_bag", table, bags, backend=name) == 40).all()
                try:  # A worker's fault reaches the caller, whichever plugin started the worker.
                    dispatch.call("embedding_bag", table, bags + 500, backend=name)
                except IndexError:
                    print(len(os.listdir("/proc/self/task")))
        dispatch.explain("embedding_bag", table, bags)
        with threadpoolctl.threadpool_limits(1):
            threads_after_both()
        threads_after_both()
        pools = threadpoolctl.ThreadpoolController().select(user_api="dispatch").info()
        print(*sorted(f"{pool['internal_api']}={pool['num_threads']}" for pool in pools))
    """
    env = {"DISPATCH_NUM_THREADS": 4, "OPENBLAS_NUM_THREADS": 1, "DISPATCH_DISABLE": "plain"}
    output = support.run_script(script, env=env).stdout.split()
    assert output == ["1", "1", "4", "4", "avx2=4", "avx512=4"]
