"""The README's chart of headline ratios."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Suites = Mapping[str, Sequence[Mapping[str, Any]]]

COLOR = "#90b8e0"
TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100)
TABLES = "26 x {}[200000, 64], "
HEADLINES = {
    "1x20 float32[2000, 64]": "one bag of 20 rows",
    "2048x40 float32[2000, 64]": "2,048 bags, float32, in cache",
    "2048x40 float16[2000, 64]": "2,048 bags, float16, in cache",
    "2048x40 int8[2000, 64]": "2,048 bags, int8, in cache",
    "2048x40 int4[2000, 64]": "2,048 bags, int4, in cache",
    "2048x40 float32[2000000, 64]": "2,048 bags, float32, 2M rows",
    "2048x40 int8[2000000, 64]": "2,048 bags, int8, 2M rows",
    "2048x40 int4[2000000, 64]": "2,048 bags, int4, 2M rows",
    "2048x40 float32[2000000, 64] max": "2,048 bags, max, 2M rows",
    TABLES.format("int8") + "bags of 8, batch 1": "26 tables, batch 1",
    TABLES.format("int8") + "bags of 8, batch 1024": "26 tables, batch 1,024",
    TABLES.format("float32")
    + "batch 1024, forward and row-wise Adagrad": "26 tables, training step",
    "DLRMv2, int4 and int8, batch 1": "quantized DLRMv2 against float, batch 1",
    "DLRMv2, int4 and int8, batch 100": "quantized DLRMv2 against float, batch 100",
}


def draw(suites: Suites, cpu: str, path: Path) -> bool:
    """Draw the one-thread ratios. False, and no file, if one of them was not measured."""
    rows = [row for suite in suites.values() for row in suite if row.get("threads") == 1]
    ratios = {row["name"]: row["ratio"] for row in rows}
    if not HEADLINES.keys() <= ratios.keys():
        return False
    values = [ratios[name] for name in HEADLINES]
    figure = Figure(figsize=(7.2, 4.2), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(values)), values, color=COLOR)
    axes.bar_label(bars, [f"{value:.1f}x" for value in values], padding=3, fontsize=8)
    axes.set_yticks(range(len(HEADLINES)), HEADLINES.values())
    axes.set_xscale("log")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.set_xlim(left=TICKS[0])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Times as fast as PyTorch with FBGEMM (one thread, {cpu})")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dispatch"}):
        figure.savefig(path, metadata={"Date": None})
    return True
