"""What the commands print with."""

import json
import sys
from collections.abc import Iterable

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def console(*, stderr: bool = False) -> Console:
    # Shapes such as float32[4, 2] would read as markup. A pipe gets whole lines.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 160
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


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
