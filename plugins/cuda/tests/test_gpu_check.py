"""As much of `make gpu-check` as runs without a GPU."""

import importlib
import time
from pathlib import Path

import pytest

import support


@pytest.fixture
def gpu_check(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    module = importlib.import_module("gpu_check")
    monkeypatch.setattr(module, "FOLDER", tmp_path)
    return module


@pytest.mark.parametrize(
    ("body", "passes"), [("pass", True), ("assert 0", False), ("pytest.skip('no')", False)]
)
def test_a_failed_or_skipped_test_fails_the_check(gpu_check, tmp_path, body, passes):
    path = tmp_path / "test_two.py"
    path.write_text(f"import pytest\ndef test_one(): pass\ndef test_other(): {body}\n")
    assert gpu_check.Jobs(tmp_path, 60).test("sample", path) is passes


def test_each_step_has_its_own_time_and_runs_after_a_failed_one(
    gpu_check, tmp_path, monkeypatch, capsys
):
    steps = {
        "hangs": lambda jobs: jobs.run("sleep", "sleep", 100) or jobs.run("late", "true"),
        "lacks a tool": lambda jobs: jobs.run("tool", tmp_path / "absent"),
        "breaks": lambda jobs: 1 / 0,
        "fails in part": lambda jobs: jobs.side_by_side(lambda c: jobs.run(c, c), ["false", "id"]),
        "works": lambda jobs: jobs.run("true", "true"),
    }
    monkeypatch.setattr(gpu_check, "STEPS", steps)
    monkeypatch.setattr(gpu_check, "STEP_SECONDS", 2)
    start = time.monotonic()
    assert not gpu_check.check(tmp_path, steps)
    assert time.monotonic() - start < 50
    output = capsys.readouterr().out
    for words in ("sleep: OUT OF TIME", "late: OUT OF TIME", "tool: NOT RUN", "id: passed"):
        assert words in output
    verdicts = [line.split(": ")[1] for line in output.splitlines()[-5:]]
    assert verdicts == [*["FAILED"] * 4, "passed"]


def test_the_torch_step_leaves_out_only_files_that_are_all_for_the_host(gpu_check, tmp_path):
    jobs, names = gpu_check.Jobs(tmp_path, 60), set()
    jobs.test = lambda name, *_, **__: names.add(name.removeprefix("torch-test_"))
    gpu_check.torch(jobs, [])
    assert {"convert", "scaling", "torchrec_batches", "tracing"} <= names
    assert "processes" not in names


def test_a_plugin_is_built_again_only_after_a_change_or_a_failure(gpu_check, tmp_path, monkeypatch):
    source = tmp_path / "plugins/cuda/src/op.cu"
    source.parent.mkdir(parents=True)
    outcomes, jobs = [True, False, True], gpu_check.Jobs(tmp_path, 60)
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    monkeypatch.setattr(gpu_check, "pip_install", lambda *_: outcomes.pop(0))
    for text, is_built, left in (("a", True, 2), ("a", True, 2), ("b", False, 1), ("b", True, 0)):
        source.write_text(text)
        assert (gpu_check.build(jobs, "cuda"), len(outcomes)) == (is_built, left)


@pytest.mark.filterwarnings("ignore")
def test_the_race_runs_on_the_cpu_with_small_shapes(monkeypatch):
    support.optional_module("torch")
    monkeypatch.syspath_prepend(support.ROOT)
    suite = importlib.import_module("benchmarks.suites.cuda")
    tables = (7, 300, 40)
    small = {
        "DEVICE": "cpu",
        "ROWS": 500,
        "BURST": 2,
        "TIMED_CALLS": 1,
        "STREAMED_ROWS": 64,
        "LOOK_UPS": [(dtype, 16, 3, *rest) for dtype, _, _, *rest in suite.LOOK_UPS],
        "GROUP_LOOK_UPS": [(tables, 16, 1)],
        "STEPS": [(tables, dim, 16, *rest) for _, dim, _, *rest in suite.STEPS],
        "PRODUCTS": [(dtype, 32, 16, 24, best) for dtype, *_, best in suite.PRODUCTS],
    }
    for name, value in small.items():
        monkeypatch.setattr(suite, name, value)
    assert len(list(suite.costs())) == 10 + 1 + 4 + 8 + 6 + 2
    for row in suite.rows():
        contest = row.make(1)
        contest.agree(contest.ours[0](), contest.peers["torch"][0]())
