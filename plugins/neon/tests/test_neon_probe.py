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
