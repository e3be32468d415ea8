import os

import pytest

import dispatch
import support

pytestmark = pytest.mark.skipif(support.MACHINE != "aarch64", reason="`make test-neon` runs these")

EMULATED_FEATURES = {
    "cortex-a53": ["neon"],
    "neoverse-n1": ["neon", "dotprod"],
    "max": ["neon", "dotprod", "bf16"],
}


def test_the_probe_reports_what_the_cpu_has(cpu_backend):
    (entry,) = (entry for entry in dispatch.info()["backends"] if entry["name"] == cpu_backend)
    emulated = EMULATED_FEATURES.get(os.environ.get("QEMU_CPU"))
    assert list(entry["features"]) in ([emulated] if emulated else EMULATED_FEATURES.values())


@pytest.mark.skipif(os.environ.get("QEMU_CPU") != "neoverse-n1", reason="once, under emulation")
def test_a_newer_cpu_multiplies_bfloat16_with_its_dot_product():
    script = """
        import numpy as np, dispatch
        rng = np.random.default_rng(0)
        for m, k, n in ((1, 37, 67), (3, 8, 33), (19, 45, 17)):
            x, w = rng.integers(-9, 9, (m, k)), rng.integers(-9, 9, (k, n))
            weight = dispatch.pack(w.astype(np.float32), "bfloat16")
            assert (dispatch.ops.linear(x, weight, backend="neon") == x @ w).all()
        print(dispatch.explain("linear", x, weight).kernel)
    """
    assert support.run_script(script, env={"QEMU_CPU": "max"}).stdout.endswith("neon_bf16\n")
