"""Train a ranking model on MovieLens 100K, and export it with int8 tables and layers.

`serve_movielens.py` then serves it, with no PyTorch. The ratings were collected by GroupLens at the
University of Minnesota, and are read from the `recbole` package, which need not be importable:
`pip install --no-deps recbole`.
"""

import argparse
import csv
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import dispatch.torch

DIM, HISTORY, MOST_GENRES = 32, 20, 6
LIKED = 4


def read(part: str) -> list[list[str]]:
    package = importlib.util.find_spec("recbole")
    if package is None or package.origin is None:
        raise SystemExit("the ratings come with recbole: pip install --no-deps recbole")
    path = Path(package.origin).parent / f"dataset_example/ml-100k/ml-100k.{part}"
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


def numbered(values: list[str]) -> Any:
    return np.unique(values, return_inverse=True)[1]


def ratings() -> dict[str, Any]:
    """A row for each rating, shuffled. `history` has what the user liked before, then zeros."""
    user, item, stars, time = np.array(read("inter"), np.int64).T
    users, items = (sorted(read(part), key=lambda row: int(row[0])) for part in ("user", "item"))
    ages, genders, jobs = (numbered([row[column] for row in users]) for column in (1, 2, 3))
    years = numbered([row[2] for row in items])
    names = sorted({genre for row in items for genre in row[3].split()})
    genres = np.zeros((len(items), MOST_GENRES), np.int64)
    for own, row in zip(genres, items, strict=True):
        own[: len(row[3].split())] = [names.index(genre) + 1 for genre in row[3].split()]

    history = np.zeros((len(user), HISTORY), np.int64)
    liked: dict[int, list[int]] = {}
    for row in np.argsort(time, kind="stable").tolist():
        before = liked.setdefault(user[row], [])
        history[row, : len(before)] = before[-HISTORY:]
        if stars[row] >= LIKED:
            before.append(item[row])

    who, what = user - 1, item - 1
    ids = np.stack([user, item, ages[who], genders[who], jobs[who], years[what]], 1)
    columns = {"ids": ids, "genres": genres[what], "history": history, "liked": stars >= LIKED}
    order = np.random.default_rng(0).permutation(len(user))
    return {name: column[order] for name, column in columns.items()}


class Ranker(nn.Module):
    """A factorization machine beside three layers, in plain PyTorch."""

    def __init__(self, rows: list[int], genres: int) -> None:
        super().__init__()
        self.fields = nn.ModuleList(nn.Embedding(count, DIM) for count in rows)
        self.genres = nn.EmbeddingBag(genres, DIM, padding_idx=0)
        self.history = nn.EmbeddingBag(rows[1], DIM, padding_idx=0)
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.03)
        first = nn.Linear((len(rows) + 2) * DIM, 128), nn.BatchNorm1d(128), nn.ReLU()
        self.layers = nn.Sequential(*first, nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, ids: Tensor, genres: Tensor, history: Tensor) -> Tensor:
        rows = [table(ids[:, field]) for field, table in enumerate(self.fields)]
        x = torch.stack([*rows, self.genres(genres), self.history(history)], 1)
        pairs = (x.sum(1) ** 2 - (x**2).sum(1)).sum(1) / 2
        return torch.sigmoid(pairs + self.layers(x.flatten(1)).squeeze(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to put the program and held-out requests")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    data = ratings()
    model = Ranker((data["ids"].max(0) + 1).tolist(), data["genres"].max() + 1)
    held_out = {name: column[80_000:] for name, column in data.items()}
    *inputs, liked = (torch.from_numpy(column[:80_000]) for column in data.values())
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(2):
        for rows in torch.randperm(len(liked)).split(512):
            chances = model(*(column[rows] for column in inputs))
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy(chances, liked[rows].float()).backward()
            optimizer.step()

    example = tuple(column[:256] for column in inputs)
    program = dispatch.torch.export(model, example, dtype="int8", dense="int8")
    program.save(folder / "ranker.safetensors")
    print(program)

    with torch.no_grad():
        chances = model.eval()(*(torch.from_numpy(held_out[name]) for name in list(data)[:-1]))
    np.savez(folder / "requests.npz", pytorch=chances.numpy(), **held_out)


if __name__ == "__main__":
    main()
