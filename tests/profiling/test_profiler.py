import csv
import io
import json
import re
import threading

import numpy as np
import pytest
from click.testing import CliRunner

import dispatch
import support
from dispatch.cli import main
from dispatch.runtime import routes
from support import W, sleepy

FIXTURE = support.ROOT / "tests/stored/profile-v1.json"
IDS, OFFSETS = np.array([1, 2, 3]), np.array([0, 2])


def row_of(op, *args, **kwargs):
    with dispatch.profile() as report:
        dispatch.call(op, *args, **kwargs)
    (row,) = report.rows
    return row


def bag_row(table=W, ids=IDS, offsets=OFFSETS, **options):
    return row_of("embedding_bag", table, ids, offsets, **options)


def test_the_table_has_tvms_columns(backend):
    with dispatch.profile() as report:
        for _ in range(3):
            result = dispatch.ops.embedding_bag(W, IDS, OFFSETS)
        dispatch.call("lengths_to_offsets", IDS)
    assert result.tolist() == [[6, 60], [8, 80]]
    header, *rows, _, total_of_calls, total = [
        re.split(r"\s\s+", x) for x in report.table().splitlines()
    ]
    assert header == [
        *("Name", "Duration (us)", "Percent", "Device", "Count", "Argument Shapes", "Hash"),
        *("Layout", "Backend", "Kernel", "GB/s", "GFLOP/s", "Note"),
    ]
    bags = next(row for row in rows if row[0] == "embedding_bag")
    assert bags[3:6] == ["cpu", "3", "float32[4, 2], int64[3], int64[2]"]
    assert re.fullmatch("[0-9a-f]{16}", bags[6])
    assert bags[7:10] == [
        "row-major",
        backend,
        dispatch.explain("embedding_bag", W, IDS, OFFSETS).kernel,
    ]
    assert (total_of_calls[0], total_of_calls[-1], total[0]) == ("Sum", "4", "Total")
    assert 0 < report.rows[1].duration_us <= report.rows[0].duration_us < report.total_us


def test_warm_calls_plans_and_other_threads_are_recorded(backend):
    table = dispatch.Table.from_array(W)
    planned = dispatch.plan("embedding_bag", table, IDS, OFFSETS)

    def work():
        for _ in range(200):
            planned(table, IDS, OFFSETS)
            dispatch.call("embedding_bag", table, IDS, OFFSETS, backend=backend)

    work()
    with dispatch.profile() as report:
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        work()
        for thread in threads:
            thread.join()
    work()
    assert [row.calls for row in report.rows] == [2000]
    assert report.rows[0].flops == 2000 * 6


def test_afterwards_calls_take_the_plain_path_even_after_an_error():
    with pytest.raises(IndexError), dispatch.profile() as outer:
        with dispatch.profile() as inner:
            dispatch.call("embedding_bag", W, IDS, OFFSETS)
            assert inner.rows[0].calls == 1
        dispatch.call("embedding_bag", W, IDS, OFFSETS)
        dispatch.call("embedding_bag", W, IDS + 9, OFFSETS)
    assert routes._observer is None
    assert [row.calls for row in (*inner.rows, *outer.rows)] == [1, 2]


def test_an_inner_step_is_not_counted_twice():
    assert bag_row(offsets=None, lengths=np.array([2, 1])).name == "embedding_bag"


def test_the_hash_is_blind_to_values_spelling_and_backend(backend):
    expected = dispatch.profiling.load(FIXTURE).rows[0].hash
    assert bag_row(mode="mean").hash == expected
    assert (
        bag_row(dispatch.Table.from_array(-W), IDS[::-1].copy(), mode="mean", bounds="raise").hash
        == expected
    )
    assert (
        row_of("embedding_bag", offsets=OFFSETS, mode="mean", indices=IDS, weight=W).hash
        == expected
    )
    assert bag_row(mode="mean", out=np.empty((2, 2), np.float32)).hash == expected
    with dispatch.profile() as report:
        dispatch.plan("embedding_bag", W, IDS, OFFSETS, mode="mean")(W, IDS, OFFSETS)
    assert report.rows[0].hash == expected


def test_the_hash_sees_options_types_shapes_and_layouts():
    rows = [
        *(bag_row(), bag_row(mode="max"), bag_row(padding_idx=0), bag_row(padding_idx=1)),
        *(bag_row(W.astype(np.float16)), bag_row(ids=IDS.astype(np.int32)), bag_row(ids=IDS[:2])),
        *(bag_row(np.asfortranarray(W)), bag_row(per_sample_weights=np.ones(3, np.float32))),
        bag_row(positional_weights=np.ones(3, np.float32)),
    ]
    assert len({row.hash for row in rows}) == len(rows)
    scaled = [row_of("quantize_per_tensor", W, *numbers) for numbers in ((0.5, 0), (2, 3))]
    assert scaled[0].hash == scaled[1].hash


def test_layouts_are_told_apart():
    fused = dispatch.Table.from_array(W, "int8")
    tbe = dispatch.Table.from_packed(np.zeros((4, 8), np.uint8), 8, 2, "tbe")
    split = dispatch.Table.from_codes(np.zeros((4, 2), np.uint8), W)
    tables = (np.asfortranarray(W), np.tile(W, 2)[:, :2], fused, tbe, split)
    layouts = [bag_row(table).layout.partition(",")[0] for table in tables]
    assert layouts == ["column-major", "strided", "fused", "tbe", "split"]
    product = row_of("gemm", W.T, dispatch.pack(W))
    assert product.shapes == "float32[2, 4], float32[4, 2]"
    assert product.layout.startswith("column-major, pack")


def test_tensors_are_described_like_arrays():
    torch = support.optional_module("torch")
    row = bag_row(*map(torch.from_numpy, (W, IDS, OFFSETS)), backend="numpy")
    assert row.hash == bag_row().hash
    assert "converted" not in row.note


def notes(row):
    return [note for note in row.note.split("; ") if note and "setting up" not in note]


def test_notes_name_conversions(cpu_backend):
    with dispatch.using(backend=cpu_backend):
        assert notes(bag_row()) == notes(bag_row(ids=IDS[None], offsets=None)) == []
        assert notes(bag_row(ids=[1, 2, 3])) == ["converted indices from a list"]
        assert notes(bag_row(ids=IDS[::-1])) == ["converted indices from strided int64"]
        weighted = bag_row(per_sample_weights=np.ones(3))
        assert notes(weighted) == ["converted per_sample_weights from float64"]
        assert "copied the result into out" in bag_row(out=np.empty((2, 2), np.float32).T).note
    gradient = row_of("embedding_bag_backward", W, IDS, OFFSETS, W[:2], backend="numpy")
    assert "converted" not in gradient.note


def test_notes_name_a_missed_kernel_and_why(cpu_backend):
    assert re.search(f"missed .*{cpu_backend}: .*rows are not cont", bag_row(W.T.copy().T).note)
    assert re.search(f"missed .*{cpu_backend}.*: numpy is named", bag_row(backend="numpy").note)
    with dispatch.using(disable=support.CPU_BACKENDS):
        assert re.search(f"missed .*{cpu_backend}.*: turned off", bag_row().note)


def test_a_plugins_op_on_a_device_is_timed_by_the_device(add_plugin):
    add_plugin("op", sleepy.OP)
    add_plugin("gpu", sleepy.accelerator())
    resident = dispatch.to_device(W, "gpu")
    with dispatch.profile() as report:
        for _ in range(300):
            dispatch.call("double", resident)
    (row,) = report.rows
    assert (row.device, row.calls, row.duration_us) == ("gpu", 300, 300 * 250)
    starts = [event["ts"] for event in json.loads(report.chrome_trace())["traceEvents"][2:]]
    assert np.diff(starts).min() > 249.9
    staged = row_of("double", W, backend="gpu")
    assert staged.hash == row.hash
    assert "copied the arguments to gpu and the result back" in staged.note


def test_memory_is_bounded_and_no_array_is_kept():
    """In a process of its own, since tracemalloc also counts what other tests have left running."""
    support.run_script("""
        import json, tracemalloc, weakref
        import numpy as np, dispatch
        from dispatch.profiling import log

        log.MAX_TALLIES, log.MAX_EVENTS = 20, 50
        lengths = np.ones(4096, np.int64)
        with dispatch.profile() as report:
            first = lengths[:5].copy()
            dispatch.call("lengths_to_offsets", first)
            first = weakref.ref(first)
            assert first() is None
            dispatch.call("lengths_to_offsets", lengths[:2048])
            tracemalloc.start()
            for count in range(2049, 4096):
                dispatch.call("lengths_to_offsets", lengths[:count])
            grown = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
        assert grown < 100_000, grown
        assert len(report.rows) == 21 and sum(row.calls for row in report.rows) == 2049
        assert json.loads(report.chrome_trace())["otherData"] == {"earlier_calls": 1999}
    """)


def test_exports():
    with dispatch.profile() as report:
        bag_row(), bag_row()
    (line,) = csv.DictReader(io.StringIO(report.csv()))
    assert (line["Count"], line["Argument Shapes"]) == ("2", report.rows[0].shapes)
    assert float(line["Duration (us)"]) == pytest.approx(report.rows[0].duration_us)
    loaded = dispatch.profiling.loads(report.json())
    for form in ("table", "csv", "json", "chrome_trace"):
        assert getattr(loaded, form)() == getattr(report, form)()
    first, second = (e for e in json.loads(report.chrome_trace())["traceEvents"] if e["ph"] == "X")
    assert 0 < first["ts"] < first["ts"] + first["dur"] < second["ts"] < report.total_us
    with dispatch.profile() as empty:
        pass
    assert "Sum" in dispatch.profiling.loads(empty.json()).table()


def test_format_1_opens_and_can_be_tuned(fresh_dispatch, monkeypatch, tmp_path):
    monkeypatch.setenv("DISPATCH_CACHE_DIR", str(tmp_path))
    (row,) = dispatch.profiling.load(FIXTURE).rows
    assert (row.name, row.calls, row.shapes) == (
        "embedding_bag",
        2,
        "float32[4, 2], int64[3], int64[2]",
    )
    CliRunner().invoke(main, ["tune", "--from-profile", str(FIXTURE), "--backend", "numpy"])
    assert dispatch.explain("embedding_bag", W, IDS, OFFSETS, mode="mean", backend="numpy").tuned


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "format 2.*upgrade"),
        ('"calls": 2', '"calls": "2"', "calls in row 1"),
        ("107420.779", "NaN", "total_us is nan"),
        ("131.176", "Infinity", "an event's time is inf"),
        ('"rows"', '"lines"', "lacks 'rows'"),
        ("{", "", "not a profile in JSON"),
    ],
)
def test_a_bad_profile_is_named(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text(FIXTURE.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=f"bad.json: .*{message}"):
        dispatch.profiling.load(tmp_path / "bad.json")


SCRIPT = """
import os, sys, threading, numpy, dispatch, neighbour
def main():
    table = numpy.ones((4, 2), "float32")
    dispatch.call("embedding_bag", table, numpy.arange(3), numpy.arange(2), mode="mean")
    dispatch.call("lengths_to_offsets", [1, 2])
if __name__ == "__main__":
    print(sys.argv[1:])
    os.chdir("/")
    if "fail" in sys.argv:
        main()
        raise KeyError("mine")
    threading.Timer(0.05, main).start()
"""


@pytest.mark.parametrize(("arguments", "status"), [(["-o", "--help"], 0), (["fail"], 1)])
def test_the_command_runs_a_script_and_compares(tmp_path, arguments, status):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/neighbour.py").touch()
    (tmp_path / "code/script.py").write_text(SCRIPT)
    outputs = ("-o", "a.json", "-o", "a.csv", "-o", "a.trace.json")
    done = support.run_dispatch(
        "profile", *outputs, "code/script.py", *arguments, cwd=tmp_path, status=status
    )
    assert done.stdout.startswith(f"{arguments}\nName")
    assert ("KeyError: 'mine'" in done.stderr) == bool(status) and "runpy" not in done.stderr
    assert (tmp_path / "a.csv").read_text().startswith("Name,Duration (us),")
    assert "traceEvents" in json.loads((tmp_path / "a.trace.json").read_text())
    compare = ["profile", "--compare", str(tmp_path / "a.json"), str(FIXTURE)]
    matches = {
        m["name"]: m for m in json.loads(CliRunner().invoke(main, [*compare, "--json"]).output)
    }
    bags = matches["embedding_bag"]
    assert (bags["a"]["calls"], bags["b"]["calls"]) == (1, 2)
    assert bags["speedup"] == bags["a"]["us_per_call"] / bags["b"]["us_per_call"]
    assert matches["lengths_to_offsets"]["b"] is None
    assert f"{bags['speedup']:.2f}x" in CliRunner().invoke(main, compare).output


def test_json_has_the_standard_output_to_itself(tmp_path):
    (tmp_path / "script.py").write_text(
        "import atexit, os, dispatch\n"
        "print('python'); os.system('echo child'); atexit.register(print, 'last')\n"
        "dispatch.ops.lengths_to_offsets([1, 2])\n"
    )
    done = support.run_dispatch("profile", "--json", tmp_path / "script.py")
    assert [row.name for row in dispatch.profiling.loads(done.stdout).rows] == [
        "lengths_to_offsets"
    ]
    assert sorted(done.stderr.split()) == ["child", "last", "python"]


def test_the_command_checks_its_output_before_it_runs(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("raise SystemExit(7)")
    for output, message in (
        (tmp_path / "no/a.json", "does not exist"),
        (script, "overwrite the script"),
    ):
        result = CliRunner().invoke(main, ["profile", "-o", str(output), str(script)])
        assert result.exit_code == 1 and message in result.output


def test_an_option_of_any_type_is_bound_in_a_plan_and_hashed():
    calls = [("jagged_to_padded_dense", np.ones(1, complex), [0, 0, 1], 1, pad) for pad in (1j, 2j)]
    with dispatch.profile() as report:
        results = [dispatch.plan(*call)(*call[1:3]).tolist() for call in calls]
    assert results == [[[1j], [1]], [[2j], [1]]]
    assert len({row.hash for row in report.rows}) == 2
