"""The cache of built programs."""

import numpy as np
import pytest

import dispatch

SOURCE = """#include "step.cl"
kernel void fill(global int* out) { out[get_global_id(0)] = BASE + STEP; }
"""


@pytest.fixture
def run(device, tmp_path, monkeypatch):
    """Builds and runs a small program as a new process would: (its result, whether it compiled)."""
    import pyopencl as cl
    from dispatch_opencl import functions, programs

    (tmp_path / "fill.cl").write_text(SOURCE)
    (tmp_path / "step.cl").write_text("#define STEP 1\n")
    monkeypatch.setattr(programs, "SOURCES", tmp_path)
    stored, store = [], programs._store
    monkeypatch.setattr(programs, "_store", lambda *args: stored.append(store(*args)))

    def run(base=10, cache=tmp_path / "cache"):
        stored.clear()
        with dispatch.using(cache_dir=cache):
            built = programs.program.__wrapped__(device, "fill.cl", (("BASE", base),))
        out = device.empty((1,), np.int32)
        functions.Function(device, cl.Kernel(built, "fill"), 1)(1, out)
        return out.to_host().item(), bool(stored)

    return run


def test_a_binary_is_reused_until_its_options_or_sources_change(run, tmp_path):
    assert [run(), run(), run(20), run()] == [(11, True), (11, False), (21, True), (11, False)]
    (tmp_path / "step.cl").write_text("#define STEP 2\n")
    assert run() == (12, True)
    assert len(list((tmp_path / "cache" / "opencl").iterdir())) == 3


@pytest.mark.parametrize("kept", [0, 32, 500])
def test_a_damaged_binary_is_rebuilt(run, tmp_path, kept):
    run()
    (path,) = (tmp_path / "cache" / "opencl").iterdir()
    path.write_bytes(path.read_bytes()[:kept])
    assert [run(), run()] == [(11, True), (11, False)]


def test_a_cache_that_cannot_be_written_is_only_logged(run, tmp_path, caplog):
    assert run(cache=tmp_path / "fill.cl") == (11, True)
    assert "cannot cache the OpenCL program" in caplog.text


def test_a_failed_build_gives_the_compilers_words(run):
    with pytest.raises(dispatch.BackendError, match="(?s)cannot build fill.cl.*nonsense"):
        run("nonsense")
