import json

import pytest
from click.testing import CliRunner

import dispatch
import support
from dispatch.cli import main
from dispatch.diagnostics import hardware
from dispatch.runtime import registry


def invoke(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def no_accelerators(monkeypatch, fresh_dispatch):
    """They have tests of their own, and take seconds to start."""
    monkeypatch.setenv("DISPATCH_DISABLE", "opencl,cuda")


def test_info_lists_every_backend_with_its_reason(add_plugin, cpu_backend):
    add_plugin("broken", "raise OSError('no libfoo')")
    report = json.loads(support.run_dispatch("info", "--json").stdout)
    backends = {backend["name"]: backend for backend in report["backends"]}
    assert {"available", "reason", "version", "device", "features", "ops"} <= set(backends["numpy"])
    assert (backends["broken"]["available"], backends["broken"]["version"]) == (False, "1.2")
    assert "no libfoo" in backends["broken"]["reason"]
    assert set(backends[cpu_backend]["ops"]) == set(registry.core_ops)
    (bags,) = (op for op in report["ops"] if op["name"] == "embedding_bag")
    assert bags["backend"] == cpu_backend
    assert cpu_backend in bags["kernel"]


@pytest.mark.parametrize(
    ("machine", "features", "plugins"),
    [
        ("x86_64", "AVX2 FMA3 F16C", ["avx2"]),
        ("x86_64", "AVX2 FMA3 F16C AVX512F", ["avx2"]),
        ("x86_64", "AVX2 FMA3 F16C AVX512F AVX512BW AVX512DQ AVX512VL", ["avx2", "avx512"]),
        ("aarch64", "NEON ASIMD", ["neon"]),
        ("armv7l", "NEON ASIMD", []),
    ],
)
def test_info_says_what_to_install(monkeypatch, machine, features, plugins):
    monkeypatch.setattr(registry, "installed", dict)
    monkeypatch.setattr(hardware.platform, "machine", lambda: machine)
    monkeypatch.setattr(hardware, "cpu_features", lambda: dict.fromkeys(features.split(), True))
    report = invoke("info").stdout
    named = [name for name in ("avx2", "avx512", "neon") if f"install . ./plugins/{name}" in report]
    assert named == plugins
    assert {op["backend"] for op in dispatch.info()["ops"]} == {"numpy"}


def test_bench_races_the_usable_backends(cpu_backend):
    rows = json.loads(invoke("bench", "embedding_bag", "--quick", "--json").stdout)["results"]
    assert {cpu_backend, "numpy"} <= {row["backend"] for row in rows}
    assert all(row["seconds"] > 0 and row["gb_per_s"] > 0 for row in rows)
    assert "Speed-up" in invoke("bench", "lengths_to_offsets", "--threads", "1").stdout


def test_check_counts_each_backend_apart(cpu_backend):
    report = json.loads(invoke("check", "--op", "lengths_to_offsets", "--json").stdout)
    assert report["ok"]
    assert {cpu_backend, "numpy"} <= {result["backend"] for result in report["results"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bench", "embeding_bag"), "did you mean 'embedding_bag'"),
        (("check", "numpi"), "did you mean 'numpy'"),
        (("check", "--op", "nothing"), "no op 'nothing'"),
    ],
)
def test_mistakes_get_a_message(arguments, message):
    assert message in invoke(*arguments, status=1).output


def test_a_bad_config_gets_a_message_and_no_traceback(tmp_path):
    (tmp_path / "bad.toml").write_text("threads = [")
    done = support.run_dispatch("info", env={"DISPATCH_CONFIG": tmp_path / "bad.toml"}, status=1)
    assert "bad.toml: not valid TOML" in done.stderr
    assert "Traceback" not in done.stderr


def test_help_cuts_no_summary_short():
    listing = " ".join(invoke("--help").stdout.partition("Commands:")[2].split())
    for name, command in main.commands.items():
        assert f"{name} {' '.join(command.help.split()).partition('. ')[0]}" in listing
