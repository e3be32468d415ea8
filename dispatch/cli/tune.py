"""`dispatch tune`."""

import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from .. import profiling
from ..runtime import registry, store
from ..runtime.errors import BackendError
from ..runtime.policy import current_settings, using
from ..runtime.settings import MAX_THREADS
from ..runtime.signature import Signature
from ..tuning import DEFAULT_BUDGET_S
from ..tuning.jobs import Job, from_samples, from_shapes, from_workloads
from ..tuning.outcome import Contender, Outcome
from ..tuning.tuner import checked_budget, tune_call
from .output import (
    INTERRUPTED,
    duration,
    existing_file,
    file_errors,
    json_option,
    print_json,
    print_table,
    progress_bar,
)
from .tuning_store import check_stored_op, clear_entries, show_entries

# A shorter race says little, so a small budget goes to the first calls.
SHORTEST_RACE_S = 0.5
SPENT = "the budget was spent"


@click.command()
@click.argument("op", required=False)
@click.option("--shapes", type=existing_file, help="Tune the calls listed in this file.")
@click.option("--from-profile", "profile", type=existing_file, help="Tune this profile's calls.")
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help=f"For all calls. Default: at most {DEFAULT_BUDGET_S:g} for each.",
)
@click.option("--backend", metavar="BACKEND", help="Race only this backend's kernels.")
@click.option("--threads", type=click.IntRange(1, MAX_THREADS), help="Thread limit.")
@click.option("--show", is_flag=True, help="List what is stored.")
@click.option("--clear", is_flag=True, help="Remove what is stored.")
@json_option
def tune(
    op: str | None, shapes: Path | None, profile: Path | None, as_json: bool, **options: Any
) -> None:
    """Race the kernels for OP, or for every op, and store the winners for later processes."""
    if options["show"] or options["clear"]:
        if shapes or profile or (options["show"] and options["clear"]):
            raise click.UsageError("--show and --clear each go alone, or with OP")
        check_stored_op(op)
        (show_entries if options["show"] else clear_entries)(op, as_json)
        return
    with using(backend=options["backend"], threads=options["threads"]):
        with file_errors():
            budget = math.inf if options["budget"] is None else checked_budget(options["budget"])
            jobs = _jobs(op, shapes, profile)
        results: dict[Job, Outcome | str] = dict.fromkeys(jobs, SPENT)
        status = 0
        try:
            _run(jobs, budget, results)
        except KeyboardInterrupt:
            status = INTERRUPTED
    (_print_data if as_json else _print_outcomes)(results, bool(status))
    is_any_tuned = any(isinstance(r, Outcome) and r.after for r in results.values())
    sys.exit(status or int(not is_any_tuned))


def _jobs(op: str | None, shapes: Path | None, profile: Path | None) -> list[Job]:
    settings = current_settings()
    if settings.backend not in (registry.AUTOMATIC, registry.REFERENCE):
        registry.started(settings.backend, settings.disable)
    spec = registry.find_op(op, settings.disable) if op else None
    jobs = from_shapes(shapes, spec) if shapes else []
    if profile:
        rows = [
            row for row in profiling.load(profile).rows if row.sample and op in (None, row.name)
        ]
        if not rows:
            raise ValueError(f"{profile} has no call{f' of {op}' if op else ''}")
        jobs += from_samples((row.name, row.shapes, row.sample or {}) for row in rows)
    if not shapes and not profile:
        jobs = from_workloads([spec] if spec else list(registry.ops(settings.disable).values()))
    if not jobs:
        raise ValueError(f"{op} has no sample workload; pass --shapes or --from-profile")
    return jobs


def _run(jobs: list[Job], budget: float, results: dict[Job, Outcome | str]) -> None:
    """Each result is stored as it comes, so that an interruption loses only the race in hand."""
    deadline = time.perf_counter() + budget
    done: set[Signature] = set()
    with progress_bar() as bar:
        task = bar.add_task("", total=len(jobs))
        for number, job in enumerate(jobs):
            if time.perf_counter() >= deadline:
                return
            bar.update(task, completed=number, description=f"{job.op} {job.name}")

            def progress(share: float, number: int = number) -> None:
                bar.update(task, completed=number + share)

            try:
                arguments = job.make()
                spec = registry.find_op(job.op, current_settings().disable)
                signature = spec.examine(arguments)[0]
                left = deadline - time.perf_counter()
                if signature in done:
                    results[job] = "an earlier call has the same signature"
                elif left > 0:
                    share = min(left, max(SHORTEST_RACE_S, left / (len(jobs) - number)))
                    seconds = DEFAULT_BUDGET_S if budget == math.inf else share
                    results[job] = tune_call(job.op, arguments, seconds, progress)
                    done.add(signature)
            except (BackendError, LookupError, MemoryError, TypeError, ValueError) as error:
                results[job] = str(error) or type(error).__name__


def _print_outcomes(results: dict[Job, Outcome | str], is_interrupted: bool) -> None:
    outcomes = {job: r for job, r in results.items() if isinstance(r, Outcome) and r.after}
    if outcomes:
        print_table(
            ("Op", "Call", "Before", ">Time", "After", ">Time", ">Speed-up"),
            ((job.op, job.name, *_cells(outcome)) for job, outcome in outcomes.items()),
        )
        click.echo()
    for job, reason in _untuned(results, is_interrupted):
        click.echo(f"Not tuned: {job.op} {job.name}: {reason}")
    saved = sum(outcome.saved for outcome in outcomes.values())
    path = store.store_path(current_settings().cache_dir)
    click.echo(f"{'Interrupted. ' * is_interrupted}Stored {saved} of {len(results)} in {path}")


def _cells(outcome: Outcome) -> tuple[object, ...]:
    before, after = outcome.before, outcome.after
    assert after is not None
    speedup = f"{outcome.speedup:.2f}x" if outcome.speedup else None
    return before, _time(before), "the same" if after == before else after, _time(after), speedup


def _time(contender: Contender) -> str:
    return duration(contender.us / 1e6) if contender.us else contender.fault.partition(":")[0]


def _print_data(results: dict[Job, Outcome | str], is_interrupted: bool) -> None:
    print_json(
        {
            "store": store.store_path(current_settings().cache_dir),
            "interrupted": is_interrupted,
            "results": [
                {"call": job.name, **result.as_data()}
                for job, result in results.items()
                if isinstance(result, Outcome) and result.after
            ],
            "not_tuned": [
                {"op": job.op, "call": job.name, "reason": reason}
                for job, reason in _untuned(results, is_interrupted)
            ],
        }
    )


def _untuned(results: dict[Job, Outcome | str], is_interrupted: bool) -> Iterator[tuple[Job, str]]:
    for job, result in results.items():
        if result is SPENT and is_interrupted:
            yield job, "interrupted"
        elif isinstance(result, str):
            yield job, result
        elif result.after is None:
            yield job, "its share of the budget was too short"
