"""Settings: their names, their checks, and reading them from the environment and the file."""

from __future__ import annotations

import itertools
import operator
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..arrays.wording import quoted
from .cpus import default_threads
from .errors import ConfigError, suggestion
from .registry import AUTOMATIC, REFERENCE, installed
from .small_files import read_text

MAX_THREADS = 1024
MAX_FILE_BYTES = 1_000_000


class Settings(NamedTuple):
    """The settings in force. `op_backends` holds the file's `[ops.NAME]` choices.

    `checks` is None unless the user set it, which means "immediate" but for `dispatch.torch`.
    """

    backend: str
    op_backends: Mapping[str, str]
    prefer: tuple[str, ...]
    disable: tuple[str, ...]
    threads: int
    tuning: str
    cache_dir: str
    checks: str | None = None

    def named_backend(self, op: str) -> str | None:
        name = self.op_backends.get(op, self.backend)
        return None if name == AUTOMATIC else name

    def updated(self, changes: Mapping[str, Any]) -> Settings:
        """These settings under stronger ones, whose `backend` also overrides the per-op ones."""
        cleared: dict[str, Any] = {"op_backends": {}} if "backend" in changes else {}
        return self._replace(**{**cleared, **changes})


def _name(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("a backend's name")
    if len(value.replace(",", " ").split()) != 1:
        raise ValueError("one backend's name")
    name = value.strip().lower()
    if name in (AUTOMATIC, REFERENCE) or name in installed():
        return name
    return {_letters(known): known for known in (REFERENCE, *installed())}.get(_letters(name), name)


def _letters(name: str) -> str:
    """The same for "avx512", "AVX-512" and its package, "dispatch-avx512"."""
    return re.sub(r"^dispatch[-_]|[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def _names(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = value.replace(",", " ").replace(";", " ").split()
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise TypeError("a list of backends' names")
    names = tuple(_name(name) for name in value)
    # One setting may serve machines with different plugins, so an absent one is no error.
    known = (REFERENCE, *installed()) if names else ()
    for name, meant in itertools.product(sorted(set(names).difference(known)), known):
        if _is_slip(_letters(name), _letters(meant)):
            raise ValueError(f"backends' names (did you mean {meant!r}?)")
    return names


def _is_slip(typed: str, meant: str) -> bool:
    """Whether one letter was added, dropped or changed, or some were swapped."""
    added, dropped = Counter(typed) - Counter(meant), Counter(meant) - Counter(typed)
    is_related = len(meant) > 3 and (typed[:1] == meant[0] or typed[-1:] == meant[-1])
    return is_related and added.total() <= 1 and dropped.total() <= 1


def _threads(value: Any) -> int:
    wanted = f"a whole number from 1 to {MAX_THREADS}"
    if isinstance(value, str):
        value = int(value) if value.strip().isdecimal() else 0
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(wanted)
    if not 1 <= value <= MAX_THREADS:
        raise ValueError(wanted)
    return operator.index(value)


def _one_of(words: tuple[str, ...], value: object) -> str:
    word = str(value).strip().lower()
    if word not in words:
        raise ValueError(" or ".join(map(repr, words)))
    return word


def _folder(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise TypeError("a folder's path")
    if min(str(value)) < " ":  # In TOML's double quotes, C:\temp has a tab.
        raise ValueError("a path without control characters (put backslashes in single quotes)")
    return os.path.abspath(os.path.expanduser(value))


_SETTINGS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "backend": ("DISPATCH_BACKEND", _name),
    "prefer": ("DISPATCH_PREFER", _names),
    "disable": ("DISPATCH_DISABLE", _names),
    "threads": ("DISPATCH_NUM_THREADS", _threads),
    "tuning": ("DISPATCH_TUNING", partial(_one_of, ("stored", "off"))),
    "cache_dir": ("DISPATCH_CACHE_DIR", _folder),
    "checks": ("DISPATCH_CHECKS", partial(_one_of, ("immediate", "deferred"))),
}


def checked(setting: str, value: object) -> Any:
    """A setting's value in its normal form, or a TypeError or ValueError."""
    try:
        return _SETTINGS[setting][1](value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{setting} must be {error}, not {quoted(value)}") from None


def config_path() -> Path:
    import platformdirs

    named = os.environ.get("DISPATCH_CONFIG")
    if named:
        return Path(named).expanduser()
    return platformdirs.user_config_path("dispatch", appauthor=False) / "dispatch.toml"


def load_settings() -> Settings:
    """The defaults, under the file, under the environment."""
    import platformdirs

    defaults = Settings(
        backend=AUTOMATIC,
        op_backends={},
        prefer=(),
        disable=(),
        threads=min(default_threads(), MAX_THREADS),
        tuning="stored",
        cache_dir=platformdirs.user_cache_dir("dispatch", appauthor=False),
    )
    from_environment = {
        setting: _checked_from(variable, setting, os.environ[variable])
        for setting, (variable, _) in _SETTINGS.items()
        if os.environ.get(variable, "").strip()
    }
    return defaults.updated(_from_file(config_path())).updated(from_environment)


def _checked_from(source: object, setting: str, value: object) -> Any:
    if setting not in _SETTINGS:
        hint = suggestion(setting, [*_SETTINGS, "ops"])
        raise ConfigError(f"{source}: there is no setting {quoted(setting)}; {hint}")
    try:
        return checked(setting, value)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{source}: {error}") from None


def _from_file(path: Path) -> dict[str, Any]:
    document = _read_toml(path)
    per_op = document.pop("ops", {})
    if isinstance(document.get("cache_dir"), str) and document["cache_dir"]:
        document["cache_dir"] = path.parent / os.path.expanduser(document["cache_dir"])
    changes = {name: _checked_from(path, name, value) for name, value in document.items()}
    if not isinstance(per_op, dict):
        raise ConfigError(f"{path}: ops must hold tables such as [ops.embedding_bag]")
    changes["op_backends"] = {}
    for op, section in per_op.items():
        if not isinstance(section, dict) or set(section) != {"backend"}:
            raise ConfigError(
                f"{path}: [ops.{op}] must hold `backend` alone, not {quoted(section)}"
            )
        source = f"{path}: [ops.{op}]"
        changes["op_backends"][op] = _checked_from(source, "backend", section["backend"])
    return changes


def _read_toml(path: Path) -> dict[str, Any]:
    # The default file is optional, even under a home that this user cannot enter.
    if not os.environ.get("DISPATCH_CONFIG") and not os.path.exists(path):
        return {}
    import tomli

    try:
        return tomli.loads(read_text(path, MAX_FILE_BYTES))
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the config file: {error.strerror}") from None
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
