"""The reader of machine code must find the loop, and object to what is slow."""

import runpy

import pytest

import support

tool = runpy.run_path(str(support.ROOT / "plugins/neon/hot_loops.py"))


def test_the_row_loop_leaves_out_the_work_between_bags():
    listing = [
        "ldr x6, [x12]",
        "cbz x6, 0x1c",
        "prfm pldl1keep, [x7]",
        "fadd v0.4s, v0.4s, v1.4s",
        "b.gt 0x0",
        "str q0, [sp]",
        "b 0x0",
        "ret",
    ]
    loop = tool["row_loop"]({4 * step: text for step, text in enumerate(listing)})
    assert loop == listing[2:5] + listing[:2]


@pytest.mark.parametrize(
    ("instruction", "is_slow"),
    [
        ("str q20, [sp, #0x150]", True),
        ("ldr q20, [x29, #0x150]", True),
        ("bl 0x1f8", True),
        ("ldrb w1, [x6]", True),
        ("ldursh w1, [x6, #-0x2]", True),
        ("mov v0.s[1], w2", True),
        ("ld1 { v0.b }[3], [x6]", True),
        ("fmla v28.4s, v30.4s, v0.s[0]", False),
        ("ldp q1, q0, [x6, #0x20]", False),
        ("b.lo 0x108", False),
    ],
)
def test_spills_calls_and_single_elements_are_slow(instruction, is_slow):
    assert bool(tool["SLOW"].search(instruction)) == is_slow
