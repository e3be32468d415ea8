"""Cases and workloads of `table_batched_embedding_bag`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...runtime.spec import Arguments, Case, Workload
from ...tables.formats import ROW_FORMATS
from ...tables.group import TableGroup
from ...tables.storage import own_copy
from ...workloads.samples import STORAGES, W, failing, random_feature_bags, random_table, widths
from .option_cases import group_cases

V = np.array([[100], [200], [300]], np.float32)


def cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    yield from _literal_cases()
    yield from _bad_input()
    yield from _mixed_groups(rng, full)
    yield from _large(rng, full)
    yield from group_cases(rng, full)


def _literal_cases() -> Iterator[Case]:
    def case(name: str, result: Any, *args: Any, **options: Any) -> Case:
        return Case(name, Arguments(*args, **options), result=result)

    two, shared = TableGroup([W, V]), TableGroup([V, W], [1, 1])
    ids, edges = np.array([0, 3, 1, 2, 0]), np.array([0, 2, 3, 3, 5])
    yield case("two tables", [[9, 90, 0], [2, 20, 400]], two, ids, edges)
    yield case("lengths", [[4.5, 45, 0], [2, 20, 200]], two, ids, lengths=[2, 1, 0, 2], mode="mean")
    yield case(
        "2-D lengths", [[8, 80, 0], [2, 20, 300]], two, ids, lengths=[[2, 1], [0, 2]], mode="max"
    )
    yield case("a shared table", [[9, 90, 0, 0], [2, 20, 5, 50]], shared, ids, edges)
    yield case("no pooling", W[ids], shared, ids, edges, mode="none")
    yield case(
        "no pooling, skip", [[0, 0], [2, 20]], shared, [7, 1], [0, 1, 2], mode="none", bounds="skip"
    )
    yield case("one table", [[9, 90], [2, 20]], W, ids[:3], edges[:3])
    yield case("an empty batch", np.zeros((0, 3)), two, ids[:0], edges[:1])
    yield case("only empty bags", np.zeros((2, 3)), two, ids[:0], edges * 0)
    yield case("no columns", [[200]], TableGroup([W[:, :0], V]), [0, 1], [0, 1, 2])
    yield case("skip", [[8, 80, 0]], two, [3, 4, 3], [0, 2, 3], mode="mean", bounds="skip")
    warned = case("warn", [[8, 80, 0]], two, [3, 4, 3], [0, 2, 3], mode="mean", bounds="warn")
    yield warned._replace(warns=RuntimeWarning, match=r"skipped 2 .*feature 0, bag 0")
    pruned = TableGroup([-W, -W], index_remapping=[[3, -1, 0, -1, -1, 1], []])
    ids, edges = np.array([0, 1, 5, 4, 2]), np.array([0, 4, 5])
    yield case("pruned rows count", [[-2.5, -25, -4, -40]], pruned, ids, edges, mode="mean")
    yield case("pruned rows are zeros", [[0, 0, -4, -40]], pruned, ids, edges, mode="max")
    yield case(
        "a pruned row's weight is not read",
        [[-12, -120, -4, -40]],
        pruned,
        ids,
        edges,
        per_sample_weights=np.array([1, np.inf, 2, np.nan, 1], np.float32),
    )
    yield case(
        "pruned, no pooling", [-W[3], [0, 0], -W[1], [0, 0], -W[2]], pruned, ids, edges, mode="none"
    )
    yield case(
        "pruned and skipped",
        [[-4, -40, 0, 0]],
        pruned,
        [0, 1, 6],
        [0, 3, 3],
        mode="mean",
        bounds="skip",
    )
    yield case("all pruned", [[0, 0]], TableGroup([W[:0]], None, [[-1]]), [0], [0, 1], mode="mean")


def _bad_input() -> Iterator[Case]:
    two = TableGroup([W, V])
    for dtype in ("int32", "int64"):
        ids, edges = np.array([3, 3, 1, 3], dtype), np.arange(5, dtype=dtype)
        where = r"3 at position 3 \(feature 1, bag 1\).*\[0, 3\)"
        yield failing(f"past the smaller table, {dtype}", IndexError, where, two, ids, edges)
        yield failing(
            f"no pooling, {dtype}",
            IndexError,
            where,
            TableGroup([W, W[:3]]),
            ids,
            edges,
            mode="none",
        )
        for offsets, mode in itertools.product(
            ([0, 3, 1, 4, 4], [0, 1, 9, 3, 4], [1, 1, 2, 3, 4], [0, 1, 2, 3, 3], [0, 1, -2, 3, 4]),
            ("sum", "none"),
        ):
            bad = np.array(offsets, dtype)
            yield failing(
                f"{offsets}, {dtype} {mode}",
                ValueError,
                "position",
                TableGroup([W, W]),
                ids,
                bad,
                mode=mode,
                bounds="skip",
            )
    yield failing("index -1", IndexError, '"skip"', two, [0, -1], [0, 1, 2])
    yield failing(
        "past the remapping", IndexError, r"\[0, 2\)", TableGroup([W], None, [[3, 0]]), [2], [0, 1]
    )
    yield failing("indices in no bag", ValueError, "number of indices", two, [0], [0])
    yield failing("offsets do not divide", ValueError, r"2 \* batch \+ 1", two, [0], [0, 1])
    yield failing("lengths do not divide", ValueError, "lengths has shape", two, [0], lengths=[1])
    yield failing("neither", ValueError, "offsets or lengths", two, [0])
    yield failing(
        "no pooling, mixed widths", ValueError, r"\[1, 2\]", two, [0], [0, 1, 1], mode="none"
    )
    yield failing(
        "weights under max",
        ValueError,
        "no weights",
        W,
        [0],
        [0, 1],
        mode="max",
        per_sample_weights=[1],
    )
    changed = TableGroup([W], None, [np.array([3, 0])])
    changed.index_remapping[0][1] = 4
    yield failing(
        "remapping changed later",
        IndexError,
        r"index_remapping\[0\] has 4",
        changed,
        [1],
        [0, 1],
        bounds="skip",
    )


def _mixed_groups(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    kinds = ("sum", "mean", "weighted", "max", "none")
    dims = itertools.cycle(widths(full))
    for turn, (kind, pruning, bounds) in enumerate(
        itertools.product(kinds * (4 if full else 1), (False, True), ("raise", "skip"))
    ):
        one_dim = next(dims)
        tables = [
            random_table(rng, 9 + t, one_dim if kind == "none" else next(dims), *storage)
            for t, storage in enumerate(STORAGES)
            # Most groups are of rows that every plugin knows.
            if not ROW_FORMATS[storage].has_own_option or turn % 3 == 0
        ]
        remappings = [
            rng.integers(-1, 9, 14).astype(f"int{32 << t % 2}") if pruning and t % 3 else None
            for t in range(len(tables))
        ]
        group = TableGroup(tables, [*rng.permutation(len(tables)), 2, 2], remappings)
        lengths = rng.integers(0, 6, (len(group.dims), 1 + turn % 3))
        indices, offsets = random_feature_bags(rng, group, lengths, f"int{32 << turn // 3 % 2}")
        if bounds == "skip":
            indices[::5] = rng.choice([-1, 99], len(indices[::5]))
        options: dict[str, Any] = {"mode": kind, "bounds": bounds}
        if kind == "weighted":
            options |= {
                "mode": ("sum", "mean")[pruning],
                "per_sample_weights": rng.standard_normal(len(indices), np.float32),
            }
        name = f"every type, {kind}, {bounds}{', pruned' * pruning}, from width {one_dim}"
        yield Case(name, Arguments(group, indices, offsets, **options))


def _large(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    """Enough to be split among threads, with half the look-ups in one table."""
    group = TableGroup([random_table(rng, 300, 40, dtype) for dtype in ("int8", "float32", "int4")])
    lengths = rng.integers(0, [[9], [18], [9]], (3, 2000 if full else 500))
    indices, offsets = random_feature_bags(rng, group, lengths)
    for mode in ("sum", "none"):
        yield Case(f"many bags, {mode}", Arguments(group, indices, offsets, mode=mode))
    indices = indices.copy()
    indices[-1] = 300
    yield failing("many bags, bad index", IndexError, "feature 2", group, indices, offsets)


def _workload(dtype: str, rows: int, batch: int) -> Workload:
    def make(rng: np.random.Generator) -> list[Arguments]:
        table = random_table(rng, rows, 64, dtype)
        group = TableGroup([table.map_arrays(own_copy) for _ in range(26)])
        bags = (random_feature_bags(rng, group, np.full((26, batch), 8)) for _ in range(8))
        return [Arguments(group, *pair) for pair in bags]

    return Workload(f"batch {batch:,}, 26 x {dtype}[{rows:,}, 64]", make)


WORKLOADS = (
    _workload("int8", 200, 1),
    _workload("int8", 50_000, 1024),
    _workload("int4", 50_000, 1024),
)
