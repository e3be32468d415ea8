"""`python -m benchmarks --save`, on a suite whose figures are handed in."""

import importlib
import json
import sys
import types

import pytest
from click.testing import CliRunner

import support
from dispatch.tuning.timing import Timing


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Takes each row's ratio and each cost's value, and gives what the suite's file then holds."""
    monkeypatch.syspath_prepend(support.ROOT)
    command = importlib.import_module("benchmarks.__main__")
    harness = importlib.import_module("benchmarks.harness")
    monkeypatch.setattr(command.dispatch, "get_num_threads", lambda: 2)

    def run(ratios, *options, costs=(), cpu="one", status=0):
        def row(name, ratio):
            timings = {harness.OURS: Timing(1, 0), "slow": Timing(99, 0), "peer": Timing(ratio, 0)}
            return harness.Row(name, 1, lambda threads: timings)

        suite = types.SimpleNamespace(
            rows=lambda: (row(*pair) for pair in ratios.items()),
            costs=lambda: (harness.Cost(name, 1, 2, "s") for name in costs),
        )
        monkeypatch.setitem(sys.modules, "benchmarks.suites.calls", suite)
        monkeypatch.setattr(command, "facts", lambda: {"cpu": cpu, "backend": "any"})
        result = CliRunner().invoke(command.main, ["calls", "--save", str(tmp_path), *options])
        assert result.exit_code == status, result.output
        saved = json.loads((tmp_path / "calls.json").read_text())
        rows = {f"{row['name']}{row['threads']}": row["ratio"] for row in saved["rows"]}
        return rows, [cost["name"] for cost in saved["costs"]]

    return run


def test_part_of_a_suite_replaces_just_its_rows(run):
    run({"a": 2, "b": 3}, costs=["x"])
    assert run({"a": 4}, "-k", "a") == ({"a1": 4, "a2": 4, "b1": 3, "b2": 3}, ["x"])
    assert run({"a": 5}, "--threads", "2") == ({"a1": 4, "a2": 5, "b1": 3, "b2": 3}, ["x"])
    assert run({"a": 6}, "-k", "costs", costs=["y"]) == (
        {"a1": 4, "a2": 5, "b1": 3, "b2": 3},
        ["y"],
    )


def test_a_whole_suite_drops_what_no_longer_exists(run):
    run({"a": 2, "b": 3}, costs=["x", "y"])
    assert run({"b": 4}, costs=["y"]) == ({"b1": 4, "b2": 4}, ["y"])


def test_a_run_that_fails_keeps_its_finished_rows_and_the_old_ones(run):
    run({"a": 2, "b": 3})
    assert run({"a": 4, "b": None}, status=1)[0] == {"a1": 4, "a2": 4, "b1": 3, "b2": 3}


def test_one_file_never_mixes_two_machines(run):
    before = run({"a": 2, "b": 3})
    assert run({"a": 4, "b": 4}, "-k", "a", cpu="other", status=1) == before
    assert run({"a": 4, "b": None}, cpu="other", status=1)[0] == {"a1": 4, "a2": 4}
