"""Lists of whole numbers in CSV files, as people and spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
_WHOLE = re.compile(r"([+-]?\d+)(?:[.,]0{1,2})?")
_EXPONENT = re.compile(r"\d+(\.\d+)?[eE]\+?\d{1,2}")
# A spreadsheet's #N/A or #DIV/0! is a bad value, and must not pass for a comment.
_COMMENT = re.compile(r"(?:^|\s)#(?!N/A|[A-Z/0]+[!?])|^```")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\s]\d{3})+")


class Column(NamedTuple):
    """`rule` is `allows` in words. Only the last columns can have a default."""

    name: str
    rule: str
    allows: Callable[[int], bool]
    default: int | None = None
    is_flag: bool = False


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that hold anything but a comment."""
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only a title or a comment can be in another encoding.
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = _COMMENT.split(line.replace("\ufeff", ""))[0].strip(" \x1a\xa0")
        if line.strip(",;|\t\"' "):
            yield number, line


def read_rows(path: Path, columns: Sequence[Column]) -> list[tuple[int, ...]]:
    """The distinct rows. A header that names the columns may reorder them and add others."""
    rows: dict[tuple[int, ...], None] = {}
    header: list[str] | None = None
    for number, line in numbered_lines(path):
        try:
            cells = _cells(line)
            names = [cell.lower() for cell in cells]
            if all(c.name.lower() in names for c in columns if c.default is None):
                header = names
            elif rows or not _is_title(cells):
                rows[_row(cells, columns, header)] = None
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not rows:
        raise ValueError(f"{path} has no line of {_listed(columns)}")
    return list(rows)


def _cells(line: str) -> list[str]:
    unquoted = re.sub(r'"[^"]*"', "", line)
    delimiter = next((mark for mark in ";|" if mark in unquoted), None)
    if delimiter is None and "\t" in unquoted and not re.search(r",\s*\t|\t\s*,", unquoted):
        delimiter = "\t" if "\t" in unquoted.strip() else None
    if delimiter is None and "," in unquoted:
        delimiter = ","
    if delimiter is None:
        delimiter, line = " ", " ".join(line.split())
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip().strip("'") for cell in cells]


def _is_title(cells: list[str]) -> bool:
    """A damaged line of numbers must not pass for one."""
    filled = [cell for cell in cells if cell]
    numbers = sum(bool(_WHOLE.fullmatch(cell)) for cell in filled)
    return not filled[0][0].isdecimal() and numbers < 2


def _row(cells: list[str], columns: Sequence[Column], header: list[str] | None) -> tuple[int, ...]:
    filled = [position for position, cell in enumerate(cells) if cell]
    if header is None:
        cells = cells[filled[0] if len(filled) >= len(columns) else 0 : filled[-1] + 1]
        header = [column.name.lower() for column in columns]
        required = sum(column.default is None for column in columns)
        if not required <= len(cells) <= len(columns):
            raise ValueError(f"it has {len(cells)} values, but needs {_listed(columns)}")
    elif filled[-1] >= len(header):
        raise ValueError(f"it has {filled[-1] + 1} values, but the header has {len(header)}")
    named = dict(zip(header, cells, strict=False))
    return tuple(_value(named.get(column.name.lower(), ""), column) for column in columns)


def _value(cell: str, column: Column) -> int:
    if not cell and column.default is not None:
        return column.default
    value = TRUTH.get(cell.lower()) if column.is_flag else None
    if whole := _WHOLE.fullmatch(cell):
        value = int(whole[1])
    elif _EXPONENT.fullmatch(cell) and float(cell).is_integer():
        value = int(float(cell))
    elif _GROUPED.fullmatch(cell):
        if re.fullmatch(r"\d+[.,]000", cell):
            raise ValueError(f"{column.name} is {cell!r}, which is ambiguous; write digits only")
        value = int(re.sub(r"\D", "", cell))
    if value is None or not column.allows(value):
        raise ValueError(f"{column.name} must be {column.rule}, not {cell!r}")
    return value


def _listed(columns: Sequence[Column]) -> str:
    return ",".join(column.name for column in columns)
