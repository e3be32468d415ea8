"""Serve the program that `movielens.py` exported, from several threads. It needs no PyTorch."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import dispatch


def auc(scores: Any, liked: Any) -> float:
    """The chance that a liked film scores above one that is not. A tie counts as half."""
    others = np.sort(scores[~liked])
    below = sum(np.searchsorted(others, scores[liked], side).sum() for side in ("left", "right"))
    return float(below / 2 / len(others) / liked.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one that movielens.py wrote")
    parser.add_argument("--threads", type=int, default=4)
    options = parser.parse_args()

    program = dispatch.Program.load(options.folder / "ranker.safetensors")
    data = dict(np.load(options.folder / "requests.npz"))
    # Each request has from 1 to 64 rows.
    edges = np.random.default_rng(0).integers(1, 65, len(data["liked"])).cumsum()
    requests = np.split(np.arange(len(data["liked"])), edges[edges < len(data["liked"])])

    def answer(rows: Any) -> Any:
        return program(data["ids"][rows], data["genres"][rows], data["history"][rows])

    start = time.perf_counter()
    with ThreadPoolExecutor(options.threads) as pool:
        scores = np.concatenate(list(pool.map(answer, requests)))
    seconds = time.perf_counter() - start

    print(f"{len(requests)} requests on {options.threads} threads in {seconds * 1e3:.0f} ms")
    print(f"AUC {auc(scores, data['liked']):.4f} at int8")
    print(f"AUC {auc(data['pytorch'], data['liked']):.4f} in PyTorch")


if __name__ == "__main__":
    main()
