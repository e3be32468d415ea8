"""Cases of `table_batched_update`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import cast

import numpy as np

from ...optim import SGD, Adagrad, Adam, RowwiseAdagrad
from ...runtime.spec import Arguments, Case
from ...tables.group import TableGroup
from ...tables.table import Table
from ...workloads.samples import W, failing, random_table, widths
from ..bags import option_cases
from .update_workloads import random_optimizer, random_update

FLOAT_TYPES = ("float32", "float16", "bfloat16")


def update_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    yield from _literal_updates()
    yield from _bad_updates(rng)
    yield from option_cases.update_cases(rng)
    yield from _unpooled_updates(rng, full)
    yield from _rates_and_accumulators(rng)
    yield from _frozen_tables(rng)
    # A backend need not have these rules.
    yield from (case._replace(optional=True) for case in _adams_of_pytorch(rng, full))
    dims = itertools.cycle(widths(full))
    for turn, (kind, mode, resumed) in enumerate(
        itertools.product(range(4), ("sum", "mean") * (8 if full else 1), (False, True))
    ):
        tables = [random_table(rng, 11, next(dims), dtype) for dtype in (*FLOAT_TYPES, "float32")]
        remappings = [None, rng.integers(-1, 11, 15), None, None] if turn % 3 == 0 else None
        group = TableGroup(tables, [1, 0, 2, 0], remappings)
        optimizer = random_optimizer(kind, rng, group if resumed else None)
        arguments = random_update(
            rng, group, optimizer, 3, mode, f"int{32 << turn // 2 % 2}", weighted=turn % 3 == 1
        )
        yield Case(
            f"{optimizer.rule}, {mode}, widths {group.dims}{', resumed' * resumed}", arguments
        )
    for kind in (0, 2):
        group = TableGroup(
            [random_table(rng, rows, 24, "float32") for rows in (3000, 5)], [0, 1, 0]
        )
        optimizer = random_optimizer(kind, rng, None)
        yield Case(
            f"many uses, {optimizer.rule}",
            random_update(rng, group, optimizer, 3000 if full else 400),
        )
    for dtype in FLOAT_TYPES[1:]:
        values = np.repeat([0, 2.0**-24, -(2.0**-15), 1, -3, 65504, np.inf, np.nan], 8).reshape(
            1, -1
        )
        grad = np.tile(
            np.array([0, 2.0**-26, -(2.0**-17), 2.0**-12, -0.3, 1e-3, 1e-7, 3], np.float32), (1, 8)
        )
        arguments = Arguments(
            Table.from_array(values, dtype), [0], [0, 1], grad, SGD(1, seed=2**40)
        )
        yield Case(f"rounding at the edges of {dtype}", arguments)


def _literal_updates() -> Iterator[Case]:
    grad = np.array([[2, 4], [1, 2]], np.float32)
    stepped = [[0, 8], [2, 20], [4, 40], [5.5, 75]]
    yield Case(
        "repeats add up",
        Arguments(W, [3, 0, 3, 3], [0, 3, 4], grad, SGD(0.5)),
        result=(stepped, [1]),
    )
    # One update with g = 3, not one for each feature.
    shared = Arguments(
        TableGroup([W[:, :1]], [0, 0]), [1, 1], None, [[2, 1]], Adagrad(1, eps=0), lengths=[1, 1]
    )
    yield Case(
        "features share a row", shared, result=([[1], [1], [4], [8]], [[0], [9], [0], [0]], [1])
    )
    # Row 1's gradient is all 0, for the rule that divides a whole row by one number.
    ones, uneven = np.ones((2, 4), np.float32), [[2, 0, -2, 0], [0, 0, 0, 0]]
    for optimizer in (Adagrad(0.5, eps=0), RowwiseAdagrad(0.5, eps=0), Adam(0.5, eps=0)):
        arguments = Arguments(ones, [0, 1], [0, 1, 2], uneven, optimizer)
        known = ([[0.5, 1, 1.5, 1], [1] * 4], [[4, 0, 4, 0], [0] * 4], [1])
        name = f"{optimizer.rule} with an eps of 0"
        yield Case(name, arguments, result=known if optimizer.rule == "adagrad" else None)
    yield Case("an empty batch", Arguments(W, [], [0], grad[:0], SGD(1)), result=(W, [1]))
    for bounds in ("skip", "warn"):
        arguments = Arguments(W, [9, 0], [0, 2], grad[:1], SGD(1), mode="mean", bounds=bounds)
        warns = RuntimeWarning if bounds == "warn" else None
        yield Case(bounds, arguments, result=([[-1, 6], *W[1:]], [1]), warns=warns)
    yield Case("no columns", Arguments(W[:, :0], [1], [0, 1], grad[:1, :0], RowwiseAdagrad(1)))


def _unpooled_updates(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    grad = np.array([[2, 4], [1, 2], [100, 100], [1, 2]], np.float32)
    given = W, [3, 0, 9, 3], [0, 3, 4], grad, SGD(1)
    stepped = [[0, 8], [2, 20], [4, 40], [5, 74]]
    yield Case("unpooled", Arguments(*given, mode="none", bounds="skip"), result=(stepped, [1]))
    wrapped = Arguments(W, [7, -4, 2, -1], *given[2:], mode="none", bounds="wrap")
    yield Case("unpooled, wrap", wrapped, result=([*stepped[:2], [-96, -60], stepped[3]], [1]))
    yield failing("unpooled, bad index", IndexError, "9 at position 2", *given, mode="none")
    for offsets in ([0, 3, 2, 4], [1, 2, 4], [0, 5, 4]):
        broken = W, [0, 1, 2, 3], offsets, grad, SGD(1)
        yield failing(f"unpooled, offsets {offsets}", ValueError, "offsets", *broken, mode="none")
    pooled = W, [0, 1], [0, 2], grad[:1], SGD(1)
    yield failing(
        "unpooled, a pooled grad", ValueError, r"\(1, 2\).*\(2, 2\)", *pooled, mode="none"
    )
    weighted = {"mode": "none", "per_sample_weights": [1, 2]}
    yield failing("unpooled, weights", ValueError, "no weights", *pooled, **weighted)
    uneven = [W.copy(), W[:, :1].copy()], [0], [0, 1, 1], grad[:1], SGD(1)
    yield failing("unpooled, two widths", ValueError, "one width", *uneven, mode="none")
    for turn, dim in enumerate((0, *widths(full)[:: 4 if full else 2])):
        tables = [random_table(rng, 11, dim, dtype) for dtype in FLOAT_TYPES]
        remappings = [rng.integers(-1, 11, 15), None, None] if turn % 3 == 1 else None
        group = TableGroup(tables, [1, 0, 2, 0], remappings)
        optimizer = random_optimizer(turn % 4, rng, group)
        arguments = random_update(rng, group, optimizer, 3, "none", f"int{32 << turn % 2}")
        yield Case(f"unpooled, {optimizer.rule}, width {dim}", arguments)
    group = TableGroup([random_table(rng, rows, 24, "float32") for rows in (9000, 5)], [0, 1, 0])
    yield Case(
        "unpooled, many uses",
        random_update(rng, group, random_optimizer(2, rng, None), 800, "none"),
    )


def _rates_and_accumulators(rng: np.random.Generator) -> Iterator[Case]:
    # A rate belongs to a table's position, whatever the order of the features.
    group = TableGroup([W[:1].copy(), W[:1].copy(), W[:1].copy()], [2, 0])
    given = group, [0, 0], [0, 1, 2], [[1, 2, 4, 8]]
    stepped = ([[-1, 6]], W[:1], [[-1, 6]], [1])
    yield Case("a rate for each table", Arguments(*given, SGD([0.5, 9, 2])), result=stepped)
    yield failing("too few rates", ValueError, "rates for 2 tables.*has 3", *given, SGD([1, 2]))
    for kind in range(4):
        group = TableGroup([random_table(rng, 11, 19, dtype) for dtype in FLOAT_TYPES], [1, 2, 0])
        optimizer = random_optimizer(kind, rng, group)
        optimizer.lr = (0.5, 0, 0.03)
        yield Case(
            f"{optimizer.rule}, a rate for each table", random_update(rng, group, optimizer, 5)
        )
    for rule, h in ((Adagrad, [[7], [16]]), (RowwiseAdagrad, [7, 16])):
        optimizer = rule(1, eps=0, initial_accumulator_value=7)
        arguments = Arguments(np.ones((2, 1), np.float32), [1], [0, 1], [[3]], optimizer)
        yield Case(f"{rule.rule} from 7", arguments, result=([[1], [0.25]], h, [1]))


def _frozen_tables(rng: np.random.Generator) -> Iterator[Case]:
    grad = np.resize(np.array([np.inf, -np.inf, np.nan, 1], np.float32), (1, 3 * 19))
    for kind in range(4):
        group = TableGroup([random_table(rng, 2, 19, dtype) for dtype in FLOAT_TYPES])
        optimizer = random_optimizer(kind, rng, group)
        optimizer.lr = (0, 1e-60, 0)  # The second is 0 in float32.
        arguments = Arguments(group, [1, 0, 1], [0, 1, 2, 3], grad, optimizer)
        yield Case(f"{optimizer.rule}, a rate of 0 and an infinite gradient", arguments)
    yield Case(
        "a rate of 0", Arguments(W, [1], [0, 1], [[np.inf, np.nan]], SGD(0)), result=(W, [1])
    )


def _adams_of_pytorch(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    # Row 0 coasts, row 1 has only its second moment left, row 2 is at rest and row 3 is used.
    adam = Adam(1, (0.5, 0.75), eps=0, lazy=False)
    adam.state = (tuple(np.array([[[3], [0], [0], [0]], [[3], [4], [0], [0]]], np.float32)),)
    stepped = [[0], [1], [1], [2]], [[1.5], [0], [0], [-1]], [[2.25], [3], [0], [1]], [1]
    given = np.ones((4, 1), np.float32), [3], [0, 1], [[-2]], adam
    yield Case("every row steps", Arguments(*given), result=stepped)
    yield failing("every row, a bad index", IndexError, "4 at", given[0], [4], *given[2:])
    coupled = Adam(1, (0.5, 0.75), eps=0, weight_decay=0.5, decoupled_weight_decay=False)
    arguments = Arguments(np.full((2, 1), 8, np.float32), [1], [0, 1], [[-2]], coupled)
    yield Case("coupled decay", arguments, result=([[8], [7]], [[0], [1]], [[0], [1]], [1]))
    fading = Adam(0, (0.5, 0.5), lazy=False)
    fading.state = (tuple(np.tile(np.array([2.0**-126, 2.0**-140], np.float32), (2, 4, 1))),)
    arguments = Arguments(W, [0], [0, 1], [[0, 0]], fading)
    yield Case("moments die out", arguments, result=(W, 0 * W, 0 * W, [1]))

    settings = itertools.cycle(itertools.product((0, 0.25), (True, False)))
    for turn, dim in enumerate((0, 2100, *widths(full))):
        heights = (3, 2, 0, 2) if dim > 500 else (2500 // max(dim, 5), 11, 0, 7)
        types = ("float32", FLOAT_TYPES[turn % 3], "float32", FLOAT_TYPES[turn // 3 % 3])
        tables = [random_table(rng, rows, dim, t) for rows, t in zip(heights, types, strict=True)]
        remappings = [None, rng.integers(-1, heights[1], 15), None, None] if turn % 5 == 0 else None
        group = TableGroup(tables, [0, 1, 0], remappings)  # The last two tables have no feature.
        adam = cast(Adam, random_optimizer(3, rng, group if turn % 7 else None))
        adam.weight_decay, adam.decoupled_weight_decay = next(settings)
        adam.lazy, adam.lr = turn % 8 == 7, (0.1, 0.2, 0.1, turn % 2)
        for m, v in adam.state:
            age = rng.integers(0, 3, len(m))
            m[age > 0], v[age > 1] = 0, 0
        mode = ("sum", "mean", "none")[turn % 3]
        yield Case(f"{adam!r}, width {dim}", random_update(rng, group, adam, 3, mode))


def _bad_updates(rng: np.random.Generator) -> Iterator[Case]:
    group = TableGroup([W.copy(), W[:3].copy()])
    grad = np.ones((1, 4), np.float32)
    for optimizer in (SGD(1), Adam(1), random_optimizer(2, rng, group)):
        name = f"{optimizer.rule} at step {optimizer.step}"
        yield failing(
            f"bad last index, {name}",
            IndexError,
            "feature 1, bag 0",
            group,
            [0, 1, 3],
            [0, 1, 3],
            grad,
            optimizer,
        )
        yield failing(
            f"bad offsets, {name}",
            ValueError,
            "position 2",
            group,
            [0, 1],
            [0, 2, 1],
            grad,
            optimizer,
        )
    yield failing(
        "grad's shape",
        ValueError,
        r"\(1, 3\).*\(1, 4\)",
        group,
        [0],
        [0, 1, 1],
        grad[:, :3],
        optimizer,
    )
    yield failing(
        "another group's state",
        ValueError,
        "state for table 1",
        [W.copy(), W.copy()],
        [0],
        [0, 1, 1],
        grad,
        optimizer,
    )
    yield failing(
        "fewer tables", ValueError, "state for 2 tables", W, [0], [0, 1], grad[:, :2], optimizer
    )
    one = ([0], [0, 1], grad[:, :2], SGD(1))
    yield failing("quantized", TypeError, "table 0 is int8", Table.from_array(W, "int8"), *one)
    frozen = W.copy()
    frozen.flags.writeable = False
    yield failing("read-only", ValueError, "table 0 is read-only", frozen, *one)
    yield failing("no optimizer", TypeError, "dispatch.optim", W, *one[:3], 0.1)
    overlapping = TableGroup([W[:3], W[2:]])
    yield failing(
        "shared memory", ValueError, "0 and 1 share", overlapping, [0], [0, 1, 1], grad, SGD(1)
    )._replace(as_is=True)
    yield failing(
        "grad in the table", ValueError, "grad shares", W, [0], [0, 1], W[:1], SGD(1)
    )._replace(as_is=True)
    zeros = np.zeros((5, 2), np.float32)
    for name, state, gradient, match in (
        ("moments that overlap", (zeros[:4], zeros[1:]), grad, "m for table 0 shares .* v for"),
        ("state in the table", (zeros[:4], W[:]), grad, "v for table 0 shares memory with table"),
        ("grad in the state", (zeros[:4], W.copy()), zeros, "grad shares .* state for table 0"),
    ):
        adam = Adam(1)
        adam.state = (state,)
        given = W, [0], [0, 1], gradient[:1, :2], adam
        yield failing(name, ValueError, match, *given)._replace(as_is=True)
