"""Pool real text over a real embedding table, in float32, int8 and int4.

It needs the `examples` extra. By default it downloads all-MiniLM-L6-v2 (91 MB) from huggingface.co
and pools the paragraphs of Python's language reference. That is a transformer's input table: good
for speed and numerics, but its mean is no claim about sentence quality.
"""

import argparse
import functools
import timeit
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from text_files import read_text
from tokenizers import Tokenizer

import dispatch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TENSOR = "embeddings.word_embeddings.weight"


def load(arguments: argparse.Namespace) -> tuple[dispatch.Table, list[list[int]]]:
    """The table, and the token ids of each text."""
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
    texts = (
        read_text(arguments.text).splitlines()
        if arguments.text
        else "\n\n".join(topics.values()).split("\n\n")
    )
    bags = [
        encoding.ids
        for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)
        if encoding.ids
    ]
    if not bags:
        raise ValueError(f"{arguments.text} has no text")
    return table, bags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, help="a safetensors or .npy file")
    parser.add_argument("--tensor", help="which tensor of that file")
    parser.add_argument("--tokenizer", type=Path, help="the table's tokenizer.json")
    parser.add_argument("--text", type=Path, help="a file with one text to a line")
    try:
        source, bags = load(parser.parse_args())
    except (OSError, ValueError) as error:
        parser.error(str(error))

    indices = np.concatenate(bags)
    offsets = dispatch.ops.lengths_to_offsets([len(bag) for bag in bags])[:-1]
    print(f"{len(bags):,} texts, {len(indices):,} tokens, table of {source.rows:,} x {source.dim}")
    weights, exact = source.to_array(), None
    for dtype in ("float32", "int8", "int4"):
        table = dispatch.Table.from_array(weights, dtype)
        arguments = ("embedding_bag", table, indices, offsets)
        pool = functools.partial(dispatch.call, *arguments, mode="mean", l2_normalize=True)
        seconds = min(timeit.repeat(pool, number=1, repeat=7))
        exact = pool() if exact is None else exact
        cosines = (pool() * exact).sum(axis=1)[exact.any(axis=1)]
        print(
            f"{dtype:>8}: {table.nbytes / 1e6:4.1f} MB, {len(bags) / seconds:9,.0f} texts/s"
            f" on {dispatch.explain(*arguments, mode='mean', l2_normalize=True).backend},"
            f" cosine to float32 {cosines.mean():.5f} (worst {cosines.min():.5f})"
        )


if __name__ == "__main__":
    main()
