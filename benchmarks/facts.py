"""What a figure depends on besides our code: the hardware, the peers' versions and the method."""

import contextlib
import importlib.metadata
import platform

from dispatch.diagnostics.hardware import cpu_name
from dispatch.runtime.cpus import cache_bytes, cpu_fields, usable_cpus

from .backends import chosen_backend
from .harness import ROUNDS, TURN_SECONDS
from .saved import Record

PEERS = {
    "PyTorch": "torch",
    "FBGEMM": "fbgemm-gpu-cpu",
    "TorchRec": "torchrec",
    "ONNX Runtime": "onnxruntime",
    "faiss": "faiss-cpu",
    "turbovec": "turbovec",
    "pandas": "pandas",
    "NumPy": "numpy",
}


def facts() -> Record:
    return {
        "cpu": cpu_name(),
        "family": cpu_fields().get("cpu family", platform.machine()),
        "cores": usable_cpus(),
        "cache_kib": [cache_bytes(level) >> 10 for level in (2, 3)],
        "system": platform.system(),
        "python": ".".join(platform.python_version_tuple()[:2]),
        "backend": chosen_backend(),
        "peers": _versions(),
        "rounds": ROUNDS,
        "turn_seconds": TURN_SECONDS,
    }


def _versions() -> dict[str, str]:
    versions = {}
    for name, package in PEERS.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(package).partition("+")[0]
    return versions
