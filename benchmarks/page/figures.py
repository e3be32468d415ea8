"""What the templates call to put a saved figure into words."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable
from pathlib import Path

from dispatch.cli.output import duration

from ..saved import Record, SuiteFile

# A figure with a larger spread is marked.
NOISY = 0.25


class Suite:
    """Each method takes the name of a race or a cost, in which `*` stands for any text."""

    def __init__(self, file: SuiteFile) -> None:
        self.file = file
        self.shown: set[tuple[str, int]] = set()

    def cell(self, name: str) -> str:
        """The ratio on each thread count."""
        return "; ".join(_ratio(self._row(name, threads)) for threads in self._counts(name))

    def ratio(self, name: str) -> str:
        return _ratio(self._row(name, 1))

    def span(self, name: str) -> str:
        """The least and the greatest ratio, on one thread."""
        return _span([row["ratio"] for row in self._rows(name, 1)], _marked)

    def times_as_long(self, name: str) -> str:
        """For races against an easier call of our own, on any thread count."""
        rows = (row for threads in self._counts(name) for row in self._rows(name, threads))
        return _span([1 / row["ratio"] for row in rows], _number)

    def time(self, name: str, per: int = 1) -> str:
        """Ours, on one thread."""
        return _span([row["seconds"] / per for row in self._matching(name, 1)], _duration)

    def of_limit(self, name: str) -> str:
        return _span([row["of_limit"] for row in self._matching(name, 1)], "{:.0%}".format)

    def detail(self, name: str, pattern: str) -> str:
        """The pattern's group."""
        return str(re.findall(pattern, self._matching(name, 1)[0]["detail"])[0])

    def value(self, name: str) -> float:
        (cost,) = self._costs(name)
        return float(cost["value"])

    def cost(self, name: str) -> str:
        costs = self._costs(name)
        unit = costs[0].get("unit", "")
        unit = {"us": "µs", "x": "times"}.get(unit, unit)
        return f"{_span([cost['value'] for cost in costs], '{:.3g}'.format)} {unit}".strip()

    def other_losses(self) -> list[Record]:
        """Races that were lost by more than their spread, and that no figure so far covers."""
        return [
            row
            for key, row in self.file.rows.items()
            if row["ratio"] * (1 + row["spread"]) < 1 and key not in self.shown
        ]

    def _costs(self, name: str) -> list[Record]:
        return self._named(name, list(self.file.costs.values()))

    def _counts(self, name: str) -> list[int]:
        return sorted({row["threads"] for row in self._named(name, list(self.file.rows.values()))})

    def _row(self, name: str, threads: int) -> Record:
        row, *others = self._rows(name, threads)
        if others:
            raise LookupError(f"{self.file.path} has several races named {name!r}")
        return row

    def _rows(self, name: str, threads: int) -> list[Record]:
        rows = self._matching(name, threads)
        self.shown.update((row["name"], threads) for row in rows)
        return rows

    def _matching(self, name: str, threads: int) -> list[Record]:
        return self._named(name, [r for r in self.file.rows.values() if r["threads"] == threads])

    def _named(self, name: str, records: list[Record]) -> list[Record]:
        pattern = ".*".join(map(re.escape, name.split("*")))
        if found := [record for record in records if re.fullmatch(pattern, record["name"])]:
            return found
        raise LookupError(f"{self.file.path} has no figure named {name!r}")


def template_names(folder: Path) -> dict[str, object]:
    """Each suite by its name, and what they have in common."""
    suites = {path.stem: Suite(SuiteFile(path)) for path in sorted(folder.glob("*.json"))}
    first, *others = (suite.file for suite in suites.values())
    for other in others:
        if other.facts != first.facts:
            raise ValueError(f"{first.path} and {other.path} differ in their machine or peers")
    spreads = [row["spread"] for suite in suites.values() for row in suite.file.rows.values()]
    return {
        **suites,
        "suites": suites,
        "facts": first.facts,
        "usual_spread": f"{statistics.median(spreads):.0%}",
        "noisy_spread": f"{NOISY:.0%}",
        "ratio_of": _ratio,
    }


def _ratio(row: Record) -> str:
    return ("≈" if row["spread"] > NOISY else "") + _marked(row["ratio"])


def _marked(ratio: float) -> str:
    text = _number(ratio)
    return f"**{text}**" if float(text) < 1 else text


def _number(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 9.995 else f"{ratio:.1f}"


def _duration(seconds: float) -> str:
    if seconds < 0.9995e-6:
        return f"{seconds * 1e9:.3g} ns"
    return duration(seconds).replace("us", "µs")


def _span(values: list[float], text: Callable[[float], str]) -> str:
    """A unit that both ends have stands once."""
    low, high = text(min(values)), text(max(values))
    return (
        high if low == high else f"{low.removesuffix(high.lstrip('0123456789.'))}\N{EN DASH}{high}"
    )
