"""`make gpu-check`: build, test and race the GPU plugins on a machine with no network.

Any step can run alone, and ends within ten minutes with all that it has to build. Nothing is
installed outside build/gpu-check, which also gets each command's log.
"""

import argparse
import functools
import hashlib
import importlib.metadata
import re
import sys
import traceback
from pathlib import Path

from gpu_jobs import ROOT, Jobs, catch_signals

FOLDER = ROOT / "build/gpu-check"
STEP_SECONDS = 570
PYTHON = sys.executable
CUDA_TESTS = "plugins/cuda/tests"
# Tests of what happens on the host whatever the device, or of PoCL alone.
ON_GPU = ("-m", "not (host or docs or downloads or oclgrind)")
ALL_FOR_HOST = re.compile(r"^pytestmark = .*mark\.host\b", re.MULTILINE)
PRINT_OPS = "import sys, dispatch.testing.kit as kit; print('ops:', *kit.ops_of(sys.argv[1]))"


def pip_install(jobs, name, *arguments):
    pip = (PYTHON, "-m", "pip", "--disable-pip-version-check", "install", "--no-index", "--no-deps")
    return jobs.run(name, *pip, "--upgrade", "--target", jobs.site, *arguments)


def install_missing(jobs, wheels):
    def is_missing(wheel):
        name, path = wheel.name.partition("-")[0], [str(jobs.site), *sys.path]
        return not any(importlib.metadata.distributions(name=name, path=path))

    found = sorted(wheels.glob("*.whl"))
    if not found:
        print(f"{wheels} has no wheels; `make gpu-wheels` downloads those that this machine lacks")
    missing = list(filter(is_missing, found))
    return not missing or pip_install(jobs, "packages", "--no-compile", *missing)


def build(jobs, plugin, *options):
    """Once for the same sources, however many steps and runs need it."""
    folders = (ROOT / "plugins" / plugin, ROOT / "plugins/common/src/runtime")
    files = (file for folder in folders for file in sorted(folder.rglob("*")) if file.is_file())
    sources = [file for file in files if not {"tests", "__pycache__"} & {*file.parts[-3:]}]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    stamp = jobs.folder / f"{plugin}.built"
    if not (stamp.exists() and stamp.read_text() == digest):
        options = ("--verbose", "--no-build-isolation", *options)
        if not pip_install(jobs, f"build-{plugin}", *options, folders[0]):
            return False
        stamp.write_text(digest)
    return True


def start(jobs, backend, **variables):
    """The backend's ops, once it is built and has started. None if it cannot run."""
    # An older scikit-build-core does not know one setting, which only the sdist needs.
    options = ["--config-settings=strict-config=false"] if backend == "cuda" else []
    name = f"start-{backend}"
    if not build(jobs, backend, *options):
        return None
    if not jobs.run(name, PYTHON, "-c", PRINT_OPS, backend, **variables):
        return None
    return re.search("ops: (.*)", (jobs.folder / f"{name}.log").read_text())[1].split()


def run_kit(jobs, name, backend, ops, *options, under=(), **variables):
    kit = (*under, PYTHON, "-m", "dispatch", "check", backend, "--strict", *options)
    return jobs.side_by_side(
        lambda op: jobs.run(f"{name}-{op}", *kit, "--op", op, **variables), ops
    )


def kit(jobs, ops):
    return run_kit(jobs, "kit", "cuda", ops, "--full")


def plugin(jobs, ops):
    log = str(jobs.folder / "build-cuda.log")
    arguments = (CUDA_TESTS, "-k", "not test_the_kit_passes and not test_gpu_check")
    return jobs.test("plugin", *arguments, DISPATCH_TEST_CUDA="cuda", DISPATCH_TEST_CUDA_LOG=log)


def sanitize(tool, jobs, ops):
    """cuBLAS is not ours to check, and its kernels would take most of the time."""
    sanitizer = ("compute-sanitizer", "--tool", tool, "--target-processes", "all")
    settings = {
        "under": (*sanitizer, "--error-exitcode", "1"),
        "DISPATCH_CUDA_POOL_MIB": "0",
        "DISPATCH_CUDA_CUBLAS": "off",
        "DISPATCH_TEST_CUDA": "cuda",
    }
    # On a large GPU the kit's calls are too small for a third of the lean kernels.
    lean = jobs.test(f"{tool}-lean", f"{CUDA_TESTS}/test_lean_kernels.py", **settings)
    return run_kit(jobs, tool, "cuda", ops, **settings) and lean


def torch(jobs, ops):
    def test(path):
        return jobs.test(f"torch-{path.stem}", path, *ON_GPU, DISPATCH_TEST_TORCH_DEVICE="cuda")

    layer = ROOT / "tests/torch_layer"
    paths = sorted([*layer.glob("test_*.py"), *layer.glob("fbgemm/test_*.py")])
    # A file that is all for the host may not even load, and pytest fails one with nothing to run.
    return jobs.side_by_side(test, [p for p in paths if not ALL_FOR_HOST.search(p.read_text())])


def race(jobs, ops):
    suite = (PYTHON, "-m", "benchmarks", "cuda", "--threads", "1")
    has_ended = jobs.run("race", *suite, "--save", jobs.folder, shown=200)
    return has_ended and "Skipped" not in (jobs.folder / "race.log").read_text()


def opencl(jobs):
    """Containers get NVIDIA's driver without the file that lists it for OpenCL."""
    vendors = jobs.folder / "vendors"
    vendors.mkdir(exist_ok=True)
    (vendors / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    settings = {"OCL_ICD_VENDORS": f"{vendors}/", "DISPATCH_OPENCL_DEVICE": "gpu"}
    if not (ops := start(jobs, "opencl", **settings)):
        return False
    tests = jobs.test("opencl-tests", "plugins/opencl/tests", *ON_GPU, **settings)
    return run_kit(jobs, "opencl", "opencl", ops, **settings) and tests


def on_cuda(step):
    return lambda jobs: bool(ops := start(jobs, "cuda")) and step(jobs, ops)


SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
STEPS = {
    **{step.__name__: on_cuda(step) for step in (kit, plugin, torch)},
    **{tool: on_cuda(functools.partial(sanitize, tool)) for tool in SANITIZERS},
    "opencl": opencl,
    "race": on_cuda(race),
}


def check(wheels, names):
    """Each step has the GPU to itself, and runs whatever became of the others."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    passed = {}
    for name in names:
        print(f"== {name}", flush=True)
        jobs = Jobs(FOLDER, STEP_SECONDS)
        try:
            passed[name] = all([install_missing(jobs, wheels), STEPS[name](jobs)])
        except Exception:
            traceback.print_exc()
            passed[name] = False
    print(*(f"{name}: {'passed' if ok else 'FAILED'}" for name, ok in passed.items()), sep="\n")
    return all(passed.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help="the folder that `make gpu-wheels` filled")
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(STEPS)}; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - set(STEPS):
        parser.error(f"there is no step {min(unknown)}; the steps are {', '.join(STEPS)}")
    catch_signals()
    sys.exit(not check(arguments.wheels.resolve(), arguments.steps or STEPS))
