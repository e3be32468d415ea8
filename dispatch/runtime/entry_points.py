"""Finding the plugins' entry points.

Importing `importlib.metadata` and letting it search takes a third of the time that the import and
a first call may. So ordinary folders are searched here, and it is left the unusual installations.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from .errors import PluginWarning

FILE_NAME = "entry_points.txt"


class EntryPoint(NamedTuple):
    name: str
    value: str
    version: Callable[[], str]

    def load(self) -> Any:
        module, _, attributes = self.value.partition("[")[0].partition(":")
        names = attributes.strip().split(".") if attributes else []
        return functools.reduce(getattr, names, importlib.import_module(module.strip()))


class _Package(NamedTuple):
    name: str
    entry_points: str
    version: Callable[[], str]


def entry_points(group: str) -> list[EntryPoint]:
    """As with imports, a package that comes earlier on the path hides a later one of its name."""
    packages: dict[str, _Package] = {}
    for package in _in_folders() if _has_only_folders() else _anywhere():
        packages.setdefault(package.name.lower().replace("-", "_"), package)
    return [entry for package in packages.values() for entry in _parsed(package, group)]


def _parsed(package: _Package, group: str) -> Iterator[EntryPoint]:
    section = package.entry_points.partition(f"[{group}]")[2]
    for line in map(str.strip, section.splitlines()):
        if line.startswith("["):
            return
        name, _, value = map(str.strip, line.partition("="))
        if not line or line.startswith("#"):
            continue
        if name and value:
            yield EntryPoint(name, value, package.version)
        else:
            message = f"{package.name} has the damaged entry point {line!r}, which is left out"
            warnings.warn(message, PluginWarning, stacklevel=2)


def _has_only_folders() -> bool:
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    is_packed = any(os.path.isfile(path) or str(path).endswith(".egg") for path in sys.path)
    return all(finder is PathFinder for finder in finders) and not is_packed


def _in_folders() -> Iterator[_Package]:
    for folder in sys.path:
        try:
            names = os.listdir(folder or ".")
        except OSError:
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                path = os.path.join(folder, name)
                text = _read(os.path.join(path, FILE_NAME))
                project = name.rpartition(".")[0].partition("-")[0]
                yield _Package(project, text, functools.partial(_version_in, path))


def _anywhere() -> Iterator[_Package]:
    from importlib.metadata import distributions

    for package in distributions():
        version = functools.partial(getattr, package, "version")
        yield _Package(str(package.name), package.read_text(FILE_NAME) or "", version)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _version_in(path: str) -> str:
    from importlib.metadata import PathDistribution

    return PathDistribution(Path(path)).version
