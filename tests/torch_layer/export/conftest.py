import pytest
import torch


@pytest.fixture(autouse=True)
def device():
    """A program runs on the host, whatever the other tests use."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def kernels_and_not_the_reference():
    """A program's product may rightly go to the BLAS."""
