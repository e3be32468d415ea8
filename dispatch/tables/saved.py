"""What all of dispatch's safetensors files share: a kind, a format version, and checked reading."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..arrays.wording import quoted
from .other_formats import check_name_for_saving
from .tensor_files import Stream, Tensor, read_tensors, write_tensors

# Those that can be read. The last is the one written.
FORMAT_VERSIONS = ("1", "2", "3")
VERSION_KEY = "dispatch_format"
LOADERS = {
    "program": "Program.load",
    "table": "Table.load",
    "group": "TableGroup.load",
    "keyed table": "KeyedTable.load",
    "keyed group": "TableGroup.load",
    "optimizer": "optim.load",
    "packed matrix": "PackedMatrix.load",
}


def save(path: str | os.PathLike[str], kind: str, entries: Mapping[str, Stream | str]) -> None:
    """Text becomes metadata. Tables are used where they lie, so each starts on a cache line."""
    name = os.path.expanduser(path)
    check_name_for_saving(os.fsdecode(name))
    entries = {**entries, VERSION_KEY: FORMAT_VERSIONS[-1], "kind": kind}
    write_tensors(name, entries, padded=kind != "optimizer")


@contextlib.contextmanager
def opened(path: str | os.PathLike[str], what: str, writable: bool = False) -> Iterator[Saved]:
    """Whatever is wrong with the contents, here or in the block, is a ValueError with the path."""
    with naming_faults(path, what) as file:
        yield read_saved(file, writable)


@contextlib.contextmanager
def naming_faults(path: str | os.PathLike[str], what: str) -> Iterator[Path]:
    name = os.path.expanduser(os.fsdecode(path))
    try:
        yield Path(name)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"cannot load the {what} in {name}: {error}") from None


def read_saved(file: Path, writable: bool = False) -> Saved:
    saved = Saved(*read_tensors(file, writable))
    version = saved.metadata.get(VERSION_KEY, "1")
    if version not in FORMAT_VERSIONS:
        raise ValueError(
            f"its format version is {version!r:.40} and this dispatch reads up to"
            f" {FORMAT_VERSIONS[-1]}; upgrade dispatch-kernels"
        )
    return saved


def no_tensor(name: str, known: Collection[str]) -> ValueError:
    """People give part of a tensor's long name, or its name under another model's prefix."""
    import difflib

    given = str(name).lower()
    related = [key for key in known if given in key.lower() or given.endswith(key.lower())]
    nearest = difflib.get_close_matches(str(name), related or known, n=1, cutoff=0)
    hint = f"did you mean {nearest[0]!r:.300}?" if nearest else "it has none at all"
    return ValueError(f"it has no tensor {quoted(name)}; {hint}")


@dataclass
class Saved:
    tensors: dict[str, Tensor]
    metadata: dict[str, str]

    @property
    def kind(self) -> str | None:
        """None for another program's file."""
        return self.text("kind") if VERSION_KEY in self.metadata else None

    def check_kind(self, wanted: str) -> None:
        if self.kind in LOADERS.keys() - {wanted}:
            raise ValueError(
                f"it is a saved {self.kind}, which dispatch.{LOADERS[str(self.kind)]} opens"
            )
        if self.kind != wanted:
            raise ValueError(f"dispatch did not save it as a {wanted}")

    def text(self, key: str) -> str:
        if key not in self.metadata:
            raise ValueError(f"its metadata lacks {key!r}")
        return self.metadata[key]

    def count(self, key: str) -> int:
        text = self.text(key)
        if not text.isdecimal() or len(text) > 18:
            raise ValueError(f"its metadata gives {key} as {text!r:.40}")
        return int(text)

    def json(self, key: str, kind: type) -> Any:
        with contextlib.suppress(json.JSONDecodeError, RecursionError):
            if isinstance(value := json.loads(self.text(key)), kind):
                return value
        raise ValueError(f"its metadata gives {key} as {self.text(key)!r:.80}")

    def tied_to(self, name: str) -> str | None:
        """Of tensors that share memory, safetensors keeps one, and notes the others' names."""
        kept = self.metadata.get(name)
        return kept if isinstance(kept, str) and kept in self.tensors else None

    def stored_name(self, name: str) -> str:
        if (stored := name if name in self.tensors else self.tied_to(name)) is None:
            raise no_tensor(name, self.tensors)
        return stored

    def array(self, name: str, ndim: int, *dtypes: str) -> NDArray[Any]:
        dtype, shape, array = self.tensors[self.stored_name(name)]
        if array is None or dtype not in dtypes or len(shape) != ndim:
            raise ValueError(
                f"{name!r} is {dtype}{list(shape)}, not {ndim}-D {' or '.join(dtypes)}"
            )
        return array
