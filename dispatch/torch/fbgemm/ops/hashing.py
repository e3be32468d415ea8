"""Looking ids up in the tables of zero-collision hashing, as a server does."""

from __future__ import annotations

import types
from typing import Any

import torch
from torch import Tensor

from ...private import argument_names
from .defining import composite, opaque
from .offsets import INDEX_TYPES, require, unsigned_divmod

EMPTY = -1
_LONGEST_WINDOW = 32
# FBGEMM too has no other values on a CPU. `eviction_policy` and `runtime_meta` concern only writes.
_ONLY_VALUES = {
    "readonly": True,
    "circular_probe": True,
    "exp_hours": -1,
    "metadata": None,
    "_modulo_identity_DPRECATED": False,
    "input_metadata": None,
    "eviction_threshold": -1,
    "opt_in_rands": None,
}


@composite(
    "create_zch_buffer(int size, bool support_evict=False, Device? device=None,"
    " bool long_type=False) -> (Tensor, Tensor)"
)
def create_buffers(
    size: int, support_evict: bool, device: torch.device | None, long_type: bool
) -> tuple[Tensor, Tensor | None]:
    identities = torch.full((size, 1), EMPTY, dtype=INDEX_TYPES[long_type], device=device)
    return identities, identities.to(torch.int32, copy=True) if support_evict else None


@opaque(
    "zero_collision_hash(Tensor input, Tensor identities, int max_probe, bool circular_probe=False,"
    " int exp_hours=-1, bool readonly=False, Tensor? local_sizes=None, Tensor? offsets=None,"
    " Tensor? metadata=None, bool output_on_uvm=False, bool disable_fallback=False,"
    " bool _modulo_identity_DPRECATED=False, Tensor? input_metadata=None,"
    " int eviction_threshold=-1, int eviction_policy=0, int opt_in_prob=-1,"
    " int num_reserved_slots=-1, Tensor? opt_in_rands=None, Tensor? runtime_meta=None)"
    " -> (Tensor, Tensor)",
    lambda ids, *_: (ids.new_empty(ids.shape, dtype=torch.int64), None),
)
def find_slots(ids: Tensor, identities: Tensor, *others: Any) -> tuple[Tensor, None]:
    """Each id's slot within its own part of the table. One that has none shares its first choice.

    With `opt_in_prob`, those share a part's last `num_reserved_slots` instead.
    """
    names = argument_names(torch.ops.fbgemm.zero_collision_hash.default)[2:]
    given = types.SimpleNamespace(**dict(zip(names, others, strict=True)))
    _check(ids, identities, given)
    sizes, starts = given.local_sizes, given.offsets
    sizes = torch.full_like(ids, len(identities), dtype=torch.int64) if sizes is None else sizes
    starts = torch.zeros_like(sizes) if starts is None else starts
    if not sizes.shape == starts.shape == ids.shape:
        raise ValueError("local_sizes and offsets must have an entry for each id")
    reserved = 0 if given.opt_in_prob == -1 else given.num_reserved_slots
    require(
        ((starts >= 0) & (sizes > reserved) & (starts + sizes <= len(identities))).all(),
        "offsets and local_sizes must lie within identities, and leave slots that are not reserved",
    )
    hashes, sizes = _murmur(ids.long()), sizes.long() - reserved
    if ids.dtype is not identities.dtype:
        ids = ids.fmod(2**31 - 1)
    homes = unsigned_divmod(hashes, sizes)[1]
    if given.disable_fallback:
        slots = torch.full_like(homes, EMPTY)
    elif reserved:
        slots = starts + sizes + unsigned_divmod(hashes, hashes.new_full((), reserved))[1]
    else:
        slots = starts + homes
    _probe(slots, identities[:, 0], torch.stack([ids, homes, sizes, starts]), given.max_probe)
    return slots, None


def _check(ids: Tensor, identities: Tensor, given: Any) -> None:
    for name, only in {**_ONLY_VALUES, **({} if ids.is_cpu else {"output_on_uvm": False})}.items():
        if isinstance(value := getattr(given, name), Tensor) or value != only:
            raise NotImplementedError(
                f"dispatch's zero_collision_hash needs {name}={only}. It only reads its table,"
                " as FBGEMM's does on a CPU; to train, use TorchRec's MCHManagedCollisionModule"
            )
    if ids.ndim != 1 or identities.ndim != 2:
        raise ValueError("input must have one axis, and identities two")
    if identities.dtype not in INDEX_TYPES or ids.dtype not in (identities.dtype, torch.int64):
        raise TypeError(f"identities of {identities.dtype} cannot hold an input of {ids.dtype}")
    if given.opt_in_prob != -1 and given.num_reserved_slots < 1:
        raise ValueError("opt_in_prob needs num_reserved_slots of at least 1")


def _probe(slots: Tensor, owners: Tensor, searches: Tensor, max_probe: int) -> None:
    """Write the slots that are found. Most searches end at once, so the window starts small."""
    pending, tried = torch.arange(len(slots), device=slots.device), 0
    while tried < max_probe and len(pending):
        width = min(tried + 2, _LONGEST_WINDOW, max_probe - tried)
        wanted, homes, sizes, starts = searches[:, pending, None]
        places = starts + (homes + torch.arange(tried, tried + width, device=slots.device)) % sizes
        is_found, first = (owners[places] == wanted).max(1)
        slots[pending[is_found]] = places[is_found, first[is_found]]
        pending, tried = pending[~is_found], tried + width


def _murmur(ids: Tensor) -> Tensor:
    """MurmurHash3_x64_128 of each id and 8 zero bytes, with seed 0, and its halves xor-ed."""
    key = _times(_rotated(_times(ids, 0x87C37B91114253D5), 31), 0x4CF5AD432745937F)
    low = _rotated(key, 27) * 5 + 0x52DCE729
    low, high = low ^ 16, (low * 5 + 0x38495AB5) ^ 16
    halves = torch.stack([low + high, low + 2 * high])
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53, 1):
        halves = _times(halves ^ _shifted(halves, 33), factor)
    low, high = halves
    return (low + high) ^ (low + 2 * high)


def _times(words: Tensor, factor: int) -> Tensor:
    return words * (factor - (factor >> 63 << 64))


def _shifted(words: Tensor, bits: int) -> Tensor:
    return (words >> bits) & ((1 << 64 - bits) - 1)


def _rotated(words: Tensor, bits: int) -> Tensor:
    return (words << bits) | _shifted(words, 64 - bits)
