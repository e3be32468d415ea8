"""Names for what a measurement depends on, which are the same in every process."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._version import __version__
from . import registry
from .backends import Backend
from .cpus import cpu_features, cpu_fields
from .signature import Signature

CPU_FIELDS = ("model name", "cpu family", "model", "cache size", "CPU implementer", "CPU part")
READ_BYTES = 1 << 23


def plain_text(value: object) -> str:
    """`str`, without the addresses and set orders that change from run to run."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(plain_text, value))})"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(plain_text, value)))}}}"
    if isinstance(value, type):
        return value.__name__
    text = str(value)
    return str(getattr(value, "__name__", type(value).__name__)) if " at 0x" in text else text


def signature_key(signature: Signature) -> str:
    parts = [f"{name}={plain_text(value)}" for name, value in sorted(signature.facts.items())]
    parts += [f"{name}~{size}" for name, size in sorted(signature.sizes.items())]
    return f"{signature.op}({', '.join(parts)}) on {signature.device}"


@functools.cache
def machine() -> str:
    """The CPU's model and instruction sets."""
    fields, features = cpu_fields(), cpu_features()
    facts = [*map(fields.get, CPU_FIELDS), *sorted(name for name in features if features[name])]
    return f"{fields.get('model name', platform.machine())} {_digest(plain_text(facts).encode())}"


def build_of(backend: str) -> str:
    """A started backend's version, code, device and driver."""
    if backend == registry.REFERENCE:
        return f"{np.__version__} {__version__}"
    return _build_of_plugin(registry.installed()[backend])


@functools.cache
def _build_of_plugin(backend: Backend) -> str:
    probe = backend.start()
    hardware = [probe.device, probe.features, (probe.details or {}).get("driver")]
    return f"{backend.version()} {_digest(plain_text(hardware).encode(), *_code(backend.plugin))}"


def _code(plugin: object) -> Iterator[bytes]:
    """Contents and not dates, so that installing the same wheel again voids nothing."""
    module = sys.modules.get(getattr(plugin, "__module__", ""), plugin)
    origin = getattr(module, "__file__", None)
    if origin is None:
        return
    is_package = getattr(module, "__package__", "")
    for path in sorted(Path(origin).parent.rglob("*")) if is_package else [Path(origin)]:
        if "__pycache__" not in path.parts:
            with contextlib.suppress(OSError), open(path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                yield f"{size} {_digest(file.read(READ_BYTES))}".encode()


def _digest(*parts: bytes) -> str:
    return f"{zlib.crc32(b''.join(parts)):08x}"
