"""The reader of machine code must tell a spill in the inner loop from one between results."""

import runpy

import pytest

import support

tool = runpy.run_path(str(support.ROOT / "plugins/avx512/spills.py"))
SPILL = "vmovaps %zmm3,-0x70(%rbp)"


@pytest.mark.parametrize(("inner", "outer", "found"), [(SPILL, "nop", [SPILL]), ("nop", SPILL, [])])
@pytest.mark.parametrize("result", ["vmovups %zmm0,(%rdi)", "vmovq %xmm0,(%rdi)"])
def test_only_a_spill_in_the_inner_loop_counts(inner, outer, found, result):
    listing = [
        "and $0xffffffffffffffc0,%rsp",
        outer,
        "vaddps (%rax),%zmm0,%zmm0",
        inner,
        "jb 2",
        result,
        "jne 1",
        "ret",
    ]
    assert tool["hot_spills"](dict(enumerate(listing))) == found
