import collections
import importlib

import pytest

from dispatch.plugin import Launch
from dispatch.runtime import registry

Paths = collections.namedtuple("Paths", "subnormal_lookups second_level_lookups other_second_level")


@pytest.fixture
def run(cpu_backend):
    """Runs an op on the CPU plugin, in a configuration and with features of the test's choice."""

    def run_configured(op, arguments, threads=1, features=None, **config):
        signature, operands = registry.find_op(op, ()).examine(arguments)
        kernels = registry.started(cpu_backend, ()).kernels
        if features is not None:
            kernels = importlib.import_module(f"dispatch_{cpu_backend}.kernels").all_kernels(
                features
            )
        (kernel,) = (k for k in kernels if k.op == op)
        return kernel.bind(signature, Launch(threads, config))(*operands)

    return run_configured


@pytest.fixture
def paths_taken(cpu_backend):
    """Tells which kernels have run since it was last called. They all give the same bits."""
    library = importlib.import_module(f"dispatch_{cpu_backend}._dispatch_kernels")
    counts = library.bind("paths_taken", (), {})
    counts()
    return lambda: Paths(*counts().tolist())
