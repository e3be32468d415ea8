"""Cases and workloads of the jagged and layout ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.spec import Arguments, Case, Workload
from ...workloads.samples import failing

# (dtype, the shape of one item): sizes that are odd, tiny, and wider than any vector.
ITEMS = (
    ("uint8", ()),
    ("int16", (3,)),
    ("float32", ()),
    ("int64", ()),
    ("S3", ()),
    ("float16", (2, 9)),
    ("complex128", ()),
    ("float32", (67,)),
    ("int32", (0,)),
)
BAD_OFFSETS = (
    ([0, 3, 1, 4], "position 2"),
    ([1, 1, 2, 4], "start at 0"),
    ([0, -1, 2, 4], "position 1"),
    ([0, 9, 9, 4], "position 3"),
)


def _items(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """Random bits, NaNs of all kinds among them, which any conversion would change."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return rng.integers(1, 256, size, np.uint8).view(dtype).reshape(shape)


def _edges(lengths: Any, turn: int = 1) -> NDArray[Any]:
    return np.cumsum(np.r_[0, lengths]).astype(f"int{32 << turn % 2}")


def _jagged_forms(
    rng: np.random.Generator, full: bool
) -> Iterator[tuple[str, tuple[int, ...], NDArray[Any]]]:
    for turn, (dtype, shape) in enumerate(ITEMS):
        yield dtype, shape, _edges([2, 0, 9, 5, 1, 40], turn)
    yield "float32", (), _edges([])
    yield "float32", (24,), _edges(rng.integers(0, 9, 20_000 if full else 1500))


def padding_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    values = np.array([1, 2, 3, 4], np.int32)
    yield Case(
        "longest row", Arguments(values, [0, 1, 1, 4]), result=[[1, 0, 0], [0, 0, 0], [2, 3, 4]]
    )
    yield Case("cut and padded", Arguments(values, [0, 1, 4], 2, -1), result=[[1, -1], [2, 3]])
    yield Case("length 0", Arguments(values, [0, 1, 4], 0), result=np.zeros((2, 0)))
    yield Case("no values", Arguments(values[:0], [0, 0], 2, 7), result=[[7, 7]])
    for dtype, shape, offsets in _jagged_forms(rng, full):
        items = _items(rng, (offsets[-1], *shape), dtype)
        for width, padding in ((5, 0), (12, b"ab" if dtype == "S3" else 3)):
            yield Case(
                f"{dtype}{list(items.shape)} to {width}", Arguments(items, offsets, width, padding)
            )
    for edges, match in (
        *BAD_OFFSETS,
        ([0, 1, 2, 3], "must equal"),
        ([0, 1, 2, 5], "past the end"),
    ):
        for length in (None, 0, 2):
            yield failing(
                f"{edges} to {length}", ValueError, match, values, np.array(edges), length
            )
    yield failing("no offsets", ValueError, "n \\+ 1", values, [])
    yield failing("negative length", ValueError, "max_length", values, [0, 4], -1)
    for value in (0.5, 2**40, np.nan):
        yield failing(f"padding {value}", ValueError, "padding_value", values, [0, 4], 5, value)
    yield failing("objects", TypeError, "fixed-size", values.astype(object), [0, 4])


def unpadding_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    dense = np.array([[1, 2], [3, 4], [5, 6]], np.int32)
    yield Case("cut and extended", Arguments(dense, [0, 1, 1, 4]), result=[1, 5, 6, 0])
    yield Case("no extent", Arguments(dense[:, :0], [0, 1, 1, 2]), result=[0, 0])
    for dtype, shape, offsets in _jagged_forms(rng, full):
        items = _items(rng, (len(offsets) - 1, 7, *shape), dtype)
        yield Case(f"{dtype}{list(items.shape)}", Arguments(items, offsets))
    for edges, match in (
        *BAD_OFFSETS,
        ([0, 1, 2, -4], "position 3"),
        ([0, 2, 1, 2**60], "position 2"),
    ):
        yield failing(str(edges), ValueError, match, dense, np.array(edges))
    yield failing("too few offsets", ValueError, "3 rows need 4", dense, [0, 1])
    yield failing("1-D", ValueError, "at least 2 axes", dense[0], [0, 1, 2])


def pooled_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    pooled = np.arange(12, dtype=np.float32).reshape(2, 6)
    yield Case(
        "literal",
        Arguments(pooled, [1, 2, 3], [2, 0, 1]),
        result=[[3, 4, 5, 0, 1, 2], [9, 10, 11, 6, 7, 8]],
    )
    yield Case("no blocks", Arguments(pooled[:, :0], [], []), result=np.zeros((2, 0)))
    dims = np.array([1, 0, 3, 8, 16, 33, 2, 70])
    for dtype, batch in (
        ("uint8", 3),
        ("float16", 1),
        ("float32", 0),
        ("S3", 2),
        ("int64", 5),
        ("float32", 9000 if full else 900),
    ):
        items = _items(rng, (batch, sum(dims)), dtype)
        yield Case(f"{dtype} x {batch}", Arguments(items, dims, rng.permutation(len(dims))))
    yield failing("dims", ValueError, "sum to 5", pooled, [2, 3], [1, 0])
    yield failing("negative", ValueError, "-1 at position 0", pooled, [-1, 7], [1, 0])
    yield failing("outside", IndexError, "2 at position 1", pooled, [3, 3], [0, 2])
    yield failing("repeated", ValueError, "1 again", pooled, [3, 3], [1, 1])
    yield failing("too short", ValueError, "1 entries", pooled, [3, 3], [0])


def sparse_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    lengths, values = np.array([[1, 0], [2, 1], [0, 1]]), np.arange(5)
    result = ([[0, 1], [1, 0], [0, 1]], [4, 0, 4], [2, 0, 2])
    yield Case("repeat and drop", Arguments([2, 0, 2], lengths, values, values / 2), result=result)
    yield Case("drop all", Arguments([], lengths, values), result=(np.zeros((0, 2)), [], None))
    for turn, (dtype, shape) in enumerate((*ITEMS, ("int64", ()))):
        batch = turn if turn < len(ITEMS) else 40_000 if full else 4000
        counts = rng.integers(0, 7, (5, batch)).astype(f"int{32 << turn % 2}")
        total = int(counts.sum())
        weights = _items(rng, (total,), "float32") if turn % 3 == 0 else None
        order = rng.integers(0, 5, 7).astype(f"int{32 << turn // 2 % 2}")
        yield Case(
            f"{dtype}{list(shape)}, batch {batch}",
            Arguments(order, counts, _items(rng, (total, *shape), dtype), weights),
        )
    for feature in (3, -1):
        yield failing(
            f"feature {feature}",
            IndexError,
            f"{feature} at position 1",
            [0, feature],
            lengths,
            values,
        )
    yield failing("too few values", ValueError, "sum to 5", [0], lengths, values[1:])
    yield failing("negative", ValueError, r"-1 at \[0, 1\]", [1], [[3, -1], [2, 1]], values)
    yield failing("overflowing", ValueError, r"at \[0, 0\]", [0], [[2**62] * 4 + [5]], values)
    yield failing("flat lengths", ValueError, "features, batch", [0], [5], values)
    yield failing("weights", ValueError, "weights has 1", [0], lengths, values, [1.0])


def bucketize_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    lengths, ids = np.array([[3, 1]]), np.array([7, 2, 11, 4])
    result = ([[[1, 1]], [[2, 0]]], [2, 4, 2, 5], [1, 3, 0, 2], [2, 0, 3, 1])
    yield Case("literal", Arguments(lengths, ids, [5], 2, np.arange(4.0)), result=result)
    huge = Arguments([[2]], [2**63 - 1, 2**62], [2**62], 4)
    yield Case(
        "blocks past int64",
        huge,
        result=([[[0]], [[2]], [[0]], [[0]]], [2**62 - 1, 0], None, [0, 1]),
    )
    for turn, (shards, batch) in enumerate(
        ((1, 3), (2, 0), (3, 1), (8, 9), (300, 4), (5, 20_000 if full else 1200))
    ):
        counts = rng.integers(0, 7, (4, batch)).astype(f"int{32 << turn % 2}")
        index_type = f"int{32 << turn // 2 % 2}"
        limits = rng.choice([40, 5000, np.iinfo(index_type).max], int(counts.sum()))
        indices = rng.integers(0, limits).astype(index_type)
        weights = _items(rng, indices.shape, ("float32", "S3")[turn // 3]) if turn % 3 else None
        yield Case(
            f"{shards} shards, batch {batch}",
            Arguments(counts, indices, [1, 7, 1000, 2**33 + 1], shards, weights),
        )
        sizes = rng.integers(0, [[2], [9], [2000], [2**63]], (4, shards))
        arguments = Arguments(counts, indices, sizes, shards, weights)
        yield Case(f"{shards} uneven shards", arguments, optional=True)
    uneven = ([[[1, 0]], [[0, 0]], [[2, 1]]], [2, 4, 3, 1], None, [1, 0, 2, 3])
    yield Case(
        "literal, uneven", Arguments(lengths, ids, [[3, 0, 5]], 3), result=uneven, optional=True
    )
    negative = failing("uneven block", ValueError, "block_sizes has -1", lengths, ids, [[3, -1]], 2)
    yield negative._replace(optional=True)
    yield failing(
        "negative id",
        ValueError,
        "indices has -2 at position 1",
        lengths,
        ids * [1, -1, 1, 1],
        [5],
        2,
    )
    yield failing("block size", ValueError, "block_sizes has 0", lengths, ids, [0], 2)
    yield failing("too many blocks", ValueError, "1 features", lengths, ids, [5, 5], 2)
    yield failing("shards", ValueError, "shards must be", lengths, ids, [5], 0)
    yield failing("too few ids", ValueError, "sum to 4", lengths, ids[1:], [5], 2)
    yield failing("negative length", ValueError, r"-1 at \[0, 0\]", [[-1, 5]], ids, [5], 2)


def _workloads(
    what: str, make: Callable[[np.random.Generator, NDArray[Any]], Arguments]
) -> list[Workload]:
    def workload(batch: int) -> Workload:
        return Workload(
            f"batch {batch:,}, {what}", lambda rng: [make(rng, rng.integers(0, 17, (26, batch)))]
        )

    return [workload(16), workload(2048)]


PADDING_WORKLOADS = _workloads(
    "rows of up to 16 x 64",
    lambda rng, n: Arguments(_items(rng, (n[0].sum(), 64), "f"), _edges(n[0]), 16),
)
UNPADDING_WORKLOADS = _workloads(
    "rows of up to 16 x 64",
    lambda rng, n: Arguments(_items(rng, (len(n[0]), 16, 64), "f"), _edges(n[0])),
)
POOLED_WORKLOADS = _workloads(
    "26 blocks of 64",
    lambda rng, n: Arguments(
        _items(rng, (len(n[0]), 26 * 64), "f"), np.full(26, 64), rng.permutation(26)
    ),
)
SPARSE_WORKLOADS = _workloads(
    "26 features", lambda rng, n: Arguments(rng.permutation(26), n, rng.integers(0, 10**6, n.sum()))
)
BUCKETIZE_WORKLOADS = _workloads(
    "26 features, 8 shards",
    lambda rng, n: Arguments(n, rng.integers(0, 10**6, n.sum()), np.full(26, 125_000), 8),
)


def lengths_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    yield Case("literal", Arguments([2, 0, 3]), result=[0, 2, 2, 5])
    yield Case("past int32", Arguments(np.full(3, 2**30, np.int32)), result=np.arange(4) << 30)
    for count in (0, 1, 3, 4, 5, 8, 9, 255, 256, 257, 1000, *([300_000] if full else [])):
        for dtype in ("int32", "int64", "uint8"):
            yield Case(f"{count} {dtype}", Arguments(rng.integers(0, 99, count).astype(dtype)))
    for name, lengths, match in (
        ("negative", np.array([3, 1, -1, 5], np.int32), "-1 at position 2"),
        ("negative, far in", np.repeat([1, -7, 1], [700, 1, 9]), "-7 at position 700"),
        ("overflow", np.full(5, 2**62), "position 1, which takes the total"),
        ("2-D", np.ones((2, 2), np.int64), "1-D"),
    ):
        yield failing(name, ValueError, match, lengths)
    yield failing("floats", TypeError, "lengths must hold integers", [1.5])


LENGTHS_WORKLOADS = [
    Workload("26,624 lengths", lambda rng: [Arguments(rng.integers(0, 17, 26_624))])
]
