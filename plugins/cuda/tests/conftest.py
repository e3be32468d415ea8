"""These tests need a build, so only `make test-cuda` and `make gpu-check` collect them."""

import importlib
import os

import pytest

import dispatch
from dispatch.runtime import registry

BACKEND = os.environ.get("DISPATCH_TEST_CUDA")
NOT_FOR = {
    None: ["test_*.py"],
    "cuda": ["test_stand_in*.py"],
    "cuda_stand_in": ["test_wheel.py", "test_gpu.py"],
}
collect_ignore_glob = NOT_FOR[BACKEND]


@pytest.fixture
def cuda():
    """The name of the backend under test, which every call in the test is held to."""
    probe = registry.installed()[BACKEND].start()
    if BACKEND == "cuda" and not probe.details["devices"]:
        pytest.skip(f"it needs a GPU: {probe.reason}")
    with dispatch.using(backend=BACKEND):
        yield BACKEND


@pytest.fixture
def device(cuda):
    return registry.started(cuda, ()).device


@pytest.fixture
def plugin(device):
    """Gives a module of the plugin by its name."""
    return lambda name: importlib.import_module(f"dispatch_{BACKEND}.{name}")
