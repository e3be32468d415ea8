"""Quantizing by fit: its time beside min-max, and its accuracy on a real table.

That is the word table of all-MiniLM-L6-v2, as unit rows.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from dispatch import Table, ops

from ..harness import Contest, Cost, Row, ceiling

MODEL, TENSOR = "sentence-transformers/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight"
QUERIES, NEIGHBOURS = 3000, 10


@functools.cache
def _words() -> NDArray[np.float32]:
    """In random order."""
    words = Table.load(hf_hub_download(MODEL, "model.safetensors"), TENSOR).to_array()
    return np.random.default_rng(0).permutation(words / np.linalg.norm(words, axis=1)[:, None])


def rows() -> Iterator[Row]:
    for dim, bits in ((384, 4), (384, 2), (64, 4), (16, 4)):
        yield ceiling(f"rows of {dim} to {bits} bits", 10, functools.partial(_contest, dim, bits))


def _contest(dim: int, bits: int, threads: int) -> Contest:
    x = _words().reshape(-1, dim)

    def is_no_worse(*tables: Any) -> None:
        fit, minmax = (np.linalg.norm(table.to_array() - x, axis=1) for table in tables)
        np.testing.assert_array_less(fit, np.nextafter(minmax, np.inf))

    fit, minmax = (
        functools.partial(Table.from_array, x, f"int{bits}", method=method)
        for method in ("fit", "minmax")
    )
    return Contest([fit], {"minmax": [minmax]}, is_no_worse)


def costs() -> Iterator[Cost]:
    """The queries are some of the rows, and the metric is the cosine."""
    words = _words()
    search = functools.partial(ops.top_k, queries=words[:QUERIES], k=NEIGHBOURS, metric="cosine")
    true = search(words)[1]
    for dtype, recall in (("int4", 0.935), ("int2", 0.8)):
        found = search(Table.from_array(words, dtype))[1]
        missed = 1 - (found[:, :, None] == true[:, None]).any(axis=1).mean()
        yield Cost(f"{dtype}: 1 - recall@{NEIGHBOURS}", float(missed), round(1 - recall, 3), "")
    misses = Table.from_array(words, "int2").to_array() - words
    yield Cost(
        "int2: relative error", float(np.linalg.norm(misses) / np.linalg.norm(words)), 0.35, ""
    )
