"""The plugin on x86-64 CPUs that lack what it needs, under QEMU."""

import json
import os
import shutil

import pytest

import support

pytestmark = pytest.mark.skipif(support.MACHINE != "x86_64", reason="the plugin is for x86-64")

SCRIPT = """
import json, sys, dispatch
table = dispatch.Table.from_array([[0, 255], [255, 0]], "int8")
try:
    dispatch.call("embedding_bag", table, [[0]], backend="avx2")
except dispatch.BackendError as error:
    print(json.dumps({
        "error": str(error),
        "result": dispatch.call("embedding_bag", table, [[0, 1]]).tolist(),
        "backend": dispatch.explain("embedding_bag", table, [[0]]).backend,
        "loaded": [name for name in sys.modules if name.endswith("_dispatch_kernels")],
    }))
"""


@pytest.mark.parametrize(
    ("cpu", "lacks"),
    [("Nehalem", "avx, avx2, fma, f16c, os-ymm-state"), ("SandyBridge", "avx2, fma, f16c")],
)
def test_an_old_cpu_is_told_what_it_lacks_and_runs_the_reference(cpu_backend, cpu, lacks):
    if "QEMU_CPU" in os.environ:  # This Python is emulated already.
        done = support.run_script(SCRIPT, env={"QEMU_CPU": cpu})
    elif shutil.which("qemu-x86_64"):
        done = support.run_script(SCRIPT, prefix=["qemu-x86_64", "-cpu", cpu])
    else:
        support.missing("qemu-x86_64 is not installed")
    assert json.loads(done.stdout) == {
        "error": f"the backend 'avx2' is not available: this CPU lacks {lacks}",
        "result": [[255, 255]],
        "backend": "numpy",
        "loaded": [],
    }
