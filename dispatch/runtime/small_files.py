"""Reading a file that is parsed whole, and so must be small."""

import os


def read_bytes(path: str | os.PathLike[str], limit: int) -> bytes:
    """A longer file is a ValueError, and no more than `limit` bytes of it are read."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size <= limit:
            content = file.read(limit + 1)  # A pipe has no size.
            if len(content) <= limit:
                return content
    raise ValueError(f"it is larger than the limit of {limit:,} bytes")


def read_text(path: str | os.PathLike[str], limit: int) -> str:
    """UTF-8, with or without a byte order mark."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
