"""The plugin has no code for the tuner or the profiler, and gets both."""

import json
import subprocess
import sys

import numpy as np

import dispatch


def test_its_kernel_races_in_a_core_op(tmp_path):
    with dispatch.using(cache_dir=tmp_path):
        outcome = dispatch.tune("embedding_bag", np.eye(8, dtype="float32"), [[1, 2]], budget=60)
    assert {"scipy", "numpy"} <= {each.backend for each in outcome.contenders if each.us}


def test_its_op_is_profiled_and_then_tuned_from_the_profile(tmp_path, monkeypatch):
    bags = np.random.default_rng(0).integers(0, 100, (64, 10))
    with dispatch.profile() as report:
        dispatch.call("multi_hot", bags, columns=100, backend="scipy")
    (row,) = report.rows
    assert (row.name, row.shapes, row.kernel) == ("multi_hot", "int64[64, 10]", "multi_hot_scipy")
    assert row.bytes == bags.nbytes + 4 * 64 * 100

    report.save(tmp_path / "profile.json")
    monkeypatch.setenv("DISPATCH_CACHE_DIR", str(tmp_path))
    command = ["tune", "--from-profile", tmp_path / "profile.json", "--json"]
    output = subprocess.check_output([sys.executable, "-m", "dispatch", *command])
    (result,) = json.loads(output)["results"]
    assert {each["backend"] for each in result["contenders"] if each["us"]} == {"scipy", "numpy"}
    with dispatch.using(cache_dir=tmp_path):
        choice = dispatch.explain("multi_hot", bags, columns=100)
    assert choice.tuned and choice.backend == result["after"]["backend"]
