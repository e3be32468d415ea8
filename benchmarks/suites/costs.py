"""What using dispatch costs apart from its kernels' time."""

import functools
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import dispatch
from dispatch.tuning.timing import race

from ..backends import chosen_backend
from ..harness import Cost

ROOT = Path(__file__).parents[2]
MB = 1e6
PLUGINS = {"x86_64": ["avx2", "avx512"], "aarch64": ["neon"]}

Command = Sequence[str | Path]

FIRST_CALL = """
import time, numpy
start = time.perf_counter()
import dispatch
dispatch.call("embedding_bag", numpy.ones((4, 64), "float32"), [[1, 2]])
print(time.perf_counter() - start)
"""
# The kernel's high-water mark is reset after the inputs are made, and counts native memory too.
MEMORY = """
import re, sys, numpy, dispatch
def status(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
rng = numpy.random.default_rng(0)
table = dispatch.Table.from_array(rng.random((100_000, 64), "float32"), "int4")
indices, weights = rng.integers(0, 100_000, 4_000_000), rng.random(4_000_000, "float32")
offsets = numpy.arange(0, 1_000_000, 10)  # The last bag holds three quarters of the indices.
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
result = dispatch.call("embedding_bag", table, indices, offsets, per_sample_weights=weights,
                       padding_idx=0, mode="mean", l2_normalize=True, backend=sys.argv[1])
print(status("VmHWM") - before - result.nbytes)
"""


def costs() -> Iterator[Cost]:
    for name in dict.fromkeys([chosen_backend(), "numpy"]):
        if sys.platform == "linux":
            memory = _printed_by([sys.executable, "-c", MEMORY, name]) / MB
            yield Cost(f"memory of 4M look-ups beyond the result, {name}", memory, 64, "MB")
        yield Cost(f"time of ten times the look-ups, {name}", _scaling(name), 11, "x")
    if sys.platform == "linux" and platform.machine() in PLUGINS:
        with tempfile.TemporaryDirectory() as folder:
            yield from _from_a_fresh_clone(Path(folder))


def _from_a_fresh_clone(clone: Path) -> Iterator[Cost]:
    """Of the last commit. Each plugin is built once, and make's stamps tell how long that took."""
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    python, stamps = clone / ".venv/bin/python", clone / ".venv/stamps"
    yield Cost("`make demo` in a fresh clone, on two cores", _make(clone, "demo"), 150, "s")
    plugins = PLUGINS[platform.machine()]
    for name in plugins:
        stamp = stamps / f"cpu-{name}"
        if stamp.exists():
            seconds = stamp.stat().st_mtime - (stamps / "extra-build").stat().st_mtime
        else:
            seconds = _make(clone, str(stamp.relative_to(clone)))
        yield Cost(f"building and installing the {name} wheel, on two cores", seconds, 120, "s")

    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", clone], check=True)
    installed = f"the core, {' and '.join(plugins)}"
    seconds = _median_printed_by([python, "-I", "-c", FIRST_CALL])
    yield Cost(f"import and first call beyond NumPy's: {installed}", seconds * 1e3, 100, "ms")
    files = filter(Path.is_file, clone.glob(".venv/lib/*/site-packages/dispatch*/**/*"))
    sizes = {file: file.stat().st_size / MB for file in files}
    bytecode = sum(size for file, size in sizes.items() if file.suffix == ".pyc")
    detail = f"{bytecode:.1f} MB of it is pip's bytecode"
    yield Cost(f"installed: {installed}", sum(sizes.values()), 10, "MB", detail)


def _make(clone: Path, target: str) -> float:
    """The seconds that it takes, with no compiler cache and nothing of an outer make."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    variables = {
        k: v for k, v in os.environ.items() if not k.startswith(("CMAKE_", "MAKE", "VENV"))
    }
    command = ["taskset", "--cpu-list", cores, "make", f"PYTHON={sys.executable}", target]
    start = time.perf_counter()
    subprocess.run(command, cwd=clone, env=variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def _printed_by(command: Command, **variables: str) -> float:
    return float(subprocess.check_output(command, env={**os.environ, **variables}))


def _median_printed_by(command: Command, **variables: str) -> float:
    runs = [_printed_by(command, **variables) for _ in range(10)]
    return statistics.median(runs[1:])


def seconds_in_new_process(script: str, *arguments: str) -> float:
    """What it prints, with compiled bytecode as after `pip install`. A checkout may have none."""
    command = [sys.executable, "-c", script, *arguments]
    with tempfile.TemporaryDirectory() as folder:
        return _median_printed_by(command, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=folder)


def _scaling(backend: str) -> float:
    rng = np.random.default_rng(0)
    table = dispatch.Table.from_array(rng.random((2000, 64)), "int8")
    call = functools.partial(dispatch.call, "embedding_bag", table, backend=backend)
    calls = {n: [functools.partial(call, rng.integers(0, 2000, (n, 40)))] for n in (1000, 10_000)}
    with dispatch.using(threads=1):
        small, large = race(calls).values()
    return large.median / small.median
