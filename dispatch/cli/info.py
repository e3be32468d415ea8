"""`dispatch info`."""

from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

from .. import diagnostics
from .file_facts import Facts, describe
from .output import UserPath, json_option, print_json, print_table


@click.command()
@click.argument("file", required=False, type=UserPath(exists=True))
@json_option
def info(file: Path | None, as_json: bool) -> None:
    """Show the backends and which kernel each op gets, or describe a FILE.

    FILE is any that dispatch loads, or a model's folder.
    """
    if file is None:
        _show_backends(as_json)
    elif as_json:
        print_json({"files": describe(file)})
    else:
        for number, facts in enumerate(describe(file)):
            click.echo("\n" * bool(number), nl=False)
            _show_file(facts)


def _show_file(facts: Facts) -> None:
    path, kind, size = (facts.pop(key) for key in ("path", "kind", "bytes"))
    click.echo(f"{_shown(path)}: {kind}, {decimal(size)}")
    for key, value in facts.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            click.echo()
            headers = (column.capitalize() for column in value[0])
            print_table(headers, (map(_shown, row.values()) for row in value))
        else:
            click.echo(f"{key.replace('_', ' ').capitalize()}: {_shown(value)}")


def _shown(value: object) -> str:
    """A file's text must not reach the terminal as control codes."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, dict):
        return ", ".join(f"{_shown(key)}={_shown(item)}" for key, item in value.items())
    text = "-" if value is None else str(value)
    return text if text.isprintable() else repr(text)


def _show_backends(as_json: bool) -> None:
    report = diagnostics.info()
    if as_json:
        print_json(report)
        return
    cpu, config = report["cpu"], report["config"]
    click.echo(f"dispatch {report['version']}, Python {report['python']}, {report['platform']}")
    click.echo(f"CPU: {cpu['name']}; {cpu['usable']} usable; thread limit {report['threads']}")
    click.echo(f"Config: {config['path']}{'' if config['found'] else ' (absent)'}")
    click.echo("Tuning store: {path}; entries: {entries}\n".format(**report["tuning_store"]))
    print_table(("Backend", "Version", "Usable", "Details"), map(_backend_row, report["backends"]))
    for advice in report["install"]:
        click.echo(f"\nNot installed: {advice['backend']}, though {advice['because']}.")
        click.echo(f"  In a clone of dispatch: {advice['command']}")
    click.echo()
    print_table(
        ("Op", "Backend", "Kernel", "For"),
        (
            (op["name"], op["backend"], op["kernel"] or op["reason"], op["workload"])
            for op in report["ops"]
        ),
    )


def _backend_row(backend: dict[str, Any]) -> tuple[str, ...]:
    if not backend["available"]:
        return backend["name"], backend["version"], "no", backend["reason"]
    details = (backend["device"], " ".join(backend["features"]), f"{len(backend['ops'])} ops")
    return backend["name"], backend["version"], "yes", "; ".join(filter(None, details))
