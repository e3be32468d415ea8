"""`dispatch check`."""

import dataclasses
import sys
from typing import Any

import click

from .. import diagnostics
from ..runtime import registry
from ..runtime.policy import current_settings
from ..testing import OpReport
from ..testing.isolation import check_apart
from .output import console, json_option, print_json, print_table

SHOWN_PROBLEMS = 5


@click.command()
@click.argument("backend", required=False)
@click.option("--op", "ops", multiple=True, metavar="OP", help="Check only this op. Repeatable.")
@click.option("--full", is_flag=True, help="Add many widths and large inputs.")
@click.option("--strict", is_flag=True, help="Fail a backend that declines a required case.")
@click.option("--seed", default=0, type=click.IntRange(0), help="Seed of the random cases.")
@json_option
def check(backend: str | None, ops: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run the conformance kit on BACKEND, or on every usable one."""
    for op in ops:
        registry.find_op(op, current_settings().disable)
    checked, skipped = ({backend.lower(): list(ops)}, {}) if backend else _usable(ops)
    reports: list[OpReport] = []
    with console(stderr=True).status("") as status:
        for name, chosen in checked.items():

            def show(op: str, case: str, name: str = name) -> None:
                if sys.stderr.isatty():
                    status.update(f"{name}: {op}")

            reports += check_apart(name, chosen, show, **options)
    ok = bool(reports) and all(report.ok for report in reports)
    if as_json:
        print_json({"ok": ok, "results": list(map(_as_data, reports)), "skipped": skipped})
    else:
        _print(reports, skipped)
    sys.exit(not ok)


def _usable(ops: tuple[str, ...]) -> tuple[dict[str, list[str]], dict[str, str]]:
    checked, skipped = {}, {}
    for backend in diagnostics.info()["backends"]:
        chosen = [op for op in backend["ops"] if op in ops or not ops]
        if chosen:
            checked[backend["name"]] = chosen
        else:
            skipped[backend["name"]] = backend["reason"] or "it has none of these ops"
    return checked, skipped


def _as_data(report: OpReport) -> dict[str, Any]:
    return {
        **dataclasses.asdict(report),
        "failures": [problem._asdict() for problem in report.failures],
        "declined": [problem._asdict() for problem in report.declined],
    }


def _print(reports: list[OpReport], skipped: dict[str, str]) -> None:
    print_table(
        ("Backend", "Op", ">Passed", ">Failed", ">Declined"),
        ((r.backend, r.op, r.passed, len(r.failures), len(r.declined)) for r in reports),
    )
    click.echo()
    for report in reports:
        for label, problems in (("FAILED", report.failures), ("declined", report.declined)):
            for case, message in problems[:SHOWN_PROBLEMS]:
                click.echo(f"{label} {report.backend} {report.op} [{case}] {message}")
            if len(problems) > SHOWN_PROBLEMS:
                click.echo(f"... and {len(problems) - SHOWN_PROBLEMS} more; --json lists them all")
    for name, reason in skipped.items():
        click.echo(f"skipped {name}: {reason}")
    failed = sum(len(report.failures) for report in reports)
    click.echo(f"{sum(report.passed for report in reports)} passed, {failed} failed")
