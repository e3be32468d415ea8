"""Replacing a file whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write a new file and then rename it to `path`.

    Writing in place would lose the old file on a failure, and kill every process that maps it.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a file", str(path))
    partial = target.with_name(f".{target.name[:64]}.{os.urandom(4).hex()}.partial")
    try:
        nameless = _nameless_file(target.parent)
        with nameless or open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # Any directory descriptor makes Python call linkat, which follows the link.
                os.link(f"/proc/self/fd/{file.fileno()}", partial, src_dir_fd=file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def _nameless_file(folder: Path) -> BinaryIO | None:
    """A file that leaves nothing behind if the process is killed, where the system has such."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
