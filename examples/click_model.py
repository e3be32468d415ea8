"""Train a click model on a stream of raw ids, and keep a quantized copy fresh while it serves.

FILE is a Parquet log in order of time, with the columns `user` and `item` (raw 64-bit ids), `seen`
(a list of item ids) and `clicked`. Without it, the log is made up: users and items come and go,
and users mostly click on items of their favourite genre.
"""

import argparse
import itertools
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet
from numpy.typing import NDArray

import dispatch

DIM, BATCH, BATCHES_PER_REFRESH, SERVERS = 16, 1024, 25, 3
FEATURES: dict[str, Any] = {
    "feature_table_map": [0, 1, 1],
    "feature_names": ["user", "item", "seen"],
}
MODES = ["sum", "sum", "mean"]


def write_log(path: Path, rng: np.random.Generator, events: int = 200_000) -> None:
    """Of each genre's 500 users and items, 100 are about at any time."""
    users, items = rng.integers(0, 2**64, (2, 8, 500), np.uint64)
    oldest = np.arange(events) * 400 // events

    def about(times: Any = 1) -> Any:
        return oldest.repeat(times) + rng.integers(0, 100, len(oldest.repeat(times)))

    genre, fits = rng.integers(0, 8, events), rng.random(events) < 0.5
    shown = (genre + np.where(fits, 0, rng.integers(1, 8, events))) % 8
    lengths = rng.integers(0, 6, events)
    seen = items[genre.repeat(lengths), about(lengths)]
    log = {
        "clicked": fits ^ (rng.random(events) < 0.05),
        "seen": pyarrow.LargeListArray.from_arrays(np.r_[0, lengths.cumsum()], seen),
        "item": items[shown, about()],
        "user": users[genre, about()],
    }
    pyarrow.parquet.write_table(pyarrow.table(log), path)


def vectors(group: dispatch.TableGroup, batch: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each event's user and item. A click is likely where their product is positive."""
    pooled = dispatch.ops.table_batched_embedding_bag(group, batch, mode=MODES)
    user, item, seen = (pooled[:, columns] for columns in group.columns.values())
    return user + seen, item


def train(group: dispatch.TableGroup, optimizer: Any, batch: Any) -> None:
    user, item = vectors(group, batch)
    chance = (1 + np.tanh(np.vecdot(user, item) / 2)) / 2
    error = (chance - batch["clicked"])[:, None]
    grad = error * np.hstack([item, user, item])
    dispatch.ops.table_batched_update(group, batch, None, grad, optimizer, mode=MODES)


def accuracy(group: dispatch.TableGroup, batch: Any) -> float:
    return float(np.mean((np.vecdot(*vectors(group, batch)) > 0) == np.asarray(batch["clicked"])))


def copy_changes(source: dispatch.KeyedTable, target: dispatch.KeyedTable, since: int) -> None:
    try:
        written, removed = source.changes(since)
    except ValueError:  # So much has changed that the table no longer remembers it all.
        written, removed = source.ids(), np.setdiff1d(target.ids(), source.ids())
    target.remove(removed)
    target.set_rows(written, source[written])


def refresh(served: Any, trained: Any, versions: list[int], request: Any) -> tuple[int, int]:
    """Copy the changes while threads answer `request`. Gives their answers and their torn rows."""
    old, is_done = vectors(served, request)[1], threading.Event()

    def serve() -> list[NDArray[Any]]:
        answers = [vectors(served, request)[1]]
        while not is_done.is_set():
            answers.append(vectors(served, request)[1])
        return answers

    with ThreadPoolExecutor(SERVERS) as pool:
        try:
            servers = [pool.submit(serve) for _ in range(SERVERS)]
            for source, target, since in zip(trained.tables, served.tables, versions, strict=True):
                copy_changes(source, target, since)
        finally:
            is_done.set()
    items = np.array([answer for server in servers for answer in server.result()])
    is_torn = (items != old).any(axis=2) & (items != vectors(served, request)[1]).any(axis=2)
    return len(items), int(is_torn.sum())


def main(log: Path | None, max_rows: int, folder: Path) -> None:
    if log is None:
        write_log(log := folder / "log.parquet", np.random.default_rng(0))
    tables = [
        dispatch.KeyedTable(DIM, max_rows, min_count=2, evict=True, std=0.1, seed=seed)
        for seed in range(2)
    ]
    trained, optimizer = (
        dispatch.TableGroup(tables, **FEATURES),
        dispatch.optim.RowwiseAdagrad(0.15),
    )
    copies = [dispatch.KeyedTable(DIM, max_rows, "int8") for _ in tables]
    served = dispatch.TableGroup(copies, **FEATURES)

    versions, batches = [0, 0], pyarrow.parquet.ParquetFile(log).iter_batches(BATCH)
    while part := list(itertools.islice(batches, BATCHES_PER_REFRESH)):
        *earlier, held_out = part
        for batch in earlier:
            train(trained, optimizer, batch)
        stale = accuracy(served, held_out)
        answers, torn = refresh(served, trained, versions, held_out)
        versions = [table.version for table in tables]
        print(
            f"{len(copies[1]):,} items; accuracy {accuracy(trained, held_out):.1%} in float32,"
            f" {stale:.1%} in stale int8, {accuracy(served, held_out):.1%} in fresh int8;"
            f" {answers} answers during the refresh, with {torn} torn rows"
        )
    served.save(path := folder / "model.safetensors")
    reloaded = accuracy(dispatch.TableGroup.load(path), held_out)
    print(f"saved in {path.stat().st_size:,} bytes: {reloaded:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", type=Path, metavar="FILE")
    parser.add_argument("--max-rows", type=int, help="the most users, and the most items, to keep")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(options.log, options.max_rows or (10**6 if options.log else 2000), Path(temporary))
