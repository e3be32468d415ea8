"""What the commands print with."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    """A bad or unreachable file ends the command with its message, and no traceback."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(f"{place}{error.strerror or error}") from None
    except ValueError as error:
        raise click.ClickException(str(error)) from None


def console(*, stderr: bool = False) -> Console:
    # Shapes such as float32[4, 2] would read as markup. A pipe gets whole lines.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 160
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def progress_bar() -> Progress:
    """Redrawn seldom, since drawing takes the interpreter from a kernel that is being timed."""
    shown = sys.stderr.isatty()
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    return Progress(
        *columns,
        console=console(stderr=True),
        transient=True,
        refresh_per_second=2,
        disable=not shown,
    )


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def print_table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """A header that starts with ">" is set to the right."""
    columns = (
        Column(h.lstrip(">"), justify="right" if h.startswith(">") else "left", overflow="fold")
        for h in headers
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*("-" if cell is None else str(cell) for cell in row))
    console().print(table)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} us"
