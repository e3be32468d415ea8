"""The bags of a table group: bag `t * batch + b` belongs to feature t and sample b."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays.bag_forms import Target, as_ids, read_bags, refuse_form
from ...arrays.convert import as_indices, entry
from ...arrays.holders import Array
from ...arrays.jagged import Jagged
from ...arrays.named_bags import check_not_a_row, is_named, opened, read_features
from ...arrays.transfers import download
from ...runtime.errors import InvalidInput
from ...runtime.signature import Signature, class_size
from ...tables.formats import row_bytes
from ...tables.group import TableGroup
from ...tables.group_arguments import PRUNED, check_remapping
from .faults import bag_of, check_offsets, find, outside, report_bad_indices
from .forms import Bags, as_bags, target_of
from .wrapping import Call, wrapped


def as_feature_bags(
    group: TableGroup, indices: Any, offsets: Any, lengths: Any, weights: Any, bounds: Any
) -> tuple[Array, Array, int, Array]:
    """(indices, offsets, batch, weights), where `offsets` has `features * batch + 1` entries."""
    form = group.format
    features = len(form.dims)
    if offsets is None and lengths is None:
        bags = _delimited(group, indices, weights, target_of(form.device, form.sum_type, bounds))
        return bags.values, bags.offsets, bags.bag_count // features, bags.weights
    if group.feature_names and is_named(indices):
        raise ValueError("indices has named features, which take no offsets or lengths")
    if lengths is not None:
        lengths = as_indices(lengths, "lengths", form.device)
        if lengths.ndim == 2 and len(lengths) == features:
            lengths = lengths.reshape((lengths.size,))
        if lengths.ndim != 1 or lengths.size % features:
            raise ValueError(
                f"lengths has shape {lengths.shape}, but {features} features need"
                f" [{features} * batch] or [{features}, batch]"
            )
    indices, offsets, _, weights = as_bags(
        indices, offsets, lengths, weights, False, form.device, form.sum_type, bounds
    )
    batch, extra = divmod(len(offsets) - 1, features)
    if extra or batch < 0:
        raise ValueError(
            f"offsets has {len(offsets)} entries,"
            f" but {features} features need {features} * batch + 1"
        )
    return indices, offsets, batch, weights


def _delimited(group: TableGroup, indices: Any, weights: Any, target: Target) -> Jagged:
    """Bags that came without offsets: by name, or all the features' in one column."""
    tables = group.feature_table_map
    indices = opened(indices, "indices")
    if is_named(indices):
        if group.feature_names is None:
            refuse_form(indices, "indices has named features, but the group has no feature_names")
        limits = map(group.id_limit, tables)
        return read_features(indices, weights, group.feature_names, limits, target)
    check_not_a_row(indices, group.feature_names or ())
    bags = read_bags(indices, weights, target)
    if bags is None:
        as_ids(indices, "indices", target)  # It names a form that is not accepted.
        raise ValueError(
            "pass offsets or lengths, or indices as a list, a column or named features"
        )
    if bags.bag_count % len(tables):
        raise ValueError(
            f"indices has {bags.bag_count} bags,"
            f" but {len(tables)} features need {len(tables)} * batch"
        )
    return bags


def group_signature(op: str, key: tuple[Any, ...], **facts: Any) -> Signature:
    form, index_type, lookup_bits, batch_bits, mode, weighted, bounds = key
    sizes = {
        "lookups": class_size(lookup_bits),
        "batch": class_size(batch_bits),
        "table_bytes": form.size_class,
    }
    options = {"mode": mode, "weighted": weighted, "bounds": str(bounds)}
    ids = {"index": f"int{8 * index_type.itemsize}", "unsigned": index_type.kind == "u"}
    return Signature(op, form.device, sizes, **form.facts, **ids, **options, **facts)


class Feature(NamedTuple):
    """One feature's part of a call. `start` is its first position among all the indices."""

    table: int
    bags: Bags
    start: int
    columns: slice
    number: int


def features_of(call: Any) -> Iterator[Feature]:
    """For a group op's operands on the host. Raises the error for bad offsets."""
    group, indices, offsets = call.group, call.indices, call.offsets
    batch, weights = call.batch, call.weights
    check_offsets(offsets, len(offsets) - 1, len(indices))
    columns = iter(group.columns.values())
    for feature, table in enumerate(group.feature_table_map):
        edges = offsets[feature * batch : (feature + 1) * batch + 1]
        part = slice(int(edges[0]), int(edges[-1]))
        bags = Bags(
            indices[part], edges - part.start, batch, None if weights is None else weights[part]
        )
        yield Feature(table, bags, part.start, next(columns), feature)


def wrapped_features(signature: Signature, call: Call) -> Call:
    """`wrapped`, for a group op's operands."""
    if signature["bounds"] != "wrap":
        return call
    group, offsets = call.group, download(call.offsets)
    check_offsets(offsets, len(offsets) - 1, len(call.indices))
    parts = itertools.starmap(slice, itertools.pairwise(offsets[:: call.batch or 1]))
    limits = map(group.id_limit, group.feature_table_map)
    return wrapped(signature, call, zip(parts, limits, strict=False))


def checked_features(call: Any) -> list[Feature]:
    """`features_of`, or InvalidInput for a bad index."""
    features = list(features_of(call))
    if not call.skip and any(_bad_ids(call.group, feature)[1] for feature in features):
        raise InvalidInput
    return features


def remapped(group: TableGroup, table: int, ids: NDArray[Any]) -> NDArray[Any]:
    """The rows of valid ids, with -1 for pruned ones."""
    remapping = group.index_remapping[table]
    if remapping is None:
        return ids
    rows: NDArray[Any] = remapping[ids]
    if ((rows < PRUNED) | (rows >= group.tables[table].rows)).any():
        raise InvalidInput
    return rows


def diagnose_features(signature: Signature, call: Any) -> Any:
    """Raise the error for the first fault. After a mere warning, give operands for a retry."""
    group, indices = call.group, download(wrapped_features(signature, call).indices)
    on_host = call._replace(indices=indices, offsets=download(call.offsets), weights=None)
    features = list(features_of(on_host))
    for table, remapping in enumerate(group.index_remapping):
        if remapping is not None:
            check_remapping(download(remapping), table, group.tables[table].rows)
    faults = [] if call.skip else [_bad_ids(group, feature) for feature in features]
    for number, (position, _) in enumerate(faults):
        if position is not None:
            table, bags, start, *_ = features[number]
            bag = bag_of(bags.offsets, position)
            name = list(group.columns)[number]
            place = f"position {start + position} (feature {name!r}, bag {bag})"
            value, count = entry(indices, start + position), sum(count for _, count in faults)
            report_bad_indices(signature["bounds"], value, place, group.id_limit(table), count)
            return call._replace(skip=True)
    return None


def bytes_looked_up(group: TableGroup, lookups: int) -> int:
    """Assuming that the features share the look-ups evenly, which needs no look at the offsets."""
    tables = [group.tables[table] for table in group.feature_table_map]
    return lookups * sum(row_bytes(table.dtype, table.dim) for table in tables) // len(tables)


def mean_dim(signature: Signature) -> float:
    return float(np.mean([signature["tables"][table][2] for table in signature["features"]]))


def _bad_ids(group: TableGroup, feature: Feature) -> tuple[int | None, int]:
    ids, limit = feature.bags.indices, group.id_limit(feature.table)
    return find(len(ids), lambda part: outside(ids[part], limit))
