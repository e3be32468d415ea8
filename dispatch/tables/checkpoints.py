"""Finding a table's file in a model's folder, or by its index."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..runtime.small_files import read_bytes
from .foreign import module_of, only_matrix
from .saved import Saved, naming_faults, no_tensor, read_saved

INDEX_SUFFIX = ".safetensors.index.json"
MAX_INDEX_BYTES = 100_000_000


@contextlib.contextmanager
def opened_table(
    path: str | os.PathLike[str], name: str | None, writable: bool = False
) -> Iterator[tuple[Saved, str | None]]:
    """`opened` for `Table.load`. It also gives the name under which the tensor is stored.

    Of several files, only the one that holds the table is mapped for writing.
    """
    with naming_faults(path, "table") as place:
        files, name = checkpoint_files(place, name)
        contents = read_files(place, files)
        saved = _relevant(contents, name)
        if saved.kind is None:
            name = only_matrix(saved.tensors) if name is None else saved.stored_name(name)
        if writable:
            holders = (f for f, own in contents.items() if own is saved or name in own.tensors)
            again = read_saved(next(holders), writable=True)
            saved = again if saved.kind else Saved(saved.tensors | again.tensors, saved.metadata)
        yield saved, name


def checkpoint_files(place: Path, tensor: str | None = None) -> tuple[list[Path], str | None]:
    """The files behind a folder, an index or a plain file, and the tensor's name in them.

    With an index and a tensor, only the files of that tensor's module.
    """
    if place.is_dir():
        return _in_folder(place, tensor)
    return _in_index(place, tensor) if place.suffix.lower() == ".json" else ([place], tensor)


def read_files(place: Path, files: list[Path]) -> dict[Path, Saved]:
    contents = {}
    for file in files:
        try:
            contents[file] = read_saved(file)
        except ValueError as error:
            raise ValueError(str(error) if file == place else f"{file.name}: {error}") from None
    return contents


def _relevant(contents: dict[Path, Saved], name: str | None) -> Saved:
    """One of our files by itself, or all the other programs' files as one."""
    if len(contents) == 1:
        return next(iter(contents.values()))
    holders = [file for file, saved in contents.items() if _may_hold(saved, name)]
    if name is not None and not holders:
        raise no_tensor(name, [key for saved in contents.values() for key in saved.tensors])
    are_ours = [contents[file].kind is not None for file in holders]
    if len(holders) > 1 and (name is not None or any(are_ours)):
        what = "a table" if name is None else repr(name)
        raise ValueError(f"{what} is in both {holders[0].name} and {holders[1].name}, so name one")
    if any(are_ours):
        return contents[holders[0]]
    joined = Saved({}, {})
    for file, saved in contents.items():
        if saved.kind is None:
            if name is None and (repeated := saved.tensors.keys() & joined.tensors.keys()):
                raise ValueError(
                    f"{min(repeated)!r} is in {file.name} and another file, so name one"
                )
            joined.tensors |= saved.tensors
            joined.metadata |= saved.metadata
    return joined


def _may_hold(saved: Saved, name: str | None) -> bool:
    if saved.kind not in (None, "table", "group"):
        return False
    if name is None:
        return any(len(tensor.shape) >= 2 for tensor in saved.tensors.values())
    return name in saved.tensors or saved.tied_to(name) is not None


def _in_folder(folder: Path, tensor: str | None) -> tuple[list[Path], str | None]:
    # As in Transformers, these come before variants such as model.fp16.safetensors.
    for name in ("model.safetensors", f"model{INDEX_SUFFIX}"):
        if (folder / name).is_file():
            return checkpoint_files(folder / name, tensor)
    indexes, files = (sorted(folder.glob(f"[!.]*{end}")) for end in (INDEX_SUFFIX, ".safetensors"))
    if len(indexes) > 1:
        raise ValueError(f"it has several indexes, so name one: {indexes[0]}, {indexes[1]}")
    if not indexes and not files:
        raise ValueError("it is a folder with no .safetensors file; pickles are never opened")
    return _in_index(indexes[0], tensor) if indexes else (files, tensor)


def _in_index(index: Path, tensor: str | None) -> tuple[list[Path], str | None]:
    try:
        content = json.loads(read_bytes(index, MAX_INDEX_BYTES))
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{index.name} is not valid JSON ({error})") from None
    except ValueError as error:
        raise ValueError(f"{index.name}: {error}") from None
    files: Any = content.get("weight_map") if isinstance(content, dict) else None
    if not files or not isinstance(files, dict):
        raise ValueError(f"{index.name} has no weight_map from tensors to their files")
    if tensor is not None:
        notes = content.get("metadata")
        tensor = Saved(files, notes if isinstance(notes, dict) else {}).stored_name(tensor)
        files = {key: file for key, file in files.items() if module_of(key) == module_of(tensor)}
    for name in files.values():
        if not isinstance(name, str) or Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"{index.name} names {name!r:.200}, which is no file in its folder")
    return [index.parent / name for name in dict.fromkeys(files.values())], tensor
