import pytest

from support import sleepy

# `make test-torch` runs these.
collect_ignore = ["torch_layer"]


@pytest.fixture
def own_store(add_plugin, monkeypatch, tmp_path):
    """An empty tuning store in `tmp_path / "cache"`, one thread, and the op `double` to tune."""
    monkeypatch.setenv("DISPATCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("DISPATCH_NUM_THREADS", "1")
    monkeypatch.setenv("DISPATCH_DISABLE", "cuda,opencl", prepend=",")
    add_plugin("op", sleepy.OP)
