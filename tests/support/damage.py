"""Damaging a file's content, by Hypothesis's choices."""

import re

from hypothesis import note
from hypothesis import strategies as st

TOKEN = re.compile(rb'"[^"\\]*"|[\w.]+|\[[^][]*\]')
WRONG_TOKENS = (
    *(b"", b"0", b"-1", b"3", b"1.5", b"1e999", b"NaN", b"9" * 20, b"9" * 400, b"true", b"null"),
    *(b'""', b'"x"', b'"0"', b'"7"', b'"\\u0000"', b'"~nobody"', b"[]", b"[[]]", b"{}", b"\xff"),
    *(b'"int4"', b'"split"', b'"tbe"', b'"adam"', b'"F16"', b'"I64"'),
)


def damaged(data, content):
    """With one value replaced, or bytes cut off, changed, dropped or repeated."""
    kind = data.draw(st.sampled_from(["value"] * 4 + ["cut", "byte", "drop", "repeat"]))
    if kind == "value":
        start, end = data.draw(st.sampled_from([m.span() for m in TOKEN.finditer(content)]))
        return content[:start] + data.draw(st.sampled_from(WRONG_TOKENS)) + content[end:]
    start = data.draw(st.integers(0, len(content) - 1))
    end = start + data.draw(st.integers(1, 20))
    if kind == "byte":
        return content[:start] + data.draw(st.binary(min_size=1, max_size=1)) + content[start + 1 :]
    rest = {"cut": b"", "drop": content[end:], "repeat": content[start:end] + content[start:]}
    return content[:start] + rest[kind]


def damaged_tensors(data, content):
    """Mostly with a header of the right length, so that the damage gets past the first check."""
    if content.startswith(b"\x93NUMPY") or data.draw(st.integers(0, 4)) == 4:
        return damaged(data, content)
    end = 8 + int.from_bytes(content[:8], "little")
    header = damaged(data, content[8:end].rstrip())
    return len(header).to_bytes(8, "little") + header + content[end:]


def read(path, content, reader):
    """What the reader gives, or None if it refuses the file."""
    note(content)
    path.unlink(missing_ok=True)  # An earlier example may still have it mapped.
    path.write_bytes(content)
    try:
        return reader(path)
    except ValueError as error:
        assert path.name in str(error)
    return None
