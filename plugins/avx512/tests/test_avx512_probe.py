"""What the probe says of this CPU, against the kernel's own list."""

import importlib
from pathlib import Path

import pytest

import support


@pytest.mark.skipif("avx512" not in support.CPU_BACKENDS, reason="`make test-avx512` runs this")
def test_the_probe_agrees_with_linux_or_owns_up_to_being_portable():
    features = importlib.import_module("dispatch_avx512").dispatch_probe().features
    flags = Path("/proc/cpuinfo").read_text().split()
    if "portable-build" in features:
        assert not [name for name in features if name.startswith(("avx512", "os-zmm"))]
    else:
        assert {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= {*features} & {*flags}
        assert ("vnni" in features) == ("avx512_vnni" in flags)
        assert ("bf16" in features) == ("avx512_bf16" in flags)
