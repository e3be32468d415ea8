"""Which CPU plugins are installed, and which of them the races get."""

import importlib.metadata

import numpy as np

import dispatch
from dispatch.runtime.selection import Choice


def usual_choice() -> Choice:
    """Who pools a batch of bags when no backend is named."""
    table, indices = np.ones((2000, 64), np.float32), np.zeros((2048, 40), np.int64)
    return dispatch.explain("embedding_bag", table, indices)


def chosen_backend() -> str:
    return usual_choice().backend


def cpu_plugins() -> dict[str, importlib.metadata.Distribution]:
    """By backend. They are the plugins that hold the shared native kernels."""
    return {
        entry.name: entry.dist
        for entry in importlib.metadata.entry_points(group="dispatch")
        if entry.dist
        and any(file.name.startswith("_dispatch_kernels") for file in entry.dist.files or ())
    }
