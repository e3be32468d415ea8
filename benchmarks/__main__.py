"""`python -m benchmarks`: run the suites and print Markdown tables."""

from __future__ import annotations

import importlib
import json
import pkgutil
import re
from pathlib import Path
from typing import Any

import click

import dispatch
from dispatch.cli.output import duration
from dispatch.diagnostics.hardware import cpu_name

from . import suites
from .backends import chosen_backend
from .harness import Cost, Outcome, run_row

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
RACE_COLUMNS = (
    "workload",
    "threads",
    "ours",
    "fastest peer",
    "ratio",
    "spread",
    "target",
    "of limit",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(SUITES))
@click.option("-k", "pattern", default="", help="Only the rows whose name matches this pattern.")
@click.option("--threads", type=click.IntRange(1), help="One thread count. Default: 1 and all.")
@click.option(
    "--json", "path", type=click.Path(path_type=Path), help="Also write the figures here."
)
def main(names: tuple[str, ...], pattern: str, threads: int | None, path: Path | None) -> None:
    """Race dispatch against its peers. A ratio is the fastest peer's time over ours."""
    counts = [threads] if threads else sorted({1, dispatch.get_num_threads()})
    with dispatch.using(tuning="off"):
        cpu, backend = cpu_name(), chosen_backend()
        click.echo(f"{cpu}, {backend} backend")
        figures = {name: _run_suite(name, pattern, counts) for name in names or SUITES}
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"cpu": cpu, "backend": backend, "suites": figures}, indent=1))


def _run_suite(name: str, pattern: str, counts: list[int]) -> list[dict[str, Any]]:
    click.echo(f"\n### {name}\n")
    try:
        suite = importlib.import_module(f"{suites.__name__}.{name}")
    except ModuleNotFoundError as error:
        click.echo(f"Skipped: {error.name} is not installed; `make peers` installs the peers.")
        return []
    figures = []
    if hasattr(suite, "rows"):
        _print_header(*RACE_COLUMNS)
        for row in suite.rows():
            for threads in counts if re.search(pattern, row.name) else ():
                outcome = run_row(row, threads)
                _print_outcome(outcome)
                figures.append(outcome._asdict())
    if hasattr(suite, "costs") and not pattern:
        _print_header("cost", "measured", "budget")
        for cost in suite.costs():
            _print_cost(cost)
            figures.append(cost._asdict())
    return figures


def _print_outcome(outcome: Outcome) -> None:
    either = f", or {outcome.limit_target:.0%} of limit" if outcome.limit_target else ""
    _print_cells(
        outcome.name,
        outcome.threads,
        duration(outcome.seconds),
        f"{duration(outcome.peer_seconds)} {outcome.peer}",
        f"{outcome.ratio:.2f}",
        f"{outcome.spread:.0%}",
        f"{outcome.target:g}{either}{'' if outcome.holds else ' MISSED'}",
        f"{outcome.of_limit:.0%}" if outcome.of_limit else "",
    )


def _print_cost(cost: Cost) -> None:
    verdict = "" if cost.value <= cost.budget else " MISSED"
    _print_cells(
        cost.name, f"{cost.value:.3g} {cost.unit}", f"{cost.budget:g} {cost.unit}{verdict}"
    )


def _print_header(*names: str) -> None:
    _print_cells(*names)
    click.echo("|---" * len(names) + "|")


def _print_cells(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
