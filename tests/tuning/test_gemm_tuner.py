"""Arm's workflow. The result files here follow its source's format, with invented times."""

import json

import click
import numpy as np
import pytest
from click.testing import CliRunner

import dispatch
from dispatch.cli import main
from dispatch.cli.output import UserPath
from dispatch.runtime import store
from dispatch.tuning.arm import runs
from dispatch.tuning.arm.strategies import strategy_named
from dispatch.tuning.contest import Entrant
from dispatch.workloads.csv_files import read_rows
from dispatch.workloads.products import read_shapes

SHAPE = "64,96,32,1"


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def result_file(fresh_dispatch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISPATCH_CACHE_DIR", str(tmp_path / "cache"))

    def write(name, test, arguments, times, unit="ms", timer="OpenCLTimer"):
        measurements = {
            f"{timer}/{kernel} GWS[24,16,1] #1": {"raw": raw, "unit": unit}
            for kernel, raw in times.items()
        }
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        line = f"/my tools/{test} --pretty --example_args={arguments} --iterations=5 "
        tests = {f"Examples/benchmark_cl_gemm_{test}": {"measurements": measurements}}
        path.write_text(json.dumps({"CommandLine": line, "tests": tests}))

    return write


@pytest.fixture
def seconds_of(monkeypatch):
    """No clock decides a race: a turn takes what this holds for its tile's `m0`, or else 2 ms."""
    seconds = {1: 0.001}

    def take_turn(entrant, batches, has_rested=False):
        entrant.samples.append(seconds.get(entrant.launch.config["m0"], 0.002))

    monkeypatch.setattr(Entrant, "take_turn", take_turn)
    return seconds


def reduced(tmp_path, *options):
    output = command("gemm-tuner", "-b", "in", "-o", "out", *options)
    return output, {
        path.name: json.loads(path.read_text()) for path in (tmp_path / "out").iterdir()
    }


def native(config, kernel_ms):
    return {
        "GEMMConfig": config,
        "OpenCL_Timer_ms_reshape": "0",
        "OpenCL_Timer_ms_kernel": kernel_ms,
    }


def test_arms_files_are_reduced(result_file, tmp_path):
    times = {
        "gemm_mm_reshaped_lhs_nt_rhs_t": [0.125, 0.375],
        "gemm_reshape_lhs_matrix_nt": [0.0625],
    }
    result_file("deep/a.gemm_benchmark", "reshaped", f"{SHAPE},4,4,4,2,2,1,1,1,0,--type=f32", times)
    result_file("b.gemmtuner_benchmark", "native", f"{SHAPE},2,4,4,--type=f32", {"gemm_mm": [0.3]})
    result_file("old.gemm_benchmark", "reshaped_rhs_only", f"{SHAPE},1,16,2,8,0,1", {"mm": [0.5]})
    result_file(
        "half.gemm_benchmark", "reshaped_rhs_only", f"{SHAPE},1,2,3,4,1,0,1,--type=f16", {"mm": [9]}
    )
    result_file("refused.gemm_benchmark", "reshaped", f"{SHAPE},8,16,16,1,1,0,0,0,0,--type=f32", {})
    output, files = reduced(tmp_path)
    assert "refused.gemm_benchmark has no kernel time" in output
    assert files == {
        "gemm_type_selection.json": {f"{SHAPE},f32": "Native", f"{SHAPE},f16": "ReshapedOnlyRHS"},
        "gemm_config_native.json": {f"{SHAPE},f32": [native("2,4,4", "0.3")]},
        "gemm_config_reshapedonlyrhs.json": {
            f"{SHAPE},f32": [native("1,16,2,8,False,True,False", "0.5")],
            f"{SHAPE},f16": [native("1,2,3,4,True,False,True", "9.0")],
        },
        "gemm_config_reshaped.json": {
            f"{SHAPE},f32": [
                {
                    **native("4,4,4,2,2,True,True,True,False", "0.25"),
                    "OpenCL_Timer_ms_reshape": "0.0625",
                }
            ]
        },
    }


@pytest.mark.parametrize(
    ("options", "tiles"),
    [([], [2, 3]), (["-t", 0], [2]), (["-t", 0.25], [2, 3, 4]), (["-D"], [2, 3, 4, 1])],
)
def test_the_tolerance_keeps_the_fastest_with_ties_in_path_order(
    result_file, tmp_path, options, tiles
):
    for m0, ms in enumerate([0.75, 0.5, 0.5, 0.625], 1):
        result_file(f"{m0}.gemm_benchmark", "native", f"{SHAPE},{m0},4,4", {"mm": [ms]})
    kept = reduced(tmp_path, *options)[1]["gemm_config_native.json"][f"{SHAPE},f32"]
    assert [record["GEMMConfig"] for record in kept] == [f"{m0},4,4" for m0 in tiles]


@pytest.mark.parametrize("options", [[], ["-D"]])
def test_a_slow_configuration_has_no_vote_however_many_records_it_has(result_file, options):
    for name, m, m0, ms in (
        ("a", 1, 1, 9),
        ("b", 1, 1, 8),
        ("c", 2, 1, 9),
        ("d", 1, 4, 1),
        ("e", 2, 4, 1),
    ):
        result_file(f"{name}.gemm_benchmark", "native", f"{m},8,8,1,{m0},4,4", {"mm": [ms]})
    report = json.loads(command("gemm-tuner", "-b", "in", "--json", *options))
    assert report["most_voted"] == {"Native": {"config": "4,4,4", "votes": 2}}


def test_files_as_arms_runner_names_them(result_file, tmp_path):
    arguments = f"{SHAPE},4,8,4,0,1,1,0,--type=f16,--tuner-mode=rapid"
    result_file(
        "reshaped_rhs_only_64_f16.mlgo_benchmark", "reshaped_rhs_only", arguments, {"m": [2]}
    )
    assert reduced(tmp_path)[1]["gemm_config_reshapedonlyrhs.json"] == {
        f"{SHAPE},f16": [native("4,8,4,0,True,True,False", "2.0")]
    }


@pytest.mark.parametrize(("n", "tried"), [(96, [12, 6, 3, 1]), (5, [1])])
def test_an_automatic_h0_spans_the_columns_first(n, tried):
    choices = strategy_named("ReshapedOnlyRHS").choices((4, 8, 4, 0, 0, 0, 0), n)
    assert [config["h0"] for config in choices] == tried


def test_kept_records_vote(result_file):
    for m, m0 in ((1, 1), (2, 4), (3, 4)):
        result_file(f"{m}.gemm_benchmark", "native", f"{m},8,8,1,{m0},4,4", {"mm": [1]})
    report = json.loads(command("gemm-tuner", "-b", "in", "--json"))
    assert report["most_voted"] == {"Native": {"config": "4,4,4", "votes": 2}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unit": "us"}, "OpenCLTimer in us"),
        ({"timer": "WallClock"}, "WallClock in ms"),
        ({"test": "other"}, "is none of"),
        ({"arguments": "1,2,3"}, "not M,N,K,B,m0,n0,k0"),
        ({"times": {"mm": []}}, "the times of"),
        ({"times": {"mm": None}}, "not laid out"),
    ],
)
def test_a_bad_file_is_named(result_file, changes, message):
    good = {"test": "native", "arguments": f"{SHAPE},4,4,4", "times": {"mm": [1]}}
    result_file("bad.gemm_benchmark", **{**good, **changes})
    output = command("gemm-tuner", "-b", "in", "-o", "out", status=1)
    assert "bad.gemm_benchmark" in output and message in output


def test_no_files_is_an_error_and_overwriting_takes_force(result_file, tmp_path):
    assert "there is no *.gemmtuner_benchmark" in command("gemm-tuner", "-b", ".", status=1)
    result_file("a.gemm_benchmark", "native", f"{SHAPE},4,4,4", {"mm": [1]})
    before = reduced(tmp_path)[1]
    result_file("a.gemm_benchmark", "native", f"{SHAPE},2,4,4", {"mm": [1]})
    assert "--force" in command("gemm-tuner", "-b", "in", "-o", "out", status=1)
    assert (
        json.loads((tmp_path / "out/gemm_config_native.json").read_text())
        == before["gemm_config_native.json"]
    )
    assert reduced(tmp_path, "--force")[1] != before


@pytest.mark.parametrize("h0", [0, 1])
def test_bench_reduce_and_install(result_file, tmp_path, cpu_backend, h0, request):
    a, b = np.ones((20, 12), np.float32), np.ones((12, 40), np.float32)
    config = dispatch.explain("gemm", a, dispatch.pack(b), backend=cpu_backend).config
    (tmp_path / "shapes.csv").write_text("20,40,12,1\n3,16,16,2\n")
    tile = f"1,{min(config['n0'], 16)},{config['k0']}"
    (tmp_path / "configs.csv").write_text(f"{tile},{h0},0,0,0\n2,3,3,1,0,0,0\n")
    files = ("--shapes", "shapes.csv", "--configs", "configs.csv", "-o", "in")
    output = command(
        "gemm-bench", "--backend", cpu_backend, "--strategy", "reshaped_rhs_only", *files
    )
    assert "2,3,3,1,False,False,False is left out" in output
    assert len(list((tmp_path / "in").iterdir())) == 2
    request.getfixturevalue("seconds_of")
    selection = reduced(tmp_path, "--install")[1]["gemm_type_selection.json"]
    assert selection == dict.fromkeys(["20,40,12,1,f32", "3,16,16,2,f32"], "ReshapedOnlyRHS")
    for right in (b, dispatch.pack(b)):
        choice = dispatch.explain("gemm", a, right, backend=cpu_backend)
        assert choice.tuned and (choice.config["strategy"], choice.config["m0"]) == (
            "reshaped_only_rhs",
            1,
        )
        assert (dispatch.call("gemm", a, right, backend=cpu_backend) == 12).all()


@pytest.mark.parametrize(
    "huge", [f"{10**9},8,{10**9},1", f"{10**7},{10**7},1,1", f"8,8,8,{10**30}"]
)
def test_a_huge_shape_is_named_and_left_out(result_file, tmp_path, cpu_backend, huge):
    config = dispatch.explain(
        "gemm", np.ones((8, 8), "f"), np.ones((8, 8), "f"), backend=cpu_backend
    ).config
    tile = f"1,{min(config['n0'], 16)},{config['k0']},1,0,0,0"
    (tmp_path / "shapes.csv").write_text(f"{huge}\n8,8,8,1\n")
    (tmp_path / "configs.csv").write_text(tile)
    files = ("--shapes", "shapes.csv", "--configs", "configs.csv", "-o", "in")
    output = command("gemm-bench", "--backend", cpu_backend, "-s", "ReshapedOnlyRHS", *files)
    assert "is too large" in output and "written to in: 1" in output
    result_file("huge.gemm_benchmark", "reshaped_rhs_only", f"{huge},{tile}", {"mm": [1]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "beats", lambda challenger, default: True)
        output = command("gemm-tuner", "-b", "in", "--install", "--backend", cpu_backend)
    assert f"the shape {huge} is too large" in output and "Installed for" in output
    output = command("tune", "--shapes", "shapes.csv", "--budget", 1e3, "--backend", "numpy")
    assert output.count("over half of the memory") == 2


def test_paths_may_start_with_a_tilde(result_file, tmp_path, monkeypatch):
    result_file("a.gemm_benchmark", "native", f"{SHAPE},4,4,4", {"mm": [1]})
    monkeypatch.setenv("HOME", str(tmp_path))
    command("gemm-tuner", "--benchmark-results=~/in", "--output-dir=~/best")
    assert (tmp_path / "best/gemm_config_native.json").exists()
    with dispatch.profile() as report:
        dispatch.ops.lengths_to_offsets([1, 2])
    report.save("~/profile.json")
    assert dispatch.profiling.load("~/profile.json").rows[0].name == "lengths_to_offsets"
    assert "1.00x" in command("profile", "--compare", "~/profile.json", "~/profile.json")
    assert not (tmp_path / "~").exists()


def test_no_command_has_a_path_that_keeps_a_tilde():
    kinds = [option.type for each in main.commands.values() for option in each.params]
    paths = [kind for kind in kinds if isinstance(kind, click.Path)]
    assert paths and all(isinstance(kind, UserPath) for kind in paths)


@pytest.mark.parametrize(("seconds", "stored_us"), [(0.001, [1000] * 2), (0.002, []), (0.004, [])])
def test_a_winner_must_beat_the_default_on_this_machine(
    result_file, tmp_path, cpu_backend, seconds_of, seconds, stored_us
):
    a, b = np.ones((64, 32), np.float32), np.ones((32, 96), np.float32)
    config = dispatch.explain("gemm", a, dispatch.pack(b), backend=cpu_backend).config
    tile = f"1,{min(config['n0'], 16)},{config['k0']},1,0,0,0"
    result_file("a.gemm_benchmark", "reshaped_rhs_only", f"{SHAPE},{tile}", {"mm": [1e-6]})
    seconds_of[1] = seconds
    output = command("gemm-tuner", "-b", "in", "--install", "--backend", cpu_backend)
    assert [e.ranking[0].us for e in store.entries(str(tmp_path / "cache"))] == stored_us
    assert (f"does not beat {cpu_backend}'s default here" in output) == (not stored_us)
    assert dispatch.explain("gemm", a, b, backend=cpu_backend).tuned == bool(stored_us)


def test_a_winner_that_the_backend_lacks_is_not_installed(result_file, cpu_backend):
    result_file("a.gemm_benchmark", "native", f"{SHAPE},4,3,3", {"mm": [1]})
    output = command("gemm-tuner", "-b", "in", "--install", "--backend", cpu_backend, status=1)
    assert f"nothing is installed for {SHAPE},f32: declined" in output


@pytest.mark.parametrize(
    "content",
    [
        b"64,96,16,1\n1024,8,32,16",
        b"\xef\xbb\xbfM;N;K;B\r\n64;96;16;1\r\n;;;\r\n\r\n1024;8;32;16;\r\n",
        b"# Shapes of model 2\n\nm, n, k, b\n 64, 96, 16, 1 \n1024 ,8 ,32 ,16 # last\n",
        b"6.4E+01 96  16\r1024 8 32 16\r",
        b'layer,B,K,N,M\nfc1,1,16,96,64.0\n"fc 2",16,32,8,"1024"\n',
        b"64\t96\t16\t1\r\n1024\t8\t32\t16\r\n64\t96\t16\t1\r\n",
        b'"M";"N";"K";"B"\n"64";"96";"16";""\n"1024";"8";"32";"16"\n',
        b"| M | N | K | B |\n| 64 | 96 | 16 | 1 |\n| 1024 | 8 | 32 | 16 |\n",
        b'M,N,K,B,note\n64,\t96,\t16,\t1,"a;b"\n1024,8,32,16,,,',
    ],
)
def test_shapes_as_people_save_them(tmp_path, content):
    (tmp_path / "shapes.csv").write_bytes(content)
    assert read_shapes(tmp_path / "shapes.csv") == [(64, 96, 16, 1), (1024, 8, 32, 16)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3,4\n\n1,2\n", "line 3: it has 2 values, but needs M,N,K,B"),
        ("x,2,3,4\n1,2,3,4\n", "line 1: M must be a whole number above 0, not 'x'"),
        ("64x96x32\n1,2,3,4\n", "line 1: .*delimiter"),
        ("1,2,3,4\nTotal\n", "line 2"),
        ("1,2,3,4\n#DIV/0!,2,3,4\n", "line 2: M must be"),
        ("1,0,3,4\n", "line 1: N must be"),
        (",2,3,4\n", "line 1: M must be"),
        ("1,2,3.5,4\n", "line 1: K must be"),
        ("1.000;2;3;4\n", "ambiguous"),
        ("1,2,inf,4\n", "line 1: K must be"),
        ('M,N,K\n"1,024",8,8\n', "line 2: M is '1,024', which is ambiguous"),
        ("M,N,K\n1,024,8,8\n", "line 2: it has 4 values, but the header has 3"),
        ("Shapes of model 2\n1,2,3\n", "line 1: .* other text must follow a #"),
        ("1,2,3\n1;2;3\n", "line 2: it has 1 values"),
        ("1,2,3\n# gr\udcf6\udcdfte\n", "line 2 is not UTF-8; save the file as UTF-8"),
        pytest.param("1," * 150_000, "300,000 characters, and the limit is 2,000", id="long"),
        pytest.param("1,2," + "x" * 1000, "not 'x{39};", id="a long value"),
        ("M,N,K,B\n", "has no line of M,N,K,B"),
    ],
)
def test_a_bad_line_is_named(tmp_path, content, message):
    (tmp_path / "shapes.csv").write_text(content, "utf-8", "surrogateescape")
    with pytest.raises(ValueError, match=message):
        read_shapes(tmp_path / "shapes.csv")


def test_configurations_take_words_for_flags_and_are_checked(tmp_path):
    path, columns = tmp_path / "configs.csv", strategy_named("ReshapedOnlyRHS").columns
    path.write_text("4,4,16,2,TRUE,False,0\n1,2,3,16,0,1\n")
    assert read_rows(path, columns) == [(4, 4, 16, 2, 1, 0, 0), (1, 2, 3, 16, 0, 1, 0)]
    path.write_text("4,5,16,2,1,0,0\n")
    with pytest.raises(ValueError, match="line 1: n0 must be 2, 3, 4, 8 or 16, not '5'"):
        read_rows(path, columns)
