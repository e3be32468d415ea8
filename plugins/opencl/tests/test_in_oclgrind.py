"""The kernels in the Oclgrind simulator, which reports overruns, misalignment and races.

`make test-opencl` runs this file; it is too slow for `make test`. Oclgrind also lacks exact
division and FMA, so it runs the code that stands in for them.
"""

import shutil
from pathlib import Path

import pytest

import support

pytestmark = pytest.mark.oclgrind

HERE = Path(__file__).parent
KIT = """
from dispatch.testing import check

for report in check("opencl", brief=True, strict=True):
    print(report.op, report.passed, report.failures or "ok")
"""
TWO_CALLS = """
import pathlib, sys, dispatch, dispatch_opencl.programs

dispatch_opencl.programs.SOURCES = pathlib.Path(sys.argv[1])
dispatch.call("dequantize_per_tensor", [1, 2, 3], 0.5, 0, backend="opencl")
dispatch.call("lengths_to_offsets", [1, 2, 3], backend="opencl")
"""
SOURCES = HERE.parent / "dispatch_opencl" / "cl"


@pytest.fixture
def simulate(tmp_path):
    """Run Python in Oclgrind, and return its output and the reports. Oclgrind itself exits 0."""
    if not shutil.which("oclgrind"):
        support.missing("oclgrind is not installed")

    def run(*arguments):
        log = tmp_path / "oclgrind.log"
        prefix = ["oclgrind", "--data-races", "--max-errors", "20", "--log", log]
        env = {"DISPATCH_OPENCL_DEVICE": "oclgrind"}
        done = support.run(*arguments, prefix=prefix, env=env, cwd=support.ROOT)
        return done.stdout, log.read_text()

    return run


def test_the_kit_passes_with_no_report(simulate):
    output, reports = simulate("-c", KIT)
    assert reports == ""
    assert len(output.splitlines()) == 15
    assert all(line.endswith(" ok") for line in output.splitlines()), output


def test_the_paths_beyond_the_kit_pass_with_no_report(simulate):
    files = [HERE / f"test_opencl_{topic}.py" for topic in ("kernels", "lookups", "faults", "gemm")]
    output, reports = simulate("-m", "pytest", "-q", "-p", "no:cacheprovider", *files)
    assert reports == ""
    assert "skipped" not in output


@pytest.mark.parametrize(
    ("file", "right", "wrong", "report"),
    [
        # A read of lanes that are then dropped: no result can show it.
        ("values.cl", "if (count < CHUNK)", "if (false)", "Invalid read"),
        ("basics.cl", "lane < count", "lane <= count", "Invalid write"),
        ("lengths_to_offsets.cl", "barrier(CLK_LOCAL_MEM_FENCE)", "", "data race"),
    ],
)
def test_a_planted_fault_is_reported(simulate, tmp_path, file, right, wrong, report):
    sources = Path(shutil.copytree(SOURCES, tmp_path / "cl"))
    text = (sources / file).read_text()
    assert right in text
    (sources / file).write_text(text.replace(right, wrong, 1))
    assert report in simulate("-c", TWO_CALLS, sources)[1]
