import json
import signal
import sys

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import support
from dispatch import Table, TableGroup
from dispatch.cli import main
from dispatch.tables import conversion
from dispatch.tables.formats import TABLE_TYPES

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's /proc")
RUN = "from dispatch.cli import main; main(['quantize', {source!r}, {target!r}, '--dtype=int4'])"


def quantize(*arguments, status=0):
    result = CliRunner().invoke(main, ["quantize", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def files(tmp_path, rng, monkeypatch):
    """A source of several chunks, and a target that exists."""
    monkeypatch.setattr(conversion, "CHUNK_BYTES", 1 << 16)
    np.save(tmp_path / "in.npy", rng.standard_normal((3000, 37), np.float32))
    (tmp_path / "out").write_text("precious")
    return tmp_path / "in.npy", tmp_path / "out"


def assert_untouched(source, target):
    assert target.read_text() == "precious"
    assert np.load(source).shape == (3000, 37)
    assert sorted(target.parent.iterdir()) == [source, target]


def test_the_method_is_fit_unless_another_is_given(files):
    refusal = quantize(*files, "--dtype=float16", "--method=fit", status=1)
    assert "float16 plain rows have none" in refusal.output
    assert_untouched(*files)
    default, fit, minmax = (
        json.loads(quantize(*files, "--dtype=int2", "--json", *method).stdout)["relative_rms_error"]
        for method in ((), ["--method=fit"], ["--method=minmax"])
    )
    assert default == fit < 0.8 * minmax


@pytest.mark.parametrize("dtype", TABLE_TYPES)
def test_the_file_holds_what_from_array_makes(files, dtype):
    report = json.loads(quantize(*files, "--dtype", dtype, "--json").stdout)
    values, table = np.load(files[0]), Table.load(files[1])
    assert table.data.tobytes() == Table.from_array(values, dtype).data.tobytes()
    back = table.to_array().astype(float)
    cosines = (back * values).sum(1) / np.linalg.norm(back, axis=1) / np.linalg.norm(values, axis=1)
    assert report["bytes"] == files[1].stat().st_size
    assert report["largest_error"] == pytest.approx(np.abs(back - values).max())
    assert report["relative_rms_error"] == pytest.approx(
        np.linalg.norm(back - values) / np.linalg.norm(values), 1e-4
    )
    assert report["worst_cosine"] == pytest.approx(cosines.min())


def test_a_named_tensor_and_a_column_major_file(files):
    source, target = files
    values = np.load(source).astype(np.float16)
    np.save(source, np.asfortranarray(values))
    safetensors.numpy.save_file({"a": values, "b": values[:5]}, target.with_name("model"))
    assert "2 matrices" in quantize(target.with_name("model"), target, status=1).output
    for arguments in ((source, target), (target.with_name("model"), target, "--tensor", "a")):
        assert "int8[3000, 37], 135.3 kB from 222.0 kB" in quantize(*arguments).stdout
        assert Table.load(target).data.tobytes() == Table.from_array(values, "int8").data.tobytes()


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [("int4", np.nan, "row 2500 has nan in column 3"), ("float16", 1e6, "weight[2500, 3]")],
)
def test_a_bad_row_is_named_and_nothing_is_lost(files, dtype, value, message):
    np.load(files[0], "r+")[2500, 3] = value
    assert message in quantize(*files, "--dtype", dtype, status=1).output
    assert_untouched(*files)


@pytest.mark.parametrize("layout", ["fused", "tbe"])
def test_a_saved_group_stays_a_group(files, layout):
    values, source = np.load(files[0]), files[0].with_name("group")
    tables = [values, Table.from_array(values[:7, :5], "int8", "split")]
    TableGroup(tables, [1, 0, 1], [None, [6, -1]], ["a", "b", "c"]).save(source)
    report = json.loads(
        quantize(source, files[1], "--dtype=int4", "--layout", layout, "--json").stdout
    )
    assert (report["tables"], report["rows"]) == (2, 3007)
    group = TableGroup.load(files[1])
    assert (group.feature_table_map, group.index_remapping[1].tolist()) == ((1, 0, 1), [6, -1])
    assert group.feature_names == ("a", "b", "c")
    for table, floats in zip(group.tables, (values, tables[1].to_array()), strict=True):
        assert table.data.tobytes() == Table.from_array(floats, "int4", layout).data.tobytes()
    assert "int8[7, 5]" in quantize(source, files[1], "--tensor=1.weight").stdout
    TableGroup([values, values[:3] * [[1], [1], [np.inf]]]).save(source)
    assert "table 1: row 2 has" in quantize(source, files[1], status=1).output


def test_the_source_is_never_the_target(files, tmp_path_factory):
    link = tmp_path_factory.mktemp("links") / "alias"
    link.symlink_to(files[0])
    assert "same file" in quantize(files[0], link, status=1).output
    assert "No such file" in quantize(files[0], link.with_name("absent") / "out", status=1).output
    assert_untouched(*files)


def test_a_full_disk_damages_nothing(files):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); "
    done = support.run(
        "-B", "-c", limit + RUN.format(source=str(files[0]), target=str(files[1])), status=1
    )
    assert "File too large" in done.stderr
    assert_untouched(*files)


@linux_only
def test_a_kill_damages_nothing_and_leaves_nothing(files):
    kill = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9); "
    support.run_script(
        kill + RUN.format(source=str(files[0]), target=str(files[1])), status=-signal.SIGKILL
    )
    assert_untouched(*files)


@linux_only
@pytest.mark.parametrize("column_major", [False, True])
def test_memory_does_not_grow_with_the_table(cpu_backend, tmp_path, column_major):
    source, target = tmp_path / "big.npy", tmp_path / "out"
    np.lib.format.open_memmap(source, "w+", np.float32, (400_000, 256), column_major)[-1] = 1
    peak = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); "
    status = support.run_script(peak + RUN.format(source=str(source), target=str(target))).stdout
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 < 160e6 < source.stat().st_size / 2
    assert Table.load(target).map_arrays(lambda data: data[-1:]).to_array().min() == 1
