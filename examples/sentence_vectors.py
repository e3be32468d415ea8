"""Pool real text over a real embedding table and search it, in float32 and in 8, 4 and 2 bits.

It needs the `examples` extra. By default it downloads all-MiniLM-L6-v2 (91 MB) from huggingface.co
and pools the paragraphs of Python's language reference. That is a transformer's input table: good
for speed and numerics, but its mean is no claim about sentence quality.
"""

import argparse
import functools
import textwrap
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from text_files import read_text
from tokenizers import Tokenizer

import dispatch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TENSOR = "embeddings.word_embeddings.weight"
QUESTIONS = ("how do I catch an exception", "slicing a sequence", "setting a breakpoint")
TYPES = ("float32", "int8", "int4")
NEIGHBOURS, SHORTLIST, RECALL_QUERIES = 10, 50, 256

Floats = NDArray[np.float32]


def load(arguments: argparse.Namespace) -> tuple[dispatch.Table, Tokenizer]:
    if arguments.table:
        table = dispatch.Table.load(arguments.table, arguments.tensor)
    else:
        table = dispatch.Table.load(hf_hub_download(MODEL, "model.safetensors"), TENSOR)
    tokenizer = Tokenizer.from_str(
        read_text(arguments.tokenizer or Path(hf_hub_download(MODEL, "tokenizer.json")))
    )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if (ids := tokenizer.get_vocab_size()) > table.rows:
        raise ValueError(
            f"the tokenizer has {ids:,} ids but the table {table.rows:,} rows;"
            " pass its own with --tokenizer"
        )
    return table, tokenizer


def tokenized(tokenizer: Tokenizer, texts: Sequence[str], name: object) -> dict[str, list[int]]:
    """The token ids of each distinct text that has any."""
    encodings = tokenizer.encode_batch(list(texts), add_special_tokens=False)
    bags = {text: each.ids for text, each in zip(texts, encodings, strict=True) if each.ids}
    if not bags:
        raise ValueError(f"{name} has no text")
    return bags


def timed(tunes: bool, op: str, *args: Any, **options: Any) -> tuple[Any, float, str]:
    """A call's result, its seconds, and where it runs."""
    if tunes:
        dispatch.tune(op, *args, **options)
    call = functools.partial(dispatch.call, op, *args, **options)
    choice = dispatch.explain(op, *args, **options)
    seconds = min(timeit.repeat(call, number=1, repeat=7))
    return call(), seconds, choice.backend + " (tuned)" * choice.tuned


def embed(weights: Floats, bags: list[list[int]], tunes: bool) -> Floats:
    """Pool over the table in each type, and return the vectors from float32."""
    indices = np.concatenate(bags)
    offsets = dispatch.ops.lengths_to_offsets([len(bag) for bag in bags])[:-1]
    exact = dispatch.ops.embedding_bag(weights, indices, offsets, mode="mean", l2_normalize=True)
    for dtype in TYPES:
        table = dispatch.Table.from_array(weights, dtype)
        pooled, seconds, where = timed(
            tunes, "embedding_bag", table, indices, offsets, mode="mean", l2_normalize=True
        )
        cosines = (pooled * exact).sum(axis=1)[exact.any(axis=1)]
        print(
            f"{dtype:>8}: {table.nbytes / 1e6:4.1f} MB, {len(bags) / seconds:9,.0f} texts/s"
            f" on {where}, cosine to float32 {cosines.mean():.5f} (worst {cosines.min():.5f})"
        )
    return exact


def evened(vectors: Floats) -> Callable[[Floats], Floats]:
    """A move that keeps all distances, after which these vectors lose less by quantizing.

    Real vectors share a large mean and have a few large columns, and both would use up the codes.
    """
    dim, centre = vectors.shape[1], vectors.mean(axis=0)
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((dim, dim), np.float32)).Q
    return lambda some: (some - centre) @ rotation


def measure_recall(vectors: Floats, tunes: bool) -> None:
    """Hold some texts out as queries, and search the rest in each type."""
    is_query = np.arange(len(vectors)) % max(10, len(vectors) // RECALL_QUERIES) == 0
    queries, rest = vectors[is_query], vectors[~is_query]
    if not (k := min(NEIGHBOURS, len(rest))):
        return
    # Among unit vectors, the nearest are those with the highest cosine.
    _, exact = dispatch.ops.top_k(rest, queries, k, metric="l2")

    def report(name: str, found: Any, seconds: float, where: str) -> None:
        recall = (found[1][:, :, None] == exact[:, None]).any(axis=2).mean()
        print(
            f"{name:>24}: {len(queries) / seconds:9,.0f} queries/s on {where}, recall {recall:.3f}"
        )

    print(f"\n{len(queries):,} of the texts as queries for their {k} nearest among the others")
    search = functools.partial(timed, tunes, "top_k", metric="l2")
    report("int4 as they are", *search(dispatch.Table.from_array(rest, "int4"), queries, k))
    print("Centred and rotated:")
    queries, rest = map(evened(rest), (queries, rest))
    tables = {dtype: dispatch.Table.from_array(rest, dtype) for dtype in (*TYPES, "int2")}
    for dtype, table in tables.items():
        report(f"{dtype}, {table.nbytes / 1e6:3.1f} MB", *search(table, queries, k))
    (_, shortlists), first, _ = search(tables["int2"], queries, min(SHORTLIST, len(rest)))
    found, second, where = search(tables["int8"], queries, k, candidates=shortlists)
    report("int2, re-ranked as int8", found, first + second, where)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, help="a safetensors or .npy file")
    parser.add_argument("--tensor", help="which tensor of that file")
    parser.add_argument("--tokenizer", type=Path, help="the table's tokenizer.json")
    parser.add_argument("--text", type=Path, help="a file with one text to a line")
    parser.add_argument("--query", action="append", help="a question to answer; may be repeated")
    parser.add_argument("--tune", action="store_true", help="tune each call, and store the winners")
    arguments = parser.parse_args()
    try:
        source, tokenizer = load(arguments)
        lines = (
            read_text(arguments.text).splitlines()
            if arguments.text
            else "\n\n".join(topics.values()).split("\n\n")
        )
        texts = tokenized(tokenizer, lines, arguments.text)
        questions = tokenized(tokenizer, arguments.query or QUESTIONS, "--query")
    except (OSError, ValueError) as error:
        parser.error(str(error))

    tokens = sum(map(len, texts.values()))
    print(f"{len(texts):,} texts, {tokens:,} tokens, table of {source.rows:,} x {source.dim}")
    vectors = embed(source.to_array(), list(texts.values()), arguments.tune)
    measure_recall(vectors, arguments.tune)

    index, by_row = dispatch.Table.from_array(vectors, "int8"), list(texts)
    for question, ids in questions.items():
        query = dispatch.ops.embedding_bag(source, [ids], mode="mean")[0]
        scores, rows = dispatch.ops.top_k(index, query, min(3, index.rows), metric="cosine")
        print(f"\n{question}")
        for score, row in zip(scores, rows, strict=True):
            print(f"  {score:.2f} {textwrap.shorten(by_row[row], 90)}")


if __name__ == "__main__":
    main()
