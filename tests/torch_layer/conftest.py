"""DISPATCH_TEST_TORCH_DEVICE=cuda, with -m "not host", runs these with every tensor on a GPU."""

import os
import warnings

import pytest
import torch

from dispatch.runtime import routes

# PyTorch warns about its own modules as they load, and the tests take warnings for errors.
with warnings.catch_warnings(action="ignore"):
    import torch._inductor.compile_fx

# Its threads spin, which on a busy machine costs more than these small tensors gain.
torch.set_num_threads(1)


@pytest.fixture(autouse=True, params=[os.environ.get("DISPATCH_TEST_TORCH_DEVICE", "cpu")])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    # A default device is a mode, which sees every call, so the CPU goes without.
    torch.set_default_device(None if request.param == "cpu" else request.param)
    for advice in ("TensorFloat32 tensor cores", "Attempting to run cuBLAS, but there was no"):
        warnings.filterwarnings("ignore", advice, UserWarning)  # PyTorch gives these on a GPU.
    with torch.sparse.check_sparse_tensor_invariants():
        yield request.param
    torch.set_default_device(None)


@pytest.fixture(autouse=True)
def small_bags_are_ours(monkeypatch):
    monkeypatch.setattr("dispatch.torch.functions.FEWEST_TRAINED_IN_BAGS", 0)


@pytest.fixture(autouse=True)
def kernels_and_not_the_reference(device, monkeypatch):
    """Naming a backend would refuse PyTorch's float64 and strided samples, so this watches."""
    on_reference, bind = [], routes.bind

    def watched(spec, signature, offer, *rest):
        needs_reference = "float64" in str(signature) or signature.facts.get("direct") is False
        if offer.backend == "numpy" and not needs_reference:
            on_reference.append(signature)
        return bind(spec, signature, offer, *rest)

    # Data on a GPU never reaches the reference.
    if device == "cpu":
        monkeypatch.setattr(routes, "bind", watched)
    yield
    assert not on_reference
