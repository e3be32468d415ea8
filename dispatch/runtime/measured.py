"""Which stored measurements still hold, and what they say of a call's kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from . import registry, store
from .fingerprints import build_of, machine, signature_key
from .settings import Settings
from .signature import Signature
from .store import Entry, Winner


def entries_for(signature: Signature, settings: Settings) -> list[Entry]:
    """The races of this signature on this CPU under this thread limit, newest first."""
    index = store.by_signature(settings.cache_dir) if settings.tuning == "stored" else None
    if not index:
        return []
    return [
        entry
        for entry in index.get(signature_key(signature), ())
        if entry.thread_limit == settings.threads and entry.machine == machine()
    ]


def race_among(entries: Sequence[Entry], backends: Collection[str]) -> Entry | None:
    """The newest race that all these backends entered, in the builds that they have now."""
    return next((e for e in entries if all(has_entered(e, name) for name in backends)), None)


def has_entered(entry: Entry, backend: str) -> bool:
    return backend in entry.builds and entry.builds[backend] == build_of(backend)


def best_way(
    entries: Sequence[Entry], race: Entry | None, backend: str, exists: Callable[[Winner], bool]
) -> Winner | None:
    """A backend's best way in `race`, or in a newer race among its own kernels."""
    for entry in entries:
        if (entry is race or len(entry.builds) == 1) and has_entered(entry, backend):
            for winner in entry.ranking:
                if winner.backend == backend and exists(winner):
                    return winner
    return None


def why_void(entry: Entry, settings: Settings) -> str:
    """What has changed since the race, or "". It starts no accelerator to find out."""
    if entry.machine != machine():
        return "another CPU"
    plugins = {backend.name: backend for backend in registry.enabled(settings.disable)}
    for name in entry.builds:
        backend = plugins.get(name)
        if backend is None and name != registry.REFERENCE:
            if name == entry.ranking[0].backend:
                return f"{name} is gone"
        elif not (backend and backend.is_accelerator) and not has_entered(entry, name):
            return f"{name} has changed"
    return ""
