"""What using dispatch costs apart from its kernels' time."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution
from pathlib import Path

import numpy as np

import dispatch
from dispatch.tuning.timing import race

from ..backends import chosen_backend, cpu_plugins
from ..harness import Cost

ROOT = Path(__file__).parents[2]
MB = 1e6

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
    backend, plugins = chosen_backend(), cpu_plugins()
    installed = ", ".join(["the core", *plugins])
    first_call = seconds_in_new_process(FIRST_CALL)
    yield Cost(f"import and first call beyond NumPy's: {installed}", first_call * 1e3, 100, "ms")
    yield Cost(f"installed: {installed}", _installed_bytes(plugins.values()) / MB, 10, "MB")
    for name in dict.fromkeys([backend, "numpy"]):
        if sys.platform == "linux":
            memory = _printed_by(MEMORY, name) / MB
            yield Cost(f"memory of 4M look-ups beyond the result, {name}", memory, 64, "MB")
        yield Cost(f"time of ten times the look-ups, {name}", _scaling(name), 11, "x")
    for name in plugins:
        if (ROOT / "plugins" / name).is_dir():
            yield Cost(f"building the {name} wheel", _build_seconds(name), 120, "s")


def _printed_by(script: str, *arguments: str, **variables: str) -> float:
    command = [sys.executable, "-c", script, *arguments]
    return float(subprocess.check_output(command, env={**os.environ, **variables}))


def seconds_in_new_process(script: str, *arguments: str) -> float:
    """What it prints, with compiled bytecode as after `pip install`. A checkout may have none."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        runs = [_printed_by(script, *arguments, **variables) for _ in range(10)]
    return statistics.median(runs[1:])


def _installed_bytes(plugins: Iterable[Distribution]) -> int:
    files = list(Path(dispatch.__file__).parent.rglob("*"))
    files += [Path(file.locate()) for plugin in plugins for file in plugin.files or ()]
    return sum(file.stat().st_size for file in files if file.is_file())


def _scaling(backend: str) -> float:
    rng = np.random.default_rng(0)
    table = dispatch.Table.from_array(rng.random((2000, 64)), "int8")
    call = functools.partial(dispatch.call, "embedding_bag", table, backend=backend)
    calls = {n: [functools.partial(call, rng.integers(0, 2000, (n, 40)))] for n in (1000, 10_000)}
    with dispatch.using(threads=1):
        small, large = race(calls).values()
    return large.median / small.median


def _build_seconds(backend: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder]
        subprocess.run([*command, str(ROOT / "plugins" / backend)], check=True)
        return time.perf_counter() - start
