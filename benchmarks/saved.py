"""Saved results: a folder for each machine, with a file for each suite."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from dispatch.runtime.atomic import replacing

# An `Outcome` or a `Cost` by its fields' names, or the facts of a run.
Record = dict[str, Any]
DIGITS = 4


class SuiteFile:
    """`rows` are the races by name and threads, and `costs` the costs by name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        saved = json.loads(path.read_text("utf-8")) if path.exists() else {}
        self.facts: Record = saved.get("facts", {})
        self.rows = {(row["name"], row["threads"]): row for row in saved.get("rows", ())}
        self.costs = {cost["name"]: cost for cost in saved.get("costs", ())}

    def start(self, facts: Record, is_whole: bool) -> None:
        """One file never mixes the figures of two machines, or of two versions of a peer."""
        if changed := [name for name in self.facts if self.facts[name] != facts.get(name)]:
            if not is_whole:
                raise click.ClickException(
                    f"{self.path} differs from this run in {', '.join(changed)},"
                    " so only a run of the whole suite can replace it"
                )
            self.rows, self.costs = {}, {}
        self.facts = facts

    def add_row(self, outcome: Record) -> None:
        self.rows[outcome["name"], outcome["threads"]] = outcome
        self._write()

    def add_cost(self, cost: Record) -> None:
        self.costs[cost["name"]] = cost
        self._write()

    def keep_rows(self, keys: list[tuple[str, int]]) -> None:
        self.rows = {key: self.rows[key] for key in keys}
        self._write()

    def keep_costs(self, names: list[str]) -> None:
        self.costs = {name: self.costs[name] for name in names}
        self._write()

    def _write(self) -> None:
        """A figure to a line, so that a diff shows which ones changed."""
        if not (self.rows or self.costs):
            return
        rows, costs = (",\n".join(map(_line, part.values())) for part in (self.rows, self.costs))
        text = f'{{"facts": {_line(self.facts)},\n"rows": [\n{rows}],\n"costs": [\n{costs}]}}\n'
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as file:
            file.write(text.encode())


def _line(record: Record) -> str:
    short = {
        name: float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value
        for name, value in record.items()
        if value not in (None, "")
    }
    return json.dumps(short, ensure_ascii=False)
