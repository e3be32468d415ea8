"""Building the small C programs that show the hardware's limits."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path


@functools.cache
def compiled(source: str, *flags: str) -> ctypes.CDLL:
    """Load a C file from this folder as a library."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "limit.so")
        command = [
            os.environ.get("CC", "cc"),
            "-O2",
            "-shared",
            "-fPIC",
            *flags,
            "-o",
            str(library),
        ]
        subprocess.run([*command, str(Path(__file__).with_name(source))], check=True)
        return ctypes.CDLL(str(library))
