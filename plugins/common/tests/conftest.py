import pytest

from dispatch.plugin import Launch
from dispatch.runtime import registry


@pytest.fixture
def run(cpu_backend):
    """Runs an op on the CPU plugin, in a configuration of the test's choice."""

    def run_configured(op, arguments, threads=1, **config):
        signature, operands = registry.find_op(op, ()).examine(arguments)
        (kernel,) = (k for k in registry.started(cpu_backend, ()).kernels if k.op == op)
        return kernel.bind(signature, Launch(threads, config))(*operands)

    return run_configured
