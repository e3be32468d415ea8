"""Fast kernels for embedding models, with pluggable hardware backends."""

import importlib
from typing import TYPE_CHECKING

from . import ops, optim
from ._version import __version__
from .diagnostics import info
from .profiling import profile
from .runtime.calls import call, explain, plan
from .runtime.devices import synchronize, to_device, to_host
from .runtime.errors import BackendError, ConfigError, PluginWarning, UnknownOpError
from .runtime.policy import get_num_threads, set_num_threads, using
from .runtime.store import TuningWarning
from .tables.group import TableGroup
from .tables.packed import PackedMatrix, pack
from .tables.table import Table
from .tuning import tune

if TYPE_CHECKING:
    from . import distributed
    from .keyed import KeyedTable
    from .program import Program
else:

    def __getattr__(name: str) -> object:
        # Not every user needs these, and all would pay for the imports.
        if name == "KeyedTable":
            return importlib.import_module(".keyed", __name__).KeyedTable
        if name == "Program":
            return importlib.import_module(".program", __name__).Program
        if name == "distributed":
            return importlib.import_module(".distributed", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "BackendError",
    "ConfigError",
    "KeyedTable",
    "PackedMatrix",
    "PluginWarning",
    "Program",
    "Table",
    "TableGroup",
    "TuningWarning",
    "UnknownOpError",
    "__version__",
    "call",
    "distributed",
    "explain",
    "get_num_threads",
    "info",
    "ops",
    "optim",
    "pack",
    "plan",
    "profile",
    "set_num_threads",
    "synchronize",
    "to_device",
    "to_host",
    "tune",
    "using",
]
