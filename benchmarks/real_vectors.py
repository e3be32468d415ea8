"""Real unit vectors, and the peers' indexes of them. What is slow to make is kept in `build`.

Each vector is a line of English from the sources of Python and of the peers, pooled over the word
table of all-MiniLM-L6-v2.
"""

from __future__ import annotations

import functools
import importlib.util
import itertools
import os
import re
import shutil
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import faiss
import numpy as np
import turbovec
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import dispatch

MODEL, TENSOR = "sentence-transformers/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight"
ROWS, QUERIES, DIM = 250_000, 256, 384
CACHE = Path(__file__).parents[1] / "build/real-vectors"
PACKAGES = ("numpy", "scipy", "pandas", "polars", "onnxruntime", "torch", "sympy", "networkx")
PROSE = re.compile(rb"(?<![^ \n])[A-Za-z]+(?:,? [a-z]+){4}[^\n]*")
TRAINING_ROWS = 4096

Floats = NDArray[np.float32]


@functools.cache
def sentences() -> tuple[Floats, Floats]:
    """`ROWS` vectors in random order, and `QUERIES` more."""
    vectors = np.load(_kept("sentences.npy", lambda path: np.save(path, _pooled())), "r")
    return vectors[QUERIES:], np.array(vectors[:QUERIES])


@functools.cache
def fast_scan(bits: int) -> Any:
    """faiss's fast scan, with as many bytes of codes as a table of so many bits."""

    def build(path: Path) -> None:
        index = faiss.IndexPQFastScan(DIM, DIM * bits // 4, 4, faiss.METRIC_INNER_PRODUCT)
        index.train(sentences()[0][:TRAINING_ROWS])
        index.add(sentences()[0])
        faiss.write_index(index, str(path))

    return faiss.read_index(str(_kept(f"fast-scan-{bits}.faiss", build)))


@functools.lru_cache(maxsize=4)
def turbo(bits: int, planes: bool, threads: int) -> Any:
    """With `planes`, as it comes, turbovec shortlists on one bit of each code."""

    def build(path: Path) -> None:
        index = turbovec.TurboQuantIndex(DIM, bits)
        index.calibrate(np.array(sentences()[0][:TRAINING_ROWS]))
        index.add(np.array(sentences()[0]))
        index.write(str(path))

    stored = _kept(f"turbovec-{bits}.tv", build)
    settings = {"RAYON_NUM_THREADS": str(threads)}
    if not planes:
        settings[f"TURBOVEC_{bits}BIT_PLANES"] = "0"
    # It reads its settings once, so each choice of them gets a copy of the library.
    with mock.patch.dict(os.environ, settings), tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(turbovec._turbovec.__file__, folder)
        spec = importlib.util.spec_from_file_location("_turbovec", copy)
        assert spec is not None and spec.loader is not None
        spec.loader.exec_module(library := importlib.util.module_from_spec(spec))
        index = library.TurboQuantIndex.load(str(stored))
        index.search(sentences()[1][:8], 10)
    return index


def _kept(name: str, write: Callable[[Path], None]) -> Path:
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        write(unfinished := path.with_stem("unfinished"))
        unfinished.replace(path)
    return path


def _pooled() -> Floats:
    lines = list(itertools.islice(_distinct_lines(), ROWS + QUERIES))
    if len(lines) < ROWS + QUERIES:
        raise RuntimeError(f"the sources have only {len(lines):,} lines of English")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    shuffled = [lines[at] for at in np.random.default_rng(0).permutation(len(lines))]
    bags = [each.ids for each in tokenizer.encode_batch_fast(shuffled, add_special_tokens=False)]
    table = dispatch.Table.load(hf_hub_download(MODEL, "model.safetensors"), TENSOR)
    return dispatch.ops.embedding_bag(table, bags, l2_normalize=True)


def _distinct_lines() -> Iterator[str]:
    library, installed = (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))
    files = [path for path in sorted(library.rglob("*.py")) if "site-packages" not in path.parts]
    files += (path for name in PACKAGES for path in sorted((installed / name).rglob("*.py")))
    seen: set[bytes] = set()
    for path in files:
        for line in PROSE.findall(path.read_bytes()):
            if (key := b" ".join(sorted(line.lower().split()))) not in seen:
                seen.add(key)
                yield line.decode(errors="replace")
