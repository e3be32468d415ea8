"""`dispatch tune --show` and `--clear`."""

import click

from ..runtime import registry, store
from ..runtime.measured import why_void
from ..runtime.policy import current_settings
from ..tuning.outcome import Contender
from .output import duration, file_errors, print_json, print_table


def check_stored_op(op: str | None) -> None:
    """The op of a plugin that is gone can still be shown and cleared."""
    settings = current_settings()
    if op and not any(entry.op == op for entry in store.entries(settings.cache_dir)):
        registry.find_op(op, settings.disable)


def show_entries(op: str | None, as_json: bool) -> None:
    cache_dir = current_settings().cache_dir
    entries = [entry for entry in store.entries(cache_dir) if op in (None, entry.op)]
    path = store.store_path(cache_dir)
    if as_json:
        data = [
            {**entry.as_data(), "void": why_void(entry, current_settings())} for entry in entries
        ]
        print_json({"store": path, "entries": data})
        return
    if entries:
        print_table(
            ("Signature", ">Thread limit", "Winner", ">Time", "Void"), map(_entry_cells, entries)
        )
        click.echo()
    click.echo(f"Entries in {path}: {len(entries)}")


def _entry_cells(entry: store.Entry) -> tuple[object, ...]:
    winner = Contender(*entry.ranking[0])
    return (
        entry.signature,
        entry.thread_limit,
        winner,
        duration(entry.ranking[0].us / 1e6),
        why_void(entry, current_settings()),
    )


def clear_entries(op: str | None, as_json: bool) -> None:
    cache_dir = current_settings().cache_dir
    with file_errors():
        removed = store.clear(cache_dir, op)
    if as_json:
        print_json({"store": store.store_path(cache_dir), "removed": removed})
    else:
        click.echo(f"Entries removed from {store.store_path(cache_dir)}: {removed}")
