"""Each op's kernels: what they accept, what they cost and how they can be tuned.

Every module here but the shared `*_configs` has `kernels(features)`, which gets the features that
the probe found.
"""

import importlib
import os
from collections.abc import Collection

from dispatch.plugin import Kernel


def all_kernels(features: Collection[str]) -> list[Kernel]:
    names = sorted(file[:-3] for file in os.listdir(__path__[0]) if file.endswith(".py"))
    names = [name for name in names if not name.endswith(("__", "_configs"))]
    modules = [importlib.import_module(f".{name}", __name__) for name in names]
    return [kernel for module in modules for kernel in module.kernels(features)]
