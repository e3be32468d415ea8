"""Dealing a batch's ids out to the shards of row-wise tables."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...calls import call
from .defining import opaque, resizable
from .offsets import INDEX_TYPES, complete_cumsum, offsets_range, require, unsigned_divmod

Results = tuple[Tensor | None, ...]
_PER_FEATURE = (
    "block_sizes",
    "batch_size_per_feature",
    "total_num_blocks",
    "keep_orig_idx_per_feature",
)


class Request(NamedTuple):
    """The arguments of all three ops, by their names there."""

    lengths: Tensor
    indices: Tensor
    bucketize_pos: bool
    sequence: bool
    block_sizes: Tensor
    my_size: int
    weights: Tensor | None
    batch_size_per_feature: Tensor | None
    max_B: int  # In FBGEMM it sizes a launch on a GPU, and changes no result.
    block_bucketize_pos: Sequence[Tensor] | None
    keep_orig_idx: bool
    total_num_blocks: Tensor | None
    keep_orig_idx_per_feature: Tensor | None
    return_bucket_mapping: bool = False


def _shapes(request: Request) -> Results:
    ids, weights = request.indices, request.weights
    wanted = (request.bucketize_pos, request.sequence, request.return_bucket_mapping)
    return (
        request.lengths.new_empty(request.my_size * request.lengths.numel()),
        ids.new_empty(ids.shape),
        None if weights is None else weights.new_empty(weights.shape),
        *(ids.new_empty(ids.shape) if is_wanted else None for is_wanted in wanted),
    )


def _bucketize(request: Request) -> Results:
    """Lengths, ids, weights, places in the old bags, where each id went, and each id's shard."""
    request = _checked(request)
    ids, shards = request.indices, request.my_size
    lengths, is_bag = _by_feature(request)
    dealt = None
    if ids.is_cpu and (sizes := _shard_sizes(request)) is not None:
        operands = (lengths, ids, sizes, shards, request.weights)
        with contextlib.suppress(ValueError):  # For a negative id. Other faults come again below.
            dealt = call("block_bucketize", ids, operands, {})
    if dealt is not None:
        counts, local, weights, places = dealt
        local = _placed(ids, places) if request.keep_orig_idx else resizable(local)
    else:
        owners, local = _owners_and_local_ids(request, lengths)
        operands = (lengths, owners, owners.new_ones(len(lengths)), shards, request.weights)
        counts, _, weights, places = call("block_bucketize", ids, operands, {})
        local = _placed(local.to(ids.dtype), places)
    old_places = mapping = None
    if request.bucketize_pos:
        in_bags = offsets_range(complete_cumsum(request.lengths.flatten()), len(ids))
        old_places = _placed(in_bags.to(ids.dtype), places)
    if request.return_bucket_mapping:
        ends = counts.flatten(1).sum(1).cumsum(0)
        mapping = torch.searchsorted(ends, places, right=True).to(ids.dtype)
    return (
        resizable(counts.flatten()) if is_bag is None else counts.masked_select(is_bag),
        local,
        None if weights is None else resizable(weights),
        old_places,
        places.to(ids.dtype, copy=True) if request.sequence else None,
        mapping,
    )


def _checked(request: Request) -> Request:
    """With one axis for what has an entry for each feature."""
    shards, features = request.my_size, request.block_sizes.numel()
    if shards < 1:
        raise ValueError(f"my_size must be at least 1, not {shards}")
    if request.indices.dtype not in INDEX_TYPES or request.indices.ndim != 1:
        raise ValueError("indices must be int32 or int64 in one axis")
    for name in _PER_FEATURE:
        if (given := getattr(request, name)) is not None and given.shape != (features,):
            if given.numel() != features:
                raise ValueError(f"{name} has {given.numel()} entries, for {features} block_sizes")
            request = request._replace(**{name: given.flatten()})
    # Without edges, each shard has the same number of blocks.
    if (blocks := request.total_num_blocks) is not None:
        unit = shards if request.block_bucketize_pos is None else 1
        is_whole = ((blocks > 0) & (blocks % unit == 0)).all()
        require(is_whole, f"total_num_blocks must be positive multiples of {unit}")
    return request


def _placed(values: Tensor, places: Tensor) -> Tensor:
    return values.new_empty(values.shape).scatter_(0, places, values)


def _by_feature(request: Request) -> tuple[Tensor, Tensor | None]:
    """The lengths as [features, batch]. If batches differ, also which of those bags are real."""
    lengths, sizes = request.lengths.flatten(), request.batch_size_per_feature
    features, bags = request.block_sizes.numel(), lengths.numel()
    if sizes is None:
        if bags % features if features else bags:
            raise ValueError(f"{bags} lengths are not a whole number for {features} block_sizes")
        return lengths.view(features, bags // max(features, 1)), None
    batches = sizes.tolist()
    if min(batches, default=0) < 0 or sum(batches) != bags:
        raise ValueError(f"batch_size_per_feature is {batches}, but there are {bags} lengths")
    is_bag = torch.arange(max(batches, default=0), device=sizes.device) < sizes[:, None]
    return lengths.new_zeros(is_bag.shape).masked_scatter_(is_bag, lengths), is_bag


def _shard_sizes(request: Request) -> Tensor | None:
    """The kernel's `block_sizes`, or None if its rule is not the request's."""
    sizes, blocks, shards = request.block_sizes, request.total_num_blocks, request.my_size
    if request.keep_orig_idx_per_feature is not None or min(sizes.tolist(), default=0) < 1:
        return None
    if request.block_bucketize_pos is not None:
        return _edges(request.block_bucketize_pos, len(sizes), shards).diff()
    if blocks is None or (blocks == shards).all():
        return sizes
    # The rules differ only for ids past the last block.
    ends = [*map(operator.mul, sizes.tolist(), blocks.tolist())]
    if max(ends) >> 63 or (request.indices.numel() and int(request.indices.max()) >= min(ends)):
        return None
    return torch.tensor(ends) // shards


def _owners_and_local_ids(request: Request, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Each id's shard and its id there, for every rule that the kernel does not know."""
    ids, shards, features = request.indices.long(), request.my_size, len(lengths)
    counts = lengths.sum(1)
    require(
        (counts.sum() == len(ids)) & (lengths >= 0).all(),
        f"lengths must not be negative, and must sum to the number of indices, {len(ids)}",
    )
    feature = torch.repeat_interleave(counts, output_size=len(ids))
    require((request.block_sizes >= 0).all(), "block_sizes must not be negative")
    sizes, blocks = request.block_sizes.long()[feature], ids.new_full((), shards)
    if request.total_num_blocks is not None:
        blocks = request.total_num_blocks.long()[feature]
    if request.indices.dtype is torch.int32:
        ids = ids & 0xFFFFFFFF
    turn, block = unsigned_divmod(ids, blocks)
    if request.block_bucketize_pos is None:
        # A shard has a run of blocks. Ids past the last block go round all the blocks in turn.
        per_shard = blocks // shards
        span = (sizes * per_shard).clamp(min=1)
        owners = ids // span
        is_inside = (ids >= 0) & (owners < shards) & (sizes > 0)
        local = torch.where(is_inside, ids - owners * span, turn)
        owners = torch.where(is_inside, owners, block // per_shard)
    else:
        edges = _edges(request.block_bucketize_pos, features, shards).index_select(0, feature)
        is_hashed = sizes == 0
        keys = torch.where(is_hashed, block * (edges[:, -1] // blocks), ids)
        owners = (edges[:, 1:] <= keys[:, None]).sum(1)
        is_inside = (keys >= 0) & (owners < shards)
        past, dealt = unsigned_divmod(keys, ids.new_full((), shards))
        local = torch.where(is_inside, keys - edges.gather(1, owners[:, None])[:, 0], past)
        local, owners = torch.where(is_hashed, turn, local), torch.where(is_inside, owners, dealt)
    if request.keep_orig_idx_per_feature is not None:
        return owners, torch.where(request.keep_orig_idx_per_feature.bool()[feature], ids, local)
    return owners, ids if request.keep_orig_idx else local


def _edges(given: Sequence[Tensor], features: int, shards: int) -> Tensor:
    if len(given) != features or any(each.shape != (shards + 1,) for each in given):
        raise ValueError(f"block_bucketize_pos needs {features} tensors of {shards + 1} entries")
    if not given:
        return torch.empty((0, shards + 1), dtype=torch.int64)
    edges = torch.stack(list(given)).long()
    is_sound = (edges[:, 0] == 0).all() & (edges.diff() >= 0).all()
    require(is_sound, "each tensor of block_bucketize_pos must start at 0 and never decrease")
    return edges


def _for_inference(*args: Any) -> Request:
    return Request._make((*args[:10], *args[11:], args[10]))


def _with_rows_of_weights(*args: Any) -> Request:
    weights, width = args[6:8]
    if weights.ndim != 2 or weights.shape[1] != width:
        raise ValueError(f"weights has shape {tuple(weights.shape)}, but weights_dim is {width}")
    return Request(*args[:7], *args[8:])


def _define(suffix: str, weights: str, mapping: str, read: Callable[..., Request]) -> None:
    count = 6 if mapping else 5
    results = ["Tensor", "Tensor", weights.split()[0], *["Tensor?"] * (count - 3)]
    schema = (
        f"block_bucketize_sparse_features{suffix}(Tensor lengths, Tensor indices,"
        f" bool bucketize_pos, bool sequence, Tensor block_sizes, SymInt my_size, {weights},"
        " Tensor? batch_size_per_feature=None, SymInt max_B=-1, Tensor[]? block_bucketize_pos=None,"
        f" {mapping} bool keep_orig_idx=False, Tensor? total_num_blocks=None,"
        f" Tensor? keep_orig_idx_per_feature=None) -> ({', '.join(results)})"
    )
    define = opaque(schema, lambda *args: _shapes(read(*args))[:count])
    define(lambda *args: _bucketize(read(*args))[:count])


_define("", "Tensor? weights=None", "", Request)
_define("_inference", "Tensor? weights=None", "bool return_bucket_mapping=False,", _for_inference)
_define("_2d_weights", "Tensor weights, SymInt weights_dim=1", "", _with_rows_of_weights)
