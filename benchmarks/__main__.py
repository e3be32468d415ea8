"""`python -m benchmarks`: run the suites and print Markdown tables."""

from __future__ import annotations

import importlib
import pkgutil
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import click

import dispatch
from dispatch.cli.output import duration

from . import suites
from .facts import facts
from .harness import Cost, Outcome, run_row
from .saved import SuiteFile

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
@click.option(
    "-k",
    "pattern",
    default="",
    help="Only the races whose name matches this pattern. The word `costs` picks the costs.",
)
@click.option("--threads", type=click.IntRange(1), help="One thread count. Default: 1 and all.")
@click.option(
    "--save",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep each suite's figures in this folder, such as benchmarks/results/MACHINE.",
)
def main(names: tuple[str, ...], pattern: str, threads: int | None, folder: Path | None) -> None:
    """Race dispatch against its peers. A ratio is the fastest peer's time over ours."""
    counts = [threads] if threads else sorted({1, dispatch.get_num_threads()})
    is_whole = not (pattern or threads)
    with dispatch.using(tuning="off"), tempfile.TemporaryDirectory() as unsaved:
        found = facts()
        click.echo(f"{found['cpu']}, {found['backend']} backend")
        for name in names or SUITES:
            if not (suite := _imported(name)):
                continue
            file = SuiteFile(Path(folder or unsaved, f"{name}.json"))
            file.start(found, is_whole)
            if pattern != "costs":
                raced = list(_run_rows(suite, pattern, counts, file))
                if is_whole:
                    file.keep_rows(raced)
            # A cost sets its own threads, so it goes with the races on one.
            if pattern in ("", "costs") and 1 in counts:
                file.keep_costs(list(_run_costs(suite, file)))


def _imported(name: str) -> ModuleType | None:
    click.echo(f"\n### {name}\n")
    try:
        return importlib.import_module(f"{suites.__name__}.{name}")
    except ModuleNotFoundError as error:
        click.echo(f"Skipped: {error.name} is not installed; `make peers` installs the peers.")
        return None


def _run_rows(
    suite: ModuleType, pattern: str, counts: list[int], file: SuiteFile
) -> Iterator[tuple[str, int]]:
    if not hasattr(suite, "rows"):
        return
    _print_header(*RACE_COLUMNS)
    for row in suite.rows():
        for threads in counts:
            if re.search(pattern, row.name) and (threads == 1 or not row.one_thread):
                outcome = run_row(row, threads)
                _print_outcome(outcome)
                file.add_row(outcome._asdict())
                yield row.name, threads


def _run_costs(suite: ModuleType, file: SuiteFile) -> Iterator[str]:
    if not hasattr(suite, "costs"):
        return
    _print_header("cost", "measured", "budget")
    for cost in suite.costs():
        _print_cost(cost)
        file.add_cost(cost._asdict())
        yield cost.name


def _title(figure: Outcome | Cost) -> str:
    return f"{figure.name}: {figure.detail}" if figure.detail else figure.name


def _print_outcome(outcome: Outcome) -> None:
    either = f", or {outcome.limit_target:.0%} of limit" if outcome.limit_target else ""
    _print_cells(
        _title(outcome),
        outcome.threads,
        duration(outcome.seconds),
        f"{duration(outcome.peer_seconds)} {outcome.peer}",
        f"{outcome.ratio:.2f}",
        f"{outcome.spread:.0%}",
        f"{outcome.target:.3g}{either}{'' if outcome.holds else ' MISSED'}",
        f"{outcome.of_limit:.0%}" if outcome.of_limit else "",
    )


def _print_cost(cost: Cost) -> None:
    verdict = "" if cost.value <= cost.budget else " MISSED"
    _print_cells(
        _title(cost), f"{cost.value:.3g} {cost.unit}", f"{cost.budget:g} {cost.unit}{verdict}"
    )


def _print_header(*names: str) -> None:
    _print_cells(*names)
    click.echo("|---" * len(names) + "|")


def _print_cells(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
