"""Installs as a user does: into a new environment outside the checkout. Needs `make dist` first."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

import support

DIST = support.ROOT / "dist"
PLUGINS = [path.parent.name for path in support.ROOT.glob("plugins/*/pyproject.toml")]
CPU_PLUGINS = {
    "avx2": ("x86_64", "x86-64"),
    "avx512": ("x86_64", "x86-64"),
    "neon": ("aarch64", "64-bit Arm"),
}
FOREIGN = [name for name, (machine, _) in CPU_PLUGINS.items() if machine != support.MACHINE]
# Only the baseline plugin is cross-built.
CPU_WHEELS = [name for name in CPU_PLUGINS if name != "avx512" or name not in FOREIGN]
HAS_RELEASE_COMPILER = shutil.which("micromamba") and support.MACHINE == "x86_64"
SERVE = """
import concurrent.futures, importlib.util, sys, numpy, dispatch
assert importlib.util.find_spec("torch") is None
program = dispatch.Program.load(sys.argv[1])
features = {"f0": [[1]], "f1": [[2, 29]], "f2": [[]], "f3": [[4]]}
inputs = numpy.float32([[0, 1, 2]]), features, {"ids": numpy.array([[5, 19, 0, 0, 0]])}
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(*pool.map(lambda _: program(*inputs)["best"].indices[0, 0], range(8)))
"""


def built(pattern):
    paths = list(DIST.glob(pattern))
    assert len(paths) == 1, f"`make dist` must leave one {pattern}"
    return paths[0]


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        self.run(sys.executable, "-m", "venv", "--without-pip", "venv")
        self.bin = folder / "venv/bin"

    def run(self, *command, status=0):
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def install(self, *arguments, status=0):
        pip = (sys.executable, "-m", "pip", "--python", self.bin / "python")
        return self.run(*pip, "install", "--no-cache-dir", *arguments, status=status)

    def backends(self):
        done = self.run(self.bin / "dispatch", "info", "--json")
        assert "left out" not in done.stderr
        return {entry["name"]: entry for entry in json.loads(done.stdout)["backends"]}

    def run_the_main_job(self, backend):
        script = shutil.copy(support.ROOT / "examples/quickstart.py", self.folder)
        report = self.run(self.bin / "python", script).stdout
        runs = re.findall(r"ms on (\w+),.* largest error (\S+)", report)
        assert [name for name, _ in runs] == [backend] * 3
        # float32, int8 and int4.
        assert all(float(e) < most for (_, e), most in zip(runs, (1e-5, 1e-2, 0.2), strict=True))
        stored = support.ROOT / "tests/stored/program-v3.safetensors"
        assert self.run(self.bin / "python", "-c", SERVE, stored).stdout.split() == ["17"] * 8


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.mark.parametrize("name", ["kernels", *PLUGINS])
def test_every_package_has_an_sdist_of_sources_only(name):
    with tarfile.open(built(f"dispatch_{name}-*.tar.gz")) as sdist:
        assert not [path for path in sdist.getnames() if path.endswith((".pyc", ".so", ".o"))]


def test_every_wheel_ships_py_typed():
    built("dispatch_kernels-*-py3-none-any.whl")
    for path in DIST.glob("*.whl"):
        package = path.name.partition("-")[0].removesuffix("_kernels")
        with zipfile.ZipFile(path) as wheel:
            assert f"{package}/py.typed" in wheel.namelist()


@pytest.mark.parametrize("name", CPU_WHEELS)
def test_cpu_wheels_need_no_newer_glibc_than_the_docs_say(name):
    machine, _ = CPU_PLUGINS[name]
    path = built(f"dispatch_{name}-*manylinux_2_*_{machine}.whl")
    oldest, systems = re.findall(
        r"\| glibc 2\.(\d+)", (support.ROOT / "docs/install.md").read_text()
    )
    promised = oldest if HAS_RELEASE_COMPILER else systems
    assert min(map(int, re.findall(r"manylinux_2_(\d+)", path.name))) <= int(promised)
    with zipfile.ZipFile(path) as wheel:
        libraries = [entry for entry in wheel.namelist() if ".so" in entry]
    assert [entry.endswith(f"-{machine}-linux-gnu.so") for entry in libraries] == [True, True]


@pytest.mark.skipif(not HAS_RELEASE_COMPILER, reason="the wheels use the system's C++ library")
def test_wheels_keep_their_cpp_library_to_themselves(tmp_path):
    for path in DIST.glob("*manylinux*.whl"):
        shutil.unpack_archive(path, tmp_path, "zip")
    modules = list(tmp_path.rglob("*.so"))
    symbols = subprocess.check_output(["readelf", "--dyn-syms", "-W", *modules], text=True)
    exported = re.findall(r"(?:GLOBAL|WEAK|UNIQUE) +DEFAULT +\d+ (\w+)", symbols)
    assert [name[:7] for name in exported] == ["PyInit_"] * len(modules) != []


def test_the_core_alone_needs_no_compiler(environment):
    environment.variables.update(PATH=str(environment.bin), CC="false", CXX="false")
    environment.install(built("dispatch_kernels-*.tar.gz"))
    assert list(environment.backends()) == ["numpy"]
    environment.run_the_main_job("numpy")


def test_the_wheels_install_and_run(environment):
    wheels = {
        path.name.partition("-")[0].removeprefix("dispatch_"): path for path in DIST.glob("*.whl")
    }
    environment.install("--find-links", DIST, f"{wheels.pop('kernels')}[cpu]")
    assert set(environment.backends()) == {"numpy", *CPU_PLUGINS} - set(FOREIGN)
    environment.install(*(path for name, path in wheels.items() if name not in CPU_PLUGINS))
    assert set(environment.backends()) == {"numpy", *wheels} - set(FOREIGN)
    # The checkout has every plugin that fits this CPU, and the widest comes last.
    environment.run_the_main_job(support.CPU_BACKENDS[-1])
    for backend in support.CPU_BACKENDS:
        environment.run(environment.bin / "dispatch", "check", backend, "--strict")


@pytest.mark.skipif("avx512" in FOREIGN, reason="the plugin is for x86-64")
def test_the_avx512_wheel_says_what_an_older_cpu_lacks(environment):
    wheels = [built(f"dispatch_{name}-*.whl") for name in ("kernels", "avx2", "avx512")]
    unpacked = (entry.file_size for path in wheels for entry in zipfile.ZipFile(path).infolist())
    assert sum(unpacked) < 10_000_000
    environment.install(*wheels)
    script = "import dispatch_avx512 as plugin; print(plugin.dispatch_probe().reason)"
    done = environment.run("qemu-x86_64", "-cpu", "max", environment.bin / "python", "-c", script)
    assert done.stdout.strip() == (
        "this CPU lacks avx512f, avx512bw, avx512dq, avx512vl, os-mask-state, os-zmm-state"
    )


def test_a_git_url_installs_and_runs(environment):
    url = f"git+{support.ROOT.as_uri()}"
    environment.variables["SKBUILD_CMAKE_DEFINE"] = "DISPATCH_NARROW_TILES=ON"  # A quicker build.
    environment.install(url, f"{url}#subdirectory=plugins/{support.CPU_BACKEND}")
    environment.run_the_main_job(support.CPU_BACKEND)


@pytest.mark.parametrize("name", FOREIGN)
def test_building_for_the_wrong_processor_names_the_right_plugin(environment, name):
    done = environment.install("--no-deps", built(f"dispatch_{name}-*.tar.gz"), status=1)
    right = support.CPU_BACKEND
    assert (
        f"dispatch-{name} is for {CPU_PLUGINS[name][1]}, but this build is for"
        f" {CPU_PLUGINS[right][1]}: install dispatch-{right} (plugins/{right}) instead."
    ) in done.stdout + done.stderr
