"""Inference with a DLRM of MLPerf's shape, all through dispatch. The weights are random."""

import argparse
import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dispatch

Floats = NDArray[np.float32]
Layers = Sequence[tuple[Floats, Floats]]

DIM = 128
# fmt: off
BAG_SIZES = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
# Criteo's features, with the largest cut to a million ids.
TABLE_ROWS = (
    1_000_000, 39_060, 17_295, 7_424, 20_265, 3, 7_122, 1_543, 63, 1_000_000, 1_000_000, 405_282,
    10, 2_209, 11_938, 155, 4, 976, 14, 1_000_000, 1_000_000, 1_000_000, 590_152, 12_973, 108, 36,
)
# fmt: on
BOTTOM = (13, 512, 256, DIM)
TOP = (479, 1024, 1024, 512, 256, 1)


class DLRM:
    """A bottom MLP and one bag per table, their pairwise dot products, and a top MLP."""

    def __init__(self, tables: dispatch.TableGroup, bottom: Layers, top: Layers) -> None:
        self.tables = tables
        self.bottom = [(dispatch.pack(weight), bias) for weight, bias in bottom]
        self.top = [(dispatch.pack(weight), bias) for weight, bias in top]
        self.vectors = 1 + len(tables.dims)
        self.pairs = np.flatnonzero(np.tri(self.vectors, k=-1))

    def __call__(self, dense: Floats, indices: NDArray[Any], offsets: NDArray[Any]) -> Floats:
        """Each sample's probability of a click."""
        x = dense
        for weight, bias in self.bottom:
            x = dispatch.call("gemm", x, weight, bias=bias, activation="relu")

        features = np.empty((len(x), self.vectors * DIM), np.float32)
        features[:, :DIM] = x
        dispatch.call(
            "table_batched_embedding_bag", self.tables, indices, offsets, out=features[:, DIM:]
        )
        vectors = features.reshape(len(x), self.vectors, DIM)
        dots = dispatch.call("gemm", vectors, vectors.mT).reshape(len(x), self.vectors**2)
        x = np.concatenate([x, dots.take(self.pairs, axis=1)], axis=1)

        for weight, bias in self.top[:-1]:
            x = dispatch.call("gemm", x, weight, bias=bias, activation="relu")
        weight, bias = self.top[-1]
        logits = dispatch.call("gemm", x, weight, bias=bias)[:, 0]
        probabilities: Floats = 0.5 + 0.5 * np.tanh(0.5 * logits)
        return probabilities


def random_layers(rng: np.random.Generator, widths: Sequence[int]) -> Layers:
    return [
        (
            rng.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)).astype(np.float32),
            rng.normal(0, 0.1, outputs).astype(np.float32),
        )
        for inputs, outputs in itertools.pairwise(widths)
    ]


def random_batch(
    rng: np.random.Generator, rows: Sequence[int], batch: int
) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
    ids = [
        rng.integers(0, count, batch * size, np.int32)
        for count, size in zip(rows, BAG_SIZES, strict=True)
    ]
    offsets = dispatch.ops.lengths_to_offsets(np.repeat(BAG_SIZES, batch))
    return rng.random((batch, BOTTOM[0]), np.float32), np.concatenate(ids), offsets.astype(np.int32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=max(TABLE_ROWS), help="cut larger tables")
    max_rows = parser.parse_args().max_rows
    if max_rows < 1:
        parser.error("--max-rows must be at least 1")

    rng = np.random.default_rng(0)
    rows = [min(count, max_rows) for count in TABLE_ROWS]
    tables = [
        dispatch.Table.from_array((rng.random((count, DIM), np.float32) - 0.5) / 8, "int8")
        for count in rows
    ]
    model = DLRM(dispatch.TableGroup(tables), random_layers(rng, BOTTOM), random_layers(rng, TOP))
    print(f"{len(tables)} int8 tables, {model.tables.nbytes / 1e6:,.0f} MB")
    for batch in (1, 512):
        seconds = []
        for _ in range(11):
            inputs = random_batch(rng, rows, batch)
            start = time.perf_counter()
            clicks = model(*inputs)
            seconds.append(time.perf_counter() - start)
        print(f"batch {batch}: {np.median(seconds) * 1e3:.2f} ms, mean output {clicks.mean():.3f}")
    with dispatch.profile() as report:
        model(*inputs)
    print(report.table())


if __name__ == "__main__":
    main()
