"""Quantize a table, pool bags over it, and compare the chosen kernel with plain NumPy."""

import functools
import timeit

import numpy as np

import dispatch

rng = np.random.default_rng(0)
weights = rng.standard_normal((100_000, 64), np.float32)
bags = rng.integers(0, len(weights), (2048, 40))
exact = weights[bags].mean(axis=1)

print("\n2,048 bags of 40 rows from a table of 100,000 x 64")
for dtype in ("float32", "int8", "int4"):
    table = dispatch.Table.from_array(weights, dtype)
    pool = functools.partial(dispatch.call, "embedding_bag", table, bags, mode="mean")
    chosen = min(timeit.repeat(pool, number=1, repeat=9))
    plain = min(timeit.repeat(functools.partial(pool, backend="numpy"), number=1, repeat=3))
    print(
        f"{dtype:>8}: {table.nbytes / 1e6:4.1f} MB,"
        f" {chosen * 1e3:.2f} ms on {dispatch.explain('embedding_bag', table, bags).backend},"
        f" {plain / chosen:.0f}x NumPy, largest error {np.abs(pool() - exact).max():.1e}"
    )
