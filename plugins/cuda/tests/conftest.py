"""These tests need a build, so only `make test-cuda` and `make gpu-check` collect them."""

import ctypes
import importlib
import os
import re
import sys
import warnings

import numpy as np
import pytest

import dispatch
from dispatch.arrays.holders import map_arrays
from dispatch.runtime import registry, routes
from support.pretend_pytorch import Torch

BACKEND = os.environ.get("DISPATCH_TEST_CUDA")
IS_STAND_IN = BACKEND == "cuda_stand_in"
NOT_FOR = {
    None: ["test_*.py"],
    "cuda": ["test_stand_in*.py"],
    "cuda_stand_in": ["test_wheel.py", "test_gpu*.py"],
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


@pytest.fixture
def library(plugin):
    """The native module. Its pool gets its limit back afterwards."""
    library = plugin("native").library
    limit = library.pool_limit()
    yield library
    library.limit_pool(limit)


@pytest.fixture
def pooled(library):
    """Freeing a block waits for its work, which would hide a missing wait. Caching does not."""
    library.limit_pool(max(library.pool_limit(), 1 << 24))


@pytest.fixture(params=["late", "early"] if IS_STAND_IN else ["gpu"])
def any_timing(request, monkeypatch):
    """A GPU runs work at some time between the stand-in's two extremes."""
    monkeypatch.setenv("STAND_IN_EAGER", str(int(request.param == "early")))


@pytest.fixture
def deferred(device):
    with dispatch.using(checks="deferred"):
        yield
    device.synchronize()
    device.take_fault()


@pytest.fixture
def pretend_torch(library, pooled, monkeypatch):
    """On the stand-in only. The plugin already follows its current stream."""
    torch = Torch(library)
    for name in ("torch", "torch.nn", "torch.autograd.graph"):
        monkeypatch.setitem(sys.modules, name, torch)
    dispatch.to_host(torch.tensor([0]))
    routes.forget_choices()
    yield torch
    dispatch.synchronize()
    assert not library.follow_pytorch(object)
    routes.forget_choices()


@pytest.fixture
def shifted(cuda, plugin):
    """Moves arrays to the device, some elements past an aligned address, as a slice would be."""

    def shift(array, elements):
        whole = dispatch.to_device(
            np.concatenate([np.zeros(elements, array.dtype), array.ravel()]), cuda
        )
        address = whole.address + elements * array.itemsize
        return plugin("arrays").CudaArray(whole.memory, address, array.shape, array.dtype)

    return lambda value, elements: map_arrays(value, lambda array: shift(array, elements))


@pytest.fixture
def is_short(monkeypatch):
    """Tells whether an action kept off the long path."""
    long_calls, run = [], routes.Route.run
    monkeypatch.setattr(routes.Route, "run", lambda *call: long_calls.append(1) or run(*call))

    def check(action):
        long_calls.clear()
        action()
        return not long_calls

    return check


@pytest.fixture
def warm(is_short):
    def repeat(action):
        action()
        assert is_short(action)

    return repeat


@pytest.fixture
def launched(library):
    """On the stand-in: the kernels since it was last called, without storage, rule or id type."""
    take = ctypes.CDLL(library.__file__).take_launched_kernels
    take.restype = ctypes.c_char_p

    def names(prefix):
        found = re.findall(rf"\b{prefix}\w*(?:<.*?>)?", take().decode())
        return {re.sub(r"\(dispatch::\w+\)\d, ((int|long|long int), )?", "", n) for n in found}

    take()
    return names


def installed(name):
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module(name)
    except ImportError:
        pytest.skip(f"{name} is not installed")


@pytest.fixture
def torch(cuda):
    """The real one, on a GPU."""
    module = installed("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return module


@pytest.fixture
def cupy(cuda):
    return installed("cupy")
