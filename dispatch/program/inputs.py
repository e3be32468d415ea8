"""What a program takes, and reading a call's arguments as that."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays.bag_forms import Target
from ..arrays.holders import HOST, Array
from ..arrays.jagged import Jagged, offsets_of
from ..arrays.named_bags import is_named, opened, read_features
from ..arrays.reading import as_array
from ..arrays.wording import quoted

# The free sizes of a call, by name.
Sizes = dict[str, int]
MAX_SAMPLE = 2**24
_FOR_KERNELS = Target(HOST, np.float32, wraps=False)


class NamedBags(NamedTuple):
    """All the features of one input, one after another."""

    names: tuple[str, ...]
    bags: Jagged

    def features(self, names: tuple[str, ...]) -> Jagged:
        if names == self.names:
            return self.bags
        batch = self.bags.bag_count // len(self.names)
        edges = self.bags.offsets
        if (edges[1:] < edges[:-1]).any():
            raise ValueError("the offsets of the named bags decrease")
        places = map(self.names.index, names)
        parts = [self.bags.part(place * batch, (place + 1) * batch) for place in places]
        if len(parts) == 1:
            return parts[0]
        ids, offsets, weights = zip(*parts, strict=True)
        return Jagged(
            np.concatenate(ids),
            offsets_of(np.diff(offsets).ravel()),
            None if weights[0] is None else np.concatenate(weights),
        )


@dataclass(frozen=True, slots=True)
class ArrayInput:
    """Each entry of `shape` is a length, or the name of a free size."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def read(self, value: Any, values: list[Any], sizes: Sizes) -> None:
        if type(value) is not np.ndarray or value.dtype is not self.dtype:
            value = self._converted(value)
        if value.ndim != len(self.shape):
            raise self._wrong_shape(value, {})
        for given, wanted in zip(value.shape, self.shape, strict=False):
            if given != (sizes.setdefault(wanted, given) if type(wanted) is str else wanted):
                raise self._wrong_shape(value, sizes)
        values.append(value)

    def sample(self, sizes: Sizes) -> Any:
        shape = [sizes[size] if isinstance(size, str) else size for size in self.shape]
        return np.broadcast_to(np.zeros((), self.dtype), shape)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"

    def _converted(self, value: Any) -> Array:
        """Another type is taken only if it is of the same kind, and no value can change."""
        array = as_array(value, self.name, HOST)
        given, wanted = (
            "i" if kind == "u" else "f" if kind == "V" else kind
            for kind in (array.dtype.kind, self.dtype.kind)
        )
        if isinstance(value, list | tuple | int | float):  # Python's numbers have no width.
            fits = given == wanted or not array.size or (given, wanted) == ("i", "f")
        else:
            fits = given == wanted and (given == "i" or np.can_cast(array.dtype, self.dtype))
        if not fits:
            raise TypeError(f"{self.name} must be {self.dtype}, not {array.dtype}")
        if wanted == "i" and array.size and not np.can_cast(array.dtype, self.dtype):
            limits = np.iinfo(self.dtype)
            for extreme in (int(array.min()), int(array.max())):
                if not limits.min <= extreme <= limits.max:
                    raise ValueError(f"{self.name} has {extreme}, which {self.dtype} cannot hold")
        return array.astype(self.dtype, copy=False)

    def _wrong_shape(self, value: Array, sizes: Sizes) -> ValueError:
        pairs = zip(value.shape, self.shape, strict=False)
        known = [f", where {size} is {sizes[size]}" for n, size in pairs if sizes.get(size, n) != n]  # type: ignore[arg-type,index]
        return ValueError(
            f"{self.name} has shape {list(value.shape)}, but the program takes"
            f" [{', '.join(map(str, self.shape))}]{''.join(known)}"
        )


@dataclass(frozen=True, slots=True)
class BagsInput:
    """Bags by name, where the model took a KeyedJaggedTensor."""

    name: str
    features: tuple[str, ...]
    batch: int | str
    is_weighted: bool

    @property
    def id_count(self) -> str:
        return f"ids in {self.name}"

    @property
    def shape(self) -> tuple[int | str, ...]:
        return self.batch, self.id_count

    def read(self, value: Any, values: list[Any], sizes: Sizes) -> None:
        value = opened(value, self.name)
        if not is_named(value):
            raise TypeError(
                f"{self.name} must be bags by name, such as a dict, an Arrow table or a"
                f" KeyedJaggedTensor, not {type(value).__name__}"
            )
        limits = [sys.maxsize] * len(self.features)
        try:
            bags = read_features(value, None, self.features, limits, _FOR_KERNELS)
        except (TypeError, ValueError) as error:
            raise type(error)(str(error).replace("indices", self.name, 1)) from None
        batch, extra = divmod(bags.bag_count, len(self.features))
        wanted = sizes.setdefault(self.batch, batch) if isinstance(self.batch, str) else self.batch
        if extra or batch != wanted:
            raise ValueError(
                f"{self.name} has {bags.bag_count} bags,"
                f" but {len(self.features)} features in a batch of {wanted} need"
                f" {len(self.features) * wanted}"
            )
        if self.is_weighted and bags.weights is None:
            raise ValueError(f"{self.name} has no weights, which the model needs")
        values.append(NamedBags(self.features, bags))
        sizes[self.id_count] = len(bags.values)

    def sample(self, sizes: Sizes) -> Any:
        batch = sizes[self.batch] if isinstance(self.batch, str) else self.batch
        bags, ids = len(self.features) * batch, sizes[self.id_count]
        if not 0 <= min(bags, ids) <= max(bags, ids) <= MAX_SAMPLE:
            raise ValueError(f"{self.name} cannot have a sample of {bags:,} bags and {ids:,} ids")
        offsets = np.arange(bags + 1) * ids // max(bags, 1)
        weights = np.zeros(ids, np.float32) if self.is_weighted else None
        return NamedBags(self.features, Jagged(np.zeros(ids, np.int64), offsets, weights))

    def __str__(self) -> str:
        bags = "weighted bags" if self.is_weighted else "bags"
        return f"{self.name}: {self.batch} {bags} each of {', '.join(self.features)}"


@dataclass(frozen=True, slots=True)
class FixedInput:
    """An argument that was no tensor. The program has its value built in."""

    name: str
    value: bool | int | float | str | None

    def read(self, value: Any, values: list[Any], sizes: Sizes) -> None:
        if not (value is None or np.isscalar(value)) or value != self.value:
            raise ValueError(
                f"{self.name} is {quoted(value)}, but the program was exported for {self.value!r}"
            )

    def __str__(self) -> str:
        return f"{self.name}: always {self.value!r}"


@dataclass(frozen=True, slots=True)
class UnusedInput:
    """An argument on which no result depends, such as a label. It may be left out."""

    name: str

    def read(self, value: Any, values: list[Any], sizes: Sizes) -> None:
        pass

    def __str__(self) -> str:
        return f"{self.name}: not used"


@dataclass(frozen=True, slots=True)
class NestedInput:
    """A list or a tuple if `keys` is None. Otherwise a mapping, a frame or an object."""

    name: str
    keys: tuple[str | int, ...] | None
    parts: tuple[Input, ...]

    def read(self, value: Any, values: list[Any], sizes: Sizes) -> None:
        if self.keys is None:
            if not isinstance(value, list | tuple):
                raise TypeError(f"{self.name} must be a list or tuple, not {type(value).__name__}")
            if len(value) != len(self.parts):
                raise ValueError(f"{self.name} has {len(value)} items, not {len(self.parts)}")
            for part, item in zip(self.parts, value, strict=True):
                part.read(item, values, sizes)
            return
        is_keyed = isinstance(value, Mapping) or is_named(value)
        for key, part in zip(self.keys, self.parts, strict=True):
            try:
                item = value[key] if is_keyed else _fields_of(value)[key]
            except LookupError:
                if is_needed(part):
                    raise TypeError(f"the program needs {part.name}, which is missing") from None
            else:
                part.read(item, values, sizes)


Input = ArrayInput | BagsInput | FixedInput | UnusedInput | NestedInput


def leaves(part: Input) -> list[Any]:
    if isinstance(part, NestedInput):
        return [leaf for inner in part.parts for leaf in leaves(inner)]
    return [part]


def data_inputs(part: Input) -> list[ArrayInput | BagsInput]:
    """Those that give the steps a value, in that order."""
    return [leaf for leaf in leaves(part) if isinstance(leaf, ArrayInput | BagsInput)]


def is_needed(part: Input) -> bool:
    return bool(data_inputs(part))


def size_names(part: Input) -> list[str]:
    """In the order in which reading finds them."""
    return list({size: None for x in data_inputs(part) for size in x.shape if type(size) is str})


def _fields_of(value: Any) -> Mapping[Any, Any]:
    """Of a named tuple or a dataclass. A file names the field, so no property may run."""
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", ()), value, strict=False))
    names = getattr(value, "__dataclass_fields__", None)
    return (
        {name: getattr(value, name) for name in names} if names else getattr(value, "__dict__", {})
    )
