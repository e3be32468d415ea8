"""What all of dispatch's safetensors files share: a kind, a format version, and checked reading."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..arrays.wording import quoted
from ..runtime.errors import suggestion
from .checkpoints import checkpoint_files
from .tensor_files import Stream, Tensor, read_tensors, write_tensors

# Those that can be read. The last is the one written.
FORMAT_VERSIONS = ("1", "2", "3")
VERSION_KEY = "dispatch_format"
LOADERS = {"table": "Table.load", "group": "TableGroup.load", "optimizer": "optim.load"}


def save(path: str | os.PathLike[str], kind: str, entries: Mapping[str, Stream | str]) -> None:
    """Text becomes metadata. Tables are used where they lie, so each starts on a cache line."""
    name = os.path.expanduser(path)
    if os.fsdecode(name).lower().endswith((".npy", ".npz")):
        raise ValueError(f"{name} would be a safetensors file, not NumPy's; name it *.safetensors")
    entries = {**entries, VERSION_KEY: FORMAT_VERSIONS[-1], "kind": kind}
    write_tensors(name, entries, padded=kind != "optimizer")


@contextlib.contextmanager
def opened(
    path: str | os.PathLike[str], what: str, writable: bool = False, tensor: str | None = None
) -> Iterator[Saved]:
    """Whatever is wrong with the contents, here or in the block, is a ValueError with the path."""
    name = os.path.expanduser(os.fsdecode(path))
    try:
        files = checkpoint_files(name, tensor) if what == "table" else [Path(name)]
        is_file = files == [Path(name)]
        saved = Saved(*read_tensors(files[0], writable)) if is_file else _joined(files, writable)
        version = saved.metadata.get(VERSION_KEY, "1")
        if version not in FORMAT_VERSIONS:
            raise ValueError(
                f"its format version is {version!r:.40} and this dispatch reads up to"
                f" {FORMAT_VERSIONS[-1]}; upgrade dispatch-kernels"
            )
        yield saved
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"cannot load the {what} in {name}: {error}") from None


def _joined(files: list[Path], writable: bool) -> Saved:
    saved = Saved({}, {})
    for file in files:
        try:
            tensors, metadata = read_tensors(file, writable)
        except ValueError as error:
            raise ValueError(f"{file.name}: {error}") from None
        if repeated := tensors.keys() & saved.tensors.keys():
            raise ValueError(f"{min(repeated)!r} is in {file.name} and another file, so name one")
        saved.tensors |= tensors
        saved.metadata |= metadata
    return saved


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

    def array(self, name: str, ndim: int, *dtypes: str) -> NDArray[Any]:
        if name not in self.tensors:
            hint = suggestion(name, self.tensors) if self.tensors else "it has none at all"
            raise ValueError(f"it has no tensor {quoted(name)}; {hint:.500}")
        dtype, shape, array = self.tensors[name]
        if array is None or dtype not in dtypes or len(shape) != ndim:
            raise ValueError(
                f"{name!r} is {dtype}{list(shape)}, not {ndim}-D {' or '.join(dtypes)}"
            )
        return array
