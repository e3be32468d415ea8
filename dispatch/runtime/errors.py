"""Exceptions and warnings."""

from collections.abc import Iterable


class BackendError(RuntimeError):
    """A named backend, or the device that holds the data, cannot run a call."""


class UnknownOpError(LookupError):
    """No op has this name."""


class ConfigError(ValueError):
    """A setting is malformed. The message names the variable or the file."""


class PluginWarning(RuntimeWarning):
    """A plugin is broken and was left out."""


class InvalidInput(Exception):
    """Raised by a kernel that meets a bad value inside an array. It needs no message.

    The dispatcher asks the op's `diagnose` for the real error, so every backend words it alike.
    """


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about a misspelled name."""
    import difflib

    names = sorted(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"


def cause_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
