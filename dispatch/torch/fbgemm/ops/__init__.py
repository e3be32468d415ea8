"""The ops that TorchRec calls as `torch.ops.fbgemm`. Importing this defines none of them."""

import importlib

_FAMILIES = (
    "offsets",
    "features",
    "buckets",
    "padding",
    "columns",
    "rows",
    "devices",
    "hashing",
    "refused",
)


def register() -> None:
    """Define them all, in a process that has not loaded FBGEMM. A second call does nothing."""
    for family in _FAMILIES:
        importlib.import_module(f".{family}", __name__)
