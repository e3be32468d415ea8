"""Reading a file that is parsed whole, and so must be small."""

import os


def read_bytes(path: str | os.PathLike[str], limit: int) -> bytes:
    """A longer file is a ValueError, and no more than `limit` bytes of it are read."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe.
        if size <= limit and len(content := file.read(size or limit + 1)) <= limit:
            return content
    raise ValueError(f"it is larger than the limit of {limit:,} bytes")


def read_text(path: str | os.PathLike[str], limit: int) -> str:
    """UTF-8, with or without a byte order mark."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
