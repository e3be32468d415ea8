"""Fast kernels for embedding models, with pluggable hardware backends."""

from . import ops, optim
from ._version import __version__
from .diagnostics import info
from .runtime.calls import call, explain, plan
from .runtime.devices import to_device, to_host
from .runtime.errors import BackendError, ConfigError, PluginWarning, UnknownOpError
from .runtime.policy import get_num_threads, set_num_threads, using
from .tables.group import TableGroup
from .tables.packed import PackedMatrix, pack
from .tables.table import Table

__all__ = [
    "BackendError",
    "ConfigError",
    "PackedMatrix",
    "PluginWarning",
    "Table",
    "TableGroup",
    "UnknownOpError",
    "__version__",
    "call",
    "explain",
    "get_num_threads",
    "info",
    "ops",
    "optim",
    "pack",
    "plan",
    "set_num_threads",
    "to_device",
    "to_host",
    "using",
]
