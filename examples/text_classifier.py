"""Train a bag-of-words classifier with table_batched_update, and report held-out accuracy.

FOLDER has a folder for each label, with one text file to a document. Without it, the documents
are the docstrings of some of Python's own packages, labelled with the package.
"""

import argparse
import ast
import itertools
import re
import sysconfig
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from text_files import read_text

import dispatch

BUCKETS, DIM, BATCH = 1 << 18, 32, 16
PACKAGES = ("asyncio", "email", "http", "importlib", "logging", "unittest", "urllib", "xml")

# The hashed words of a document, and its hashed pairs of words.
Features = tuple[list[int], list[int]]


def documents_in(folder: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(folder.glob("*/**/*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and not any(part.startswith(".") for part in parts):
            yield parts[0], read_text(path)


def python_docstrings() -> Iterator[tuple[str, str]]:
    for package in PACKAGES:
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                    text = ast.get_docstring(node) or ""
                    if len(text.split()) >= 10 and "test" not in path.parts:
                        yield package, text


def features_of(text: str) -> Features:
    words = re.findall(r"\w+", text.lower())
    pairs = map(" ".join, itertools.pairwise(words))
    single, double = (
        [zlib.crc32(t.encode()) % BUCKETS for t in tokens] for tokens in (words, pairs)
    )
    return single, double


class Classifier:
    """The mean embeddings of words and of pairs, side by side, under a softmax layer."""

    def __init__(self, rng: np.random.Generator, labels: int) -> None:
        blank = np.broadcast_to(np.float32(0), (BUCKETS, DIM))
        self.tables = dispatch.TableGroup([dispatch.Table.from_array(blank) for _ in range(2)])
        self.optimizer = dispatch.optim.RowwiseAdagrad(lr=0.1)
        self.output = rng.standard_normal((2 * DIM, labels), np.float32) / 2

    def predict(self, documents: Sequence[Features]) -> NDArray[Any]:
        indices, lengths = _bags(documents)
        return np.asarray(self._forward(indices, lengths)[1].argmax(axis=1))

    def train(self, documents: Sequence[Features], labels: NDArray[Any]) -> None:
        indices, lengths = _bags(documents)
        pooled, logits = self._forward(indices, lengths)
        error = np.exp(logits - logits.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(labels)), labels] -= 1
        grad = dispatch.ops.gemm(error, self.output.T)
        dispatch.ops.table_batched_update(
            self.tables, indices, None, grad, self.optimizer, lengths=lengths, mode="mean"
        )
        self.output -= 0.01 * dispatch.ops.gemm(pooled.T, error)

    def _forward(self, indices: list[int], lengths: list[int]) -> tuple[NDArray[Any], NDArray[Any]]:
        pooled = dispatch.ops.table_batched_embedding_bag(
            self.tables, indices, lengths=lengths, mode="mean"
        )
        return pooled, dispatch.ops.gemm(pooled, self.output)


def _bags(documents: Sequence[Features]) -> tuple[list[int], list[int]]:
    """All the documents' words, then all their pairs."""
    bags = [document[feature] for feature in range(2) for document in documents]
    return [index for bag in bags for index in bag], [len(bag) for bag in bags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    found = documents_in(arguments.folder) if arguments.folder else python_docstrings()
    # A repeated text is kept once, or it could be both trained on and held out.
    labelled = {text: label for label, text in found}
    names = sorted(set(labelled.values()))
    if len(names) < 2 or len(labelled) < 5:
        parser.error(f"{arguments.folder} needs two or more label folders and five or more texts")
    documents = [features_of(text) for text in labelled]
    labels = np.array([names.index(label) for label in labelled.values()])

    rng = np.random.default_rng(0)
    held_out, training = np.split(rng.permutation(len(labels)), [len(labels) // 5])
    model = Classifier(rng, len(names))
    start = time.perf_counter()
    for _ in range(arguments.epochs):
        for batch in np.array_split(rng.permutation(training), -(-len(training) // BATCH)):
            model.train([documents[i] for i in batch], labels[batch])
    seconds = time.perf_counter() - start

    accuracy = np.mean(model.predict([documents[i] for i in held_out]) == labels[held_out])
    commonest = Counter(labels[training]).most_common(1)[0][0]
    print(f"{len(names)} labels; trained on {len(training):,} documents in {seconds:.1f} s")
    print(f"held-out accuracy {accuracy:.1%} on {len(held_out):,} documents")
    print(
        f"always guessing {names[commonest]!r} gives {np.mean(labels[held_out] == commonest):.1%}"
    )


if __name__ == "__main__":
    main()
