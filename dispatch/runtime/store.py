"""The tuning store: one JSON file of measurements that every process shares."""

from __future__ import annotations

import contextlib
import errno
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .atomic import replacing
from .kernel import Config

VERSION = 1
FILE_NAME = "tuning.json"
LOCK_TIMEOUT_S = 30
# Environments that share a store have other builds, and must not erase each other's entries.
BUILDS_PER_SIGNATURE = 6


class TuningWarning(RuntimeWarning):
    """Stored measurements could not be read, written or used. Calls still run."""


class Winner(NamedTuple):
    """The fastest way that one backend has to run a signature."""

    backend: str
    kernel: str
    config: Config
    threads: int
    us: float


class Entry(NamedTuple):
    """One race. `builds` has every backend that entered, and `ranking` those that were right."""

    op: str
    signature: str
    machine: str
    thread_limit: int
    builds: Mapping[str, str]
    ranking: tuple[Winner, ...]

    def as_data(self) -> dict[str, Any]:
        ranking = [{**w._asdict(), "config": dict(w.config)} for w in self.ranking]
        return {**self._asdict(), "builds": dict(self.builds), "ranking": ranking}


class _Unusable(Exception):
    """The file cannot be read. Only a damaged one may be replaced."""

    def __init__(self, cause: str, *, is_damaged: bool) -> None:
        super().__init__(cause)
        self.is_damaged = is_damaged


_loaded: dict[str, tuple[object, dict[str, list[Entry]]]] = {}
_unsaved: dict[str, list[Entry]] = {}


def store_path(cache_dir: str) -> Path:
    return Path(cache_dir, FILE_NAME)


def by_signature(cache_dir: str) -> Mapping[str, Sequence[Entry]]:
    """Each signature's entries, newest first. The file is read again only when it changes."""
    path = store_path(cache_dir)
    try:
        status = path.stat()
        stamp: object = (status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError:
        stamp = None
    known = _loaded.get(cache_dir)
    if known is None or known[0] != stamp:
        try:
            saved = _read(path) if stamp else []
        except _Unusable as error:
            _warn(f"the tuning store {path} is ignored: {error}")
            saved = []
        index: dict[str, list[Entry]] = {}
        for entry in _merged(_unsaved.get(cache_dir, ()), saved):
            index.setdefault(entry.signature, []).append(entry)
        known = _loaded[cache_dir] = (stamp, index)
    return known[1]


def entries(cache_dir: str) -> list[Entry]:
    index = by_signature(cache_dir)
    return [entry for signature in sorted(index) for entry in index[signature]]


def add(cache_dir: str, new: Sequence[Entry]) -> bool:
    """Save entries. If that fails, warn, keep them for this process and return False."""
    new = _merged(new, _unsaved.pop(cache_dir, ()))
    try:
        _update(cache_dir, lambda saved: _merged(new, saved))
    except OSError as error:
        _unsaved[cache_dir] = new
        _warn(
            f"the tuning store {store_path(cache_dir)} cannot be written ({error.strerror}),"
            " so the result holds for this process only; DISPATCH_CACHE_DIR moves the store"
        )
    return cache_dir not in _unsaved


def clear(cache_dir: str, op: str | None = None) -> int:
    """Remove an op's entries, or all, and count them. Raises OSError."""
    removed = 0

    def kept(found: list[Entry]) -> list[Entry]:
        nonlocal removed
        others = [entry for entry in found if op not in (None, entry.op)]
        removed += len(found) - len(others)
        return others

    if store_path(cache_dir).exists():
        _update(cache_dir, kept)
    if unsaved := kept(_unsaved.pop(cache_dir, [])):
        _unsaved[cache_dir] = unsaved
    _loaded.pop(cache_dir, None)
    return removed


def _update(cache_dir: str, change: Callable[[list[Entry]], list[Entry]]) -> None:
    import json

    import filelock

    path = store_path(cache_dir)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renaming over a read-only file would succeed, against its owner's wish.
        if path.exists() and not path.stat().st_mode & 0o222:
            raise PermissionError(errno.EACCES, "it is read-only", str(path))
        with filelock.FileLock(path.with_suffix(".lock"), LOCK_TIMEOUT_S):
            for leftover in path.parent.glob(f".{FILE_NAME}.*.partial"):  # Of a killed writer.
                leftover.unlink(missing_ok=True)
            lines = ",\n".join(json.dumps(e.as_data()) for e in change(_read_to_update(path)))
            with replacing(path) as file:
                file.write(f'{{"version": {VERSION}, "entries": [\n{lines}\n]}}\n'.encode())
    except filelock.Timeout:
        cause = f"another process held its lock for {LOCK_TIMEOUT_S} s"
        raise TimeoutError(errno.ETIMEDOUT, cause, str(path)) from None
    finally:
        _loaded.pop(cache_dir, None)


def _read_to_update(path: Path) -> list[Entry]:
    try:
        return _read(path)
    except _Unusable as error:
        if not error.is_damaged:
            raise OSError(errno.EINVAL, str(error), str(path)) from None
        aside = path.with_name(f"{FILE_NAME}.damaged")
        os.replace(path, aside)
        _warn(f"the tuning store is started anew and the old one kept as {aside}: {error}")
        return []


def _read(path: Path) -> list[Entry]:
    import json

    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise _Unusable(f"it cannot be read: {error.strerror}", is_damaged=False) from None
    except (ValueError, RecursionError) as error:
        raise _Unusable(f"it is not valid JSON: {error}", is_damaged=True) from None
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > VERSION:
        cause = f"it has format {version} and this release reads {VERSION}"
        raise _Unusable(f"{cause}; upgrade dispatch-kernels", is_damaged=False)
    if version != VERSION or not isinstance(document.get("entries"), list):
        raise _Unusable("it has no version or no list of entries", is_damaged=True)
    found = []
    for data in document["entries"]:
        with contextlib.suppress(KeyError, TypeError):
            found.append(_entry(data))
    if damaged := len(document["entries"]) - len(found):
        _warn(f"the tuning store {path} has damaged entries, which are left out: {damaged}")
    return found


def _entry(data: Any) -> Entry:
    ranking = tuple(
        Winner(*_fields(winner, backend=str, kernel=str, config=dict, threads=int, us=int | float))
        for winner in data["ranking"]
    )
    fields = _fields(data, op=str, signature=str, machine=str, thread_limit=int, builds=dict)
    entry = Entry._make([*fields, ranking])
    if not ranking or any(
        winner.backend not in entry.builds or not 1 <= winner.threads <= entry.thread_limit
        for winner in ranking
    ):
        raise TypeError("the ranking does not fit its entry")
    return entry


def _fields(data: Any, **kinds: Any) -> list[Any]:
    if not all(isinstance(data[name], kind) for name, kind in kinds.items()):
        raise TypeError("a field has the wrong type")
    return [data[name] for name in kinds]


def _merged(newer: Iterable[Entry], older: Iterable[Entry]) -> list[Entry]:
    kept = []
    builds: dict[tuple[str, str, int], list[Mapping[str, str]]] = {}
    for entry in (*newer, *older):
        seen = builds.setdefault((entry.signature, entry.machine, entry.thread_limit), [])
        if entry.builds not in seen and len(seen) < BUILDS_PER_SIGNATURE:
            seen.append(entry.builds)
            kept.append(entry)
    return kept


def _warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=2)
