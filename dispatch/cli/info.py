"""`dispatch info`."""

from typing import Any

import click

from .. import diagnostics
from .output import json_option, print_json, print_table


@click.command()
@json_option
def info(as_json: bool) -> None:
    """Show the backends, and which kernel each op gets."""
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
