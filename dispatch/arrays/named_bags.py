"""Features that are found by name, as one run of bags."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrow import as_column_or_table, as_pyarrow, is_arrow
from .bag_forms import (
    WEIGHTS,
    Target,
    as_ids,
    bags_in,
    check_ordered,
    converted,
    from_torchrec,
    present_in,
    refuse_form,
    rows_as_bags,
    weighted,
    weights_in,
)
from .convert import INT32, INT64, was_unsigned
from .device_api import DeviceArray
from .holders import Array
from .imported import is_imported_subclass
from .jagged import Jagged, offsets_of
from .reading import as_array
from .transfers import download
from .wording import quoted

_READ_AS_THEY_ARE = (
    ("pandas", ("DataFrame", "Series")),
    ("polars", ("DataFrame", "Series")),
    ("pyarrow", ("Array", "ChunkedArray", "RecordBatch", "Table")),
)


def is_named(value: Any) -> bool:
    """Whether it is a mapping, a frame, an Arrow table or a KeyedJaggedTensor."""
    kind = type(value)
    if isinstance(value, DeviceArray):  # It has `columns` too.
        return False
    if isinstance(value, Mapping):
        return not hasattr(kind, "tocsr")  # SciPy's DOK format is a dict too.
    return _is_keyed(value) or (hasattr(kind, "columns") and hasattr(kind, "__len__"))


def check_not_a_row(value: Any, names: Sequence[str]) -> None:
    """A row of a pandas frame would pass for a column, whose bags go by position."""
    if is_imported_subclass(type(value), "pandas", "Series") and any(
        name in value.index for name in names
    ):
        raise TypeError("indices is one row of a frame; pass a frame, such as frame.iloc[[row]]")


def opened(value: Any, name: str) -> Any:
    """Only reading another library's Arrow data tells a table from a column, and may use it up."""
    return as_column_or_table(value, name) if _needs_opening(type(value)) else value


def read_features(
    indices: Any, weights: Any, names: Sequence[str], limits: Iterable[int], target: Target
) -> Jagged:
    """The named features' bags, one feature after another. `limits` are their numbers of ids."""
    if _is_keyed(indices) and weights is None and (whole := _in_place(indices, names)):
        return converted(whole, "indices", WEIGHTS, target)
    columns, weight_columns = _columns(indices, names, "indices"), [None] * len(names)
    if weights is not None:
        weights = opened(weights, WEIGHTS)
        if not is_named(weights):
            refuse_form(weights, f"{WEIGHTS} must have named features, as indices has")
        weight_columns = _columns(weights, names, WEIGHTS)
    features = [
        _feature(column, given, f"[{name!r}]", target)
        for name, column, given in zip(names, columns, weight_columns, strict=True)
    ]
    for name, bags in zip(names, features, strict=True):
        if bags.bag_count != features[0].bag_count:
            raise ValueError(
                f"indices[{name!r}] has {bags.bag_count} bags,"
                f" but indices[{names[0]!r}] has {features[0].bag_count}"
            )
    return features[0] if len(features) == 1 else _joined(features, limits, target)


def _is_unknown_arrow(kind: type) -> bool:
    is_known = any(
        is_imported_subclass(kind, module, *names) for module, names in _READ_AS_THEY_ARE
    )
    return is_arrow(kind) and not is_known


_needs_opening: Callable[[type], bool] = functools.lru_cache(maxsize=256)(_is_unknown_arrow)


def _is_keyed(value: Any) -> bool:
    return hasattr(type(value), "weights_or_none") and hasattr(type(value), "keys")


def _places(keys: Sequence[Any], names: Sequence[str], of: str) -> list[int]:
    places = {key: place for place, key in enumerate(keys)}
    if absent := [name for name in names if name not in places]:
        raise ValueError(
            f"{of} lacks the feature {', '.join(map(repr, absent[:9]))}; it has {quoted(keys)}"
        )
    if len(places) < len(keys):
        counts = collections.Counter(keys)
        for name in (name for name in names if counts[name] > 1):
            raise ValueError(f"{of} has the feature {name!r} {counts[name]} times")
    return [places[name] for name in names]


def _keys_of_keyed(keyed: Any, of: str) -> list[str]:
    if hasattr(keyed, "variable_stride_per_key") and keyed.variable_stride_per_key():
        raise ValueError(f"{of} has a batch size for each key, but features must share one")
    return list(keyed.keys())


def _in_place(keyed: Any, names: Sequence[str]) -> Jagged | None:
    """A KeyedJaggedTensor's own arrays, if no joining on the host is needed or wanted."""
    keys = _keys_of_keyed(keyed, "indices")
    if keys != list(names):
        if getattr(keyed.values(), "is_cpu", True):
            return None
        keyed = keyed.permute(_places(keys, names, "indices"))
    return from_torchrec(keyed, "indices")


def _columns(source: Any, names: Sequence[str], of: str) -> list[Any]:
    if _is_keyed(source):
        keys = _keys_of_keyed(source, of)
        places, whole = _places(keys, names, of), _on_host(from_torchrec(source, of), of)
        batch, extra = divmod(whole.bag_count, len(keys))
        if extra:
            raise ValueError(f"{of} has {whole.bag_count} bags for its {len(keys)} keys")
        return [whole.part(place * batch, (place + 1) * batch) for place in places]
    if isinstance(source, Mapping):
        _places(list(source.keys()), names, of)
    else:  # The `columns` of Arrow's tables are their data.
        has_names = hasattr(type(source), "column_names")
        _places(list(source.column_names if has_names else source.columns), names, of)
    return [source[name] for name in names]


def _feature(ids: Any, weights: Any, key: str, target: Target) -> Jagged:
    name, weights_name = "indices" + key, WEIGHTS + key
    ids, weights = (as_pyarrow(x, name) if _needs_opening(type(x)) else x for x in (ids, weights))
    bags, is_plain = bags_in(ids, name), False
    if bags is None:
        values, present = present_in(ids) or (ids, None)
        values = as_ids(values, name, target)
        if values.ndim not in (1, 2):
            refuse_form(ids, f"{name} has shape {values.shape}, but it must be 1-D or 2-D")
        is_plain = values.ndim == 1
        bags = _one_to_a_bag(values, present) if is_plain else rows_as_bags(values)
    if weights is not None:
        check_ordered(ids, name)
        given = weights_in(weights, weights_name)
        if given is None:
            if not is_plain and len(bags.values):
                refuse_form(weights, f"{weights_name} must be bags, as {name} is")
            given = _plain_weights(weights, bags, weights_name)
        bags = weighted(bags, given, name, weights_name)
    return _on_host(converted(bags, name, weights_name, target), name)


def _one_to_a_bag(values: Array, present: NDArray[np.bool_] | None) -> Jagged:
    return Jagged(values, np.arange(len(values) + 1) if present is None else offsets_of(present))


def _plain_weights(column: Any, bags: Jagged, name: str) -> Jagged:
    """One weight to a bag. That of a null id is not needed."""
    values, present = present_in(column) or (column, None)
    values = download(as_array(values, name))
    if values.ndim != 1:
        refuse_form(column, f"{name} has shape {values.shape}, but it must be 1-D")
    present = np.ones(len(values), bool) if present is None else present
    if len(present) == bags.bag_count:
        is_needed = np.diff(bags.offsets) > 0
        values, present = values[is_needed[present]], present & is_needed
    return _one_to_a_bag(values, present)


def _on_host(bags: Jagged, name: str) -> Jagged:
    """With its ends checked, which no kernel can do once it is cut or joined."""
    values, offsets, weights = map(download, bags)
    if not len(offsets) or offsets[0] or offsets[-1] != len(values):
        raise ValueError(f"the bags of {name} do not span its {len(values)} values")
    return Jagged(values, offsets, weights)


def _joined(features: Sequence[Jagged], limits: Iterable[int], target: Target) -> Jagged:
    starts = offsets_of([len(bags.values) for bags in features])
    offsets = np.concatenate([*(bags.offsets[:-1] for bags in features), [0]], dtype=INT64)
    offsets[:-1].reshape(len(features), features[0].bag_count)[...] += starts[:-1, None]
    offsets[-1] = starts[-1]
    weights = None
    if any(bags.weights is not None for bags in features):
        one = np.ones((), target.weight_type)
        weights = np.concatenate(
            [one.repeat(len(ids)) if own is None else own for ids, _, own in features]
        )
    ids = _joined_ids([bags.values for bags in features], limits, target.wraps)
    return Jagged(ids, offsets, weights)


def _joined_ids(parts: list[Array], limits: Iterable[int], wraps: bool) -> Array:
    """Signed and unsigned ids keep their meaning in one array. A limit of 0 keeps their bits."""
    if wraps and any(ids.dtype.kind == "u" for ids in parts):
        parts = [
            ids % np.int64(limit) if limit and ids.dtype.kind == "i" and _has_top_bit(ids) else ids
            for ids, limit in zip(parts, limits, strict=True)
        ]
        return np.concatenate(parts, dtype=np.uint64, casting="unsafe")
    # Huge and negative ids are alike out of range. An error names the first, as it was written.
    if any(map(was_unsigned, parts)) and was_unsigned(next(filter(_has_top_bit, parts), parts[0])):
        return np.concatenate(parts, dtype=np.uint64, casting="unsafe").view(INT64)
    is_narrow = all(ids.dtype == INT32 for ids in parts if len(ids))
    return np.concatenate(parts, dtype=INT32 if is_narrow else INT64, casting="unsafe")


def _has_top_bit(ids: Array) -> bool:
    return bool(ids.min(initial=0) < 0)
