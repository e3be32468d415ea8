"""A new op. Its operands are (bags, columns)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dispatch.plugin import (
    Arguments,
    Bags,
    Case,
    OpSpec,
    Prepared,
    Signature,
    Work,
    Workload,
    as_int,
    bags_of,
    checked_bags,
)


def prepare(indices: Any, offsets: Any = None, *, columns: int) -> Prepared:
    """How often each bag holds each index, as float32 [bags, columns]."""
    columns = as_int(columns, "columns")
    if columns < 0:
        raise ValueError(f"columns must not be negative, but it is {columns}")
    bags = bags_of(indices, offsets)
    return Signature("multi_hot", sizes={"lookups": len(bags.indices)}), (bags, columns)


def reference(signature: Signature, bags: Bags, columns: int) -> NDArray[np.float32]:
    indices, offsets, count, _ = checked_bags(bags, columns)
    counts = np.zeros((count, columns), np.float32)
    np.add.at(counts, (np.repeat(np.arange(count), np.diff(offsets)), indices), 1)
    return counts


def work(signature: Signature, bags: Bags, columns: int) -> Work:
    return Work(bytes=bags.indices.nbytes + 4 * bags.count * columns)


def cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    counts = [[1, 0, 2], [0, 0, 0], [0, 1, 0]]
    yield Case("lists", Arguments([[2, 0, 2], [], [1]], columns=3), result=counts)
    yield Case("offsets", Arguments([2, 0, 2, 1], [0, 3, 3], columns=3), result=counts)
    yield Case("no bags", Arguments([], columns=3), result=np.zeros((0, 3)))
    yield Case("bad index", Arguments([[3]], columns=3), raises=IndexError, match="3 at position 0")
    yield Case("bad offset", Arguments([0], [1], columns=3), raises=ValueError, match="start at 0")
    for columns in (1, 7, 100):
        yield Case(
            f"{columns} columns", Arguments(rng.integers(0, columns, (9, 20)), columns=columns)
        )


def batches(rng: np.random.Generator) -> list[Arguments]:
    return [Arguments(rng.integers(0, 256, (2048, 40)), columns=256)]


MULTI_HOT = OpSpec(
    name="multi_hot",
    prepare=prepare,
    reference=reference,
    reference_cost=lambda signature, threads: 20 + 0.1 * signature["lookups"],
    result=lambda signature, bags, columns: ((bags.count, columns), np.float32),
    work=work,
    cases=cases,
    workloads=[Workload("2,048 x 40 indices, 256 columns", batches)],
)
