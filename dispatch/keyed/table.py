"""`KeyedTable`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..arrays.convert import as_int, check_ndim
from ..arrays.holders import HOST, Array, ArrayHolder
from ..arrays.tensors import mark_written, untraced
from ..optim.settings import CHECKS, as_rate
from ..runtime.fronts import NeedsFront
from ..runtime.interrupts import uninterrupted
from ..runtime.patches import reading, writing
from ..tables.files import described_table, table_entries
from ..tables.patching import encoded_values
from ..tables.saved import Saved, opened, save
from ..tables.storage import MapMode, is_mapped, own_copy
from ..tables.table import Table, wrap
from ..tables.tensor_files import Stream, stream_of, type_code
from .admission import new_counters
from .directory import Changes, Directory, Placement
from .index import Int64s, as_key, as_keys, grown
from .stored import ARRAYS, NUMBERS, Parts, directory_of, parts_of

REFUSAL = (
    "a keyed table works only in look-ups, their gradients, updates and top_k, on the host and in"
    " one process; its to_array() gives the rows of its ids()"
)


class KeyedTable(ArrayHolder):
    """A host table whose rows belong to ids of any 64 bits. An unknown id reads as zeros.

    It starts empty, and holds at most `max_rows` ids. `dtype` and `layout` are as in
    `Table.from_array`.

    min_count: an update admits an id once it has been used so often, or perhaps sooner.
    evict: when it is full, the rows that were written longest ago make room. Otherwise a new id
        is a ValueError.
    std: an admitted id's row starts from normal values with this deviation.
    seed: those values depend only on it and the id.
    """

    __module__ = "dispatch"
    __slots__ = ("_seed", "_std", "directory", "storage")
    device, ndim = HOST, 2
    directory: Directory
    storage: Table  # It has the directory's rows, and room for more.

    @untraced
    def __init__(
        self,
        dim: int,
        max_rows: int,
        dtype: Any = "float32",
        *,
        layout: str | None = None,
        min_count: int = 1,
        evict: bool = False,
        std: float = 0.01,
        seed: int = 0,
    ) -> None:
        if (dim := as_int(dim, "dim")) < 1:
            raise ValueError(f"dim must be positive, not {dim}")
        empty = Table.from_array(np.zeros((0, dim), np.float32), dtype, layout)
        storage = empty.map_arrays(lambda array: grown(array, 1))
        self._hold(Directory(max_rows, min_count, evict), storage, std, seed)

    @staticmethod
    def load(path: str | os.PathLike[str], mmap: bool = True) -> KeyedTable:
        """Open a saved one. With `mmap`, its rows are read from the file until the first write."""
        with opened(path, "keyed table") as saved:
            saved.check_kind("keyed table")
            return keyed_table_in(saved, mmap)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. An existing file is replaced whole or not at all."""
        with reading([self.directory.lock]):
            save(path, "keyed table", keyed_entries(self))

    @untraced
    def set_rows(self, ids: Any, values: Any, *, method: str | None = None) -> None:
        """Add or replace the rows of `ids`, whatever `min_count` is. Otherwise as in `Table`."""
        check_ndim(keys := as_keys(ids, "ids"), "ids", 1)
        if not (parts := encoded_values(values, self.storage.format, len(keys), "ids", method)):
            return
        with writing([self.directory.lock]):
            uninterrupted(self._set)(keys, parts)

    @untraced
    def remove(self, ids: Any) -> None:
        """Forget these ids and their values. Unknown ones are passed over."""
        keys = as_keys(list(ids) if isinstance(ids, set | frozenset) else ids, "ids").reshape(-1)
        with writing([self.directory.lock]):
            uninterrupted(self._remove)(keys)

    def ids(self) -> Int64s:
        """All of them, in an order that changes only when ids come or go."""
        with reading([self.directory.lock]):
            return self.directory.keys[self.directory.used_rows()]

    def to_array(self) -> NDArray[np.float32]:
        """The rows of `ids()`."""
        with reading([self.directory.lock]):
            return self.storage[self.directory.used_rows()]

    def changes(self, since: int) -> Changes:
        """The ids that were written, and those that were removed, after `version` was `since`."""
        with reading([self.directory.lock]):
            return self.directory.changes(since)

    def resized(self, max_rows: int) -> KeyedTable:
        """A copy with another limit. It goes on from this one's version and optimizers' state."""
        with reading([self.directory.lock]):
            parts = parts_of(self.directory) | {"max_rows": max_rows}
            directory, storage = directory_of(parts), self._used_storage().map_arrays(own_copy)
        if directory.min_count > 1:
            directory.counters = new_counters(directory.max_rows, directory.counters)
        return keyed_over(directory, storage, self.std, self.seed)

    @property
    def version(self) -> int:
        """It rises with each change."""
        return self.directory.version

    @property
    def max_rows(self) -> int:
        return self.directory.max_rows

    @property
    def min_count(self) -> int:
        return self.directory.min_count

    @property
    def evict(self) -> bool:
        return self.directory.evict

    @property
    def std(self) -> float:
        return self._std

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def dim(self) -> int:
        return self.storage.dim

    @property
    def rows(self) -> int:
        return len(self)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dim

    @property
    def dtype(self) -> str:
        return self.storage.dtype

    @property
    def layout(self) -> str:
        return self.storage.layout

    @property
    def data(self) -> NoReturn:
        raise TypeError(REFUSAL)

    @property
    def nbytes(self) -> int:
        """With its ids, and the room that it has to grow."""
        return sum(array.nbytes for array in self.arrays())

    def arrays(self) -> tuple[Array, ...]:
        return *self.storage.arrays(), *self.directory.arrays()

    def map_arrays(self, function: Callable[[Array], Array]) -> KeyedTable:
        if function(self.directory.lock) is not self.directory.lock:
            raise ValueError("a keyed table cannot be moved to a device; it lives on the host")
        return self

    def summary(self) -> tuple[str, str]:
        return f"{self.dtype}[{len(self)}, {self.dim}]", "keyed"

    def make_room(self, placement: Placement) -> None:
        """Make the storage writable, and high enough. Only in a turn to write."""
        height, most = int(placement.new_rows.max(initial=0)) + 1, self.max_rows + 1
        if height > self.storage.rows:
            self.storage = self.storage.map_arrays(lambda array: grown(array, height, most))
        elif not self.storage.data.flags.writeable:
            self.storage = self.storage.map_arrays(own_copy)

    def __len__(self) -> int:
        with reading([self.directory.lock]):
            return len(self.directory)

    def __iter__(self) -> Iterator[int]:
        return map(int, self.ids())

    def __contains__(self, key: Any) -> bool:
        keys = np.array([as_key(key, "the id")])
        with reading([self.directory.lock]):
            return bool(self.directory.index.find(keys)[0])

    @untraced
    def __getitem__(self, ids: Any) -> NDArray[np.float32]:
        """The float32 rows of an id, or of ids in any shape."""
        if isinstance(ids, slice | tuple):
            raise TypeError("a keyed table is indexed by its ids alone, as in table[[7, -3]]")
        keys = as_keys(ids, "ids")
        with reading([self.directory.lock]):
            return self.storage[self.directory.index.find(keys)]

    def __reduce__(self) -> tuple[Any, ...]:
        copy = self.__copy__()
        return _unpickle, (parts_of(copy.directory), copy.storage, self.std, self.seed)

    def __copy__(self) -> KeyedTable:
        return self.resized(self.max_rows)

    def __deepcopy__(self, memo: dict[int, Any]) -> KeyedTable:
        return self.__copy__()

    def __dispatch_table__(self) -> NoReturn:
        raise NeedsFront(REFUSAL)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(REFUSAL)

    def __repr__(self) -> str:
        return f"<KeyedTable {self.summary()[0]}, {self.layout}, of at most {self.max_rows} ids>"

    def _hold(self, directory: Directory, storage: Table, std: float, seed: int) -> None:
        self._std: float = as_rate(std, "std")
        self._seed: int = CHECKS["seed"](seed, "seed")
        self.directory, self.storage = directory, storage

    def _used_storage(self) -> Table:
        return self.storage.map_arrays(lambda array: array[: self.directory.top])

    def _set(self, keys: Int64s, parts: tuple[Array, ...]) -> None:
        placement = self.directory.placement(keys, counts_uses=False)
        self.make_room(placement)
        mark_written(self.storage)
        for array, part in zip(self.storage.arrays(), parts, strict=True):
            array[placement.rows, : part.shape[1]] = part
        self.directory.commit(placement)

    def _remove(self, keys: Int64s) -> None:
        if len(rows := self.directory.rows_to_remove(keys)):
            self.make_room(Placement(rows))
            for array in self.storage.arrays():
                array[rows] = 0
            self.directory.remove(rows)


def keyed_over(directory: Directory, storage: Table, std: float, seed: int) -> KeyedTable:
    table = object.__new__(KeyedTable)
    table._hold(directory, storage, std, seed)
    return table


def keyed_entries(table: KeyedTable, prefix: str = "") -> dict[str, Stream | str]:
    """Only in a turn to read, which lasts until they are written."""
    parts: Parts = parts_of(table.directory) | {"std": table.std, "seed": table.seed}
    streams = map(stream_of, table._used_storage().arrays())
    return table_entries(table.storage.format.row, table.dim, streams, prefix) | {
        prefix + name: stream_of(part) if name in ARRAYS else str(part)
        for name, part in parts.items()
    }


def keyed_table_in(saved: Saved, mmap: MapMode, prefix: str = "") -> KeyedTable:
    if mmap == "r+":
        raise ValueError('a keyed table cannot change in its file, as mmap="r+" asks; use save')
    parts: Parts = {name: saved.count(prefix + name) for name in NUMBERS}
    for name, (ndim, dtype) in ARRAYS.items():
        parts[name] = saved.array(prefix + name, ndim, type_code(dtype))
    directory, storage = directory_of(parts), wrap(*described_table(saved, prefix))
    if storage.rows != directory.top:
        raise ValueError(f"it has {storage.rows:,} rows, but its ids need {directory.top:,}")
    if storage[0].any():
        raise ValueError("its first row, which unknown ids read, is not zeros")
    std, seed = saved.json(f"{prefix}std", float), saved.json(f"{prefix}seed", int)
    storage = storage if is_mapped(mmap) else storage.map_arrays(own_copy)
    return keyed_over(directory, storage, std, seed)


def _unpickle(parts: Parts, storage: Table, std: float, seed: int) -> KeyedTable:
    """Pickles name this function: keep it here, with these parameters."""
    return keyed_over(directory_of(parts), storage, std, seed)
