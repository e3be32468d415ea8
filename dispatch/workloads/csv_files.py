"""Lists of whole numbers in CSV files."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..runtime.small_files import read_text

MAX_FILE_BYTES = 10_000_000
LONGEST_LINE = 2000
DELIMITERS = ",;\t| "
TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# A spreadsheet's #N/A or #DIV/0! is a bad value, and must not pass for a comment.
_COMMENT = re.compile(r"(?:^|\s)#(?!N/A|[A-Z/0]+[!?])")


class Column(NamedTuple):
    """`rule` is `allows` in words. Only the last columns can have a default."""

    name: str
    rule: str = "a whole number above 0"
    allows: Callable[[int], bool] = lambda value: value > 0
    default: int | None = None
    is_flag: bool = False


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that hold anything but a comment or empty cells."""
    try:
        text = read_text(path, MAX_FILE_BYTES)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    for number, line in enumerate(text.splitlines(), 1):
        if len(line) > LONGEST_LINE:
            raise ValueError(
                f"{path}, line {number}: it has {len(line):,} characters, and the limit is"
                f" {LONGEST_LINE:,}"
            )
        line = _COMMENT.split(line)[0].strip(" ")
        if line.strip(f'{DELIMITERS}"\xa0'):
            yield number, line


def read_rows(path: Path, columns: Sequence[Column]) -> list[tuple[int, ...]]:
    """The distinct rows. A header that names the columns may reorder them and add others."""
    rows: dict[tuple[int, ...], None] = {}
    header, delimiter = None, None
    for number, line in numbered_lines(path):
        try:
            delimiter = delimiter or csv.Sniffer().sniff(line, DELIMITERS).delimiter
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in cells]
            names = [cell.lower() for cell in cells]
            if all(c.name.lower() in names for c in columns if c.default is None):
                header = names
            else:
                rows[_row(cells, columns, header)] = None
        except (ValueError, csv.Error) as error:
            is_text = any(map(str.isalpha, line)) and not header
            hint = f"; a header must name {listed(columns)}, and other text must follow a #"
            raise ValueError(f"{path}, line {number}: {error}{hint * is_text}") from None
    if not rows:
        raise ValueError(f"{path} has no line of {listed(columns)}")
    return list(rows)


def listed(columns: Sequence[Column]) -> str:
    return ",".join(column.name for column in columns)


def _row(cells: list[str], columns: Sequence[Column], header: list[str] | None) -> tuple[int, ...]:
    count = max((position for position, cell in enumerate(cells, 1) if cell), default=0)
    if header is None:
        header = [column.name.lower() for column in columns]
        if not sum(column.default is None for column in columns) <= count <= len(columns):
            raise ValueError(f"it has {count} values, but needs {listed(columns)}")
    elif count > len(header):
        raise ValueError(f"it has {count} values, but the header has {len(header)}")
    named = dict(zip(header, cells, strict=False))
    return tuple(_value(named.get(column.name.lower(), ""), column) for column in columns)


def _value(cell: str, column: Column) -> int:
    if not cell and column.default is not None:
        return column.default
    if re.fullmatch(r"\d+[.,]\d{3}", cell):
        raise ValueError(f"{column.name} is {cell!r:.40}, which is ambiguous; write digits only")
    with contextlib.suppress(ValueError):
        value = float(TRUTH.get(cell.lower(), cell) if column.is_flag else cell)
        if value.is_integer() and column.allows(int(value)):
            return int(value)
    raise ValueError(f"{column.name} must be {column.rule}, not {cell!r:.40}")
