"""Seeded models, made of the patterns that rewrites look for and their near misses."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import dispatch.torch
from support.examples import EFFORT
from support.exporting import assert_agree

pytestmark = pytest.mark.host

ROWS, BLOCKS = 20, 14


class RandomModel(nn.Module):
    """Each block adds a [batch, columns] matrix, from the ids or from earlier matrices."""

    def __init__(self, seed):
        super().__init__()
        self.seed, rng = seed, random.Random(seed)
        self.length, self.dim = rng.choice([(4, 4), (1, 4), (3, 1), (5, 24)])
        dims = self.dim, self.dim, 3
        self.tables = nn.ModuleList(nn.Embedding(ROWS, dim, rng.choice([None, 0])) for dim in dims)
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(ROWS, self.dim, mode=mode, padding_idx=rng.choice([None, None, 1]))
            for mode in ("sum", "mean", "max")
        )
        self.head = nn.Linear(8, ROWS, bias=False)
        self.bank = nn.Parameter(torch.randn(2, 200, 200), requires_grad=False)

    def batch(self, size):
        return torch.randn(size, self.dim), torch.randint(ROWS, (size, self.length)) // 4 * 3 % 4

    def forward(self, dense, ids):
        rng, made = random.Random(self.seed), [dense]
        blocks = [self.single, self.pooled, self.pooled, self.layer, self.joined, self.crossed]
        for _ in range(BLOCKS):
            made.append(rng.choice(blocks)(rng, made, ids))
        scores = self.head(F.pad(self.joined(rng, made, ids), (0, 8))[:, :8])
        return [scores.topk(2).values, *rng.sample(made, 5)]

    def single(self, rng, made, ids):
        if rng.random() < 0.3:
            return rng.choice(self.bags)(ids[:, rng.randrange(self.length) :])
        return rng.choice(self.tables)(ids[:, rng.randrange(self.length)])

    def pooled(self, rng, made, ids):
        rows = rng.choice(self.tables)(ids)
        kept = rng.choice([ids != 0, ids != 1, ~(ids == 0), ids > 0, ids == 0, ids.flip(1) != 0])
        mask, count = kept[..., None], kept.sum(1, keepdim=True)
        masked = rng.choice(
            [
                lambda: rows,
                lambda: rows * mask,
                lambda: mask.float().expand_as(rows) * rows,
                lambda: rows.masked_fill(~mask, 0),
                lambda: torch.where(mask, rows, 0),
                lambda: rows * (ids[..., None] * 0.5),
                lambda: rows * rng.choice(made)[:, None, :1],
            ]
        )()
        return rng.choice(
            [
                lambda: masked.sum(rng.choice([1, 1, -2, 2])),
                lambda: masked.mean(1),
                lambda: masked.sum(1) / count.clamp(min=rng.choice([1, 1, 2])),
                lambda: masked.sum(1) / (count + rng.choice([1e-8, 1])) * (count > 0),
                lambda: masked.sum(1) / self.length,
                lambda: masked.flatten(1),
            ]
        )()

    def layer(self, rng, made, ids):
        x, width = rng.choice(made[-3:]), rng.choice([1, 4, 9])
        weight, (a, b) = self.bank[0, :width, : x.shape[1]] / 3, self.bank[1, :2, :width]
        y = F.linear(x, weight, rng.choice([None, a]))
        if rng.random() < 0.2:
            made.append(y)
        after = [
            *(F.relu, F.gelu, F.silu, torch.sigmoid, torch.tanh),
            lambda y: F.batch_norm(y, a, b.abs() + 1, b, a),
            lambda y: b - y,
            lambda y: y - b,
            lambda y: y / (b.abs() + 1),
            lambda y: b * y * 0.5,
            lambda y: (y[:, :, None] * b).flatten(1)[:, :width],
        ]
        for function in rng.sample(after, rng.randrange(4)):
            y = function(y)
        return y

    def joined(self, rng, made, ids):
        def piece():
            x = rng.choice([*made[-3:], rng.choice(made), self.single(rng, made, ids)])
            start = rng.choice([0, 0, rng.randrange(x.shape[1])])
            return x[:, start : start + rng.choice([1, 2, 30])]

        return torch.cat([piece() for _ in range(rng.randint(2, 6))], 1)

    def crossed(self, rng, made, ids):
        fields = [table(ids[:, rng.randrange(self.length)]) for table in self.tables[:2]]
        x = torch.stack([*fields, made[0]], rng.choice([1, 1, 2]))
        pairs = x.sum(1) ** 2 - (x**2).sum(1)
        return rng.choice([pairs, pairs.sum(1, keepdim=True), (x * x.sin()).sum(2)])


@pytest.mark.parametrize("seed", range(2 * EFFORT))
def test_a_saved_program_gives_its_models_results(tmp_path, seed):
    model = RandomModel(seed)
    dtype = [None, "int4", None, "float16"][seed % 4]
    dispatch.torch.export(model, model.batch(4), dtype=dtype).save(tmp_path / "program")
    program = dispatch.Program.load(tmp_path / "program", mmap=seed % 3 > 0)
    rounded = dispatch.torch.restore(dispatch.torch.convert(copy.deepcopy(model), dtype=dtype))
    for size in (0, 1, 7, 700):
        assert_agree(program, rounded, *model.batch(size), tolerance=5e-4)
