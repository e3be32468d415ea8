"""Building the `.cl` files, and keeping the binaries on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import re
import tempfile
import threading
import warnings
from pathlib import Path
from typing import Any

import pyopencl as cl

from dispatch.plugin import BackendError, current_settings

from .context import Context

SOURCES = Path(__file__).with_name("cl")
# The elements of `dispatch.plugin.ROW_FORMATS` that rows.cl decodes, by their numbers there.
ELEMENTS = ("float32", "float16", "bfloat16", "uint8", "uint4", "uint2", "int8")
_GENERATED = {
    "elements": "".join(f"#define {name.upper()} {at}\n" for at, name in enumerate(ELEMENTS))
    + "#define EACH_ELEMENT(X) "
    + " ".join(f"X({at})" for at in range(len(ELEMENTS)))
}
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_FEATURE_OPTIONS = {
    "exact-division": "-cl-fp32-correctly-rounded-divide-sqrt -DEXACT_DIVISION",
    "fma": "-DHARDWARE_FMA",
}

_building = threading.Lock()
logger = logging.getLogger("dispatch")


def source_of(file: str) -> str:
    """With its includes written out, so that they count in the cache's key."""
    text = _GENERATED.get(file) or (SOURCES / file).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda include: source_of(include[1]), text)


@functools.cache
def program(device: Context, file: str, defines: tuple[tuple[str, Any], ...]) -> Any:
    device.check_process()
    options = ["-cl-std=CL1.2", "-w", *(f"-D{name}={value}" for name, value in defines)]
    options += [_FEATURE_OPTIONS[name] for name in device.features if name in _FEATURE_OPTIONS]
    source = source_of(file)
    path = _cache_path(device, file, source, options)
    built = _load(device, path, options)
    if built is None:
        try:
            built = _built(cl.Program(device.context, source), options)
        except cl.Error as error:
            raise BackendError(f"{device.name} cannot build {file}: {error}") from None
        _store(path, built)
    return built


def _built(unbuilt: Any, options: list[str]) -> Any:
    # pyopencl warns of any build log, and its own cache leaves some drivers out.
    with _building, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return unbuilt.build(" ".join(options), cache_dir=False)


def _cache_path(device: Context, file: str, source: str, options: list[str]) -> Path:
    handle = device.handle
    identity = (handle.platform.version, handle.name, handle.version, handle.driver_version)
    digest = hashlib.sha256(repr((identity, options, source)).encode()).hexdigest()
    return Path(current_settings().cache_dir, "opencl", f"{Path(file).stem}-{digest[:32]}.bin")


def _load(device: Context, path: Path, options: list[str]) -> Any:
    with contextlib.suppress(OSError, cl.Error):
        stored = path.read_bytes()
        checksum, binary = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        # Drivers crash on a damaged binary.
        if hashlib.sha256(binary).digest() == checksum:
            return _built(cl.Program(device.context, [device.handle], [binary]), options)
    return None


def _store(path: Path, built: Any) -> None:
    try:
        (binary,) = built.get_info(cl.program_info.BINARIES)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder, path.name)
            partial.write_bytes(hashlib.sha256(binary).digest() + binary)
            os.replace(partial, path)
    except (OSError, cl.Error) as error:
        logger.warning("cannot cache the OpenCL program %s: %s", path, error)
