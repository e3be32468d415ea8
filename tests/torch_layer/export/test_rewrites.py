"""Each rewrite happens where it may, and not where it would change a result."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import dispatch.torch
from support import zoo
from support.exporting import Function, assert_agree, kinds_in

pytestmark = pytest.mark.host

ROWS, DIM = 20, 4


def program_for(model, batch):
    zoo.with_lively_weights(model)
    program = dispatch.torch.export(model, batch(5))
    for size in (1, 30, 1200):
        assert_agree(program, model, *batch(size))
    return program


def padded(size):
    return (zoo.histories(size, ROWS, DIM),)


@pytest.mark.parametrize("activation", [nn.GELU, nn.SiLU])
def test_a_layer_takes_in_its_norm_and_its_activation(activation):
    layers = [nn.Linear(6, 9), nn.BatchNorm1d(9), activation(), nn.Dropout(), nn.Linear(9, 3)]
    program = program_for(nn.Sequential(*layers, nn.Tanh()), lambda size: (torch.randn(size, 6),))
    assert kinds_in(program) == ["linear", "linear"]


def test_constants_are_folded():
    model = Function(lambda m, x: x + (m.w.exp() @ m.w.T).sum(0), w=torch.rand(3, 2))
    assert kinds_in(program_for(model, lambda size: (torch.randn(size, 3),))) == ["add"]


def masked(m, ids):
    mask = (ids != 0)[..., None].float()
    return m.table(ids) * mask, mask.sum(1)


POOLINGS = {
    "sum": lambda m, ids: m.table(ids).sum(1),
    "mean": lambda m, ids: m.table(ids).mean(1),
    "bag of 2-D ids": lambda m, ids: F.embedding_bag(ids, m.table.weight, mode="max"),
    "masked mean": lambda m, ids: masked(m, ids)[0].sum(1) / masked(m, ids)[1].clamp(min=1),
    "with epsilon": lambda m, ids: masked(m, ids)[0].sum(1) / (masked(m, ids)[1] + 1e-8),
    "filled": lambda m, ids: m.table(ids).masked_fill((ids == 0)[..., None], 0).sum(1),
}


@pytest.mark.parametrize("name", POOLINGS)
def test_a_look_up_and_its_pooling_are_one_bag(name):
    program = program_for(Function(POOLINGS[name], table=nn.Embedding(ROWS, DIM)), padded)
    assert kinds_in(program) == ["embedding_bag"]


def test_what_only_looks_like_a_masked_mean_keeps_its_values():
    """The history is as long as a row is wide, so shapes alone tell nothing."""

    def near_misses(m, ids):
        def rows(table):
            return F.embedding(ids, m.weights[table])

        kept = (ids != 0).float()
        mask, count = kept[..., None], kept.sum(1, keepdim=True)
        return [
            (rows(0) * mask).sum(1) / count,
            (rows(1) * mask).sum(1) / count.clamp(min=2),
            (rows(2) * mask).sum(1) / (count + 0.5),
            (rows(3) * mask).sum(1) / (ids != 1).sum(1, keepdim=True).clamp(min=1),
            (rows(4) * kept[:, None]).sum(1),
            (rows(5) * (ids.flip(1) != 0)[..., None]).sum(1),
            (rows(6) * (ids == 0)[..., None]).sum(1),
            torch.where(mask > 0, 0, rows(7)).sum(1),
            (rows(8) * mask).sum(2),
            rows(9).sum(1) / 3,
            (F.embedding(ids, m.weights[0].index_fill(0, torch.tensor(0), math.inf)) * mask).sum(1),
        ]

    program_for(Function(near_misses, weights=torch.rand(10, ROWS, DIM)), padded)


def test_siblings_write_into_their_concatenation():
    def joined(m, dense, ids, other):
        rows = [m.tables[t](column) for t, column in [(0, ids[:, 2]), (1, other), (0, ids[:, 0])]]
        return torch.cat([dense, *rows, dense.exp()], 1), rows[1] * 2

    def batch(size):
        return torch.rand(size, 3), *padded(size), torch.randint(ROWS, (size,), dtype=torch.int32)

    tables = nn.ModuleList([nn.Embedding(ROWS, DIM), nn.Embedding(ROWS, 7)])
    steps = program_for(Function(joined, tables=tables), batch).routines[-1].steps
    (pooled,) = (step for step in steps if "embedding_bag" in step.kind)
    assert len(pooled.args[0].tables) == 2 and pooled.args[0].dims == (DIM, 7, DIM)
    assert len(pooled.args[6:]) == 2


def test_a_look_up_that_needs_its_sibling_waits_for_it():
    def chained(m, ids):
        first, second = m.table(ids[:, 0]), m.table(ids[:, 1])
        return torch.cat([first, second, m.table((first[:, 0] > 0).long()), first.exp()], 1)

    program = program_for(Function(chained, table=nn.Embedding(ROWS, DIM)), padded)
    assert kinds_in(program).count("table_batched_embedding_bag") == 1


def test_bags_with_offsets_of_their_own_are_one_call():
    def pooled(m, ids, offsets, more, more_offsets, history):
        return torch.cat([m.sums(ids, offsets), m.means(more, more_offsets), m.sums(history)], 1)

    def batch(size):
        lengths = torch.randint(4, (2, size))
        ids = [torch.randint(ROWS, (int(count),)) for count in lengths.sum(1)]
        offsets = lengths.cumsum(1) - lengths
        return ids[0], offsets[0], ids[1], offsets[1], *padded(size)

    bags = {"sums": nn.EmbeddingBag(ROWS, DIM, mode="sum"), "means": nn.EmbeddingBag(ROWS, 3)}
    program = program_for(Function(pooled, **bags), batch)
    assert [kind for kind in kinds_in(program) if "bag" in kind] == [
        "join_bags",
        "table_batched_embedding_bag",
    ]
    history = [[1] * DIM] * 2
    for offsets, more_offsets in (([0, 1], [1, 1]), ([0, 3], [0, 1]), ([0, 1], [0, -1])):
        with pytest.raises(ValueError, match="offsets"):
            program([1, 2], offsets, [3, 4], more_offsets, history)


def test_a_product_with_a_table_and_its_topk_are_a_search():
    def best(m, x):
        return (x @ m.items.T).topk(3), (x @ m.others.T).topk(3, largest=False).indices

    model = Function(best, items=torch.rand(50, DIM), others=torch.rand(50, DIM))
    kinds = kinds_in(program_for(model, lambda size: (torch.randn(size, 2, DIM),)))
    assert [kinds.count(kind) for kind in ("top_k", "linear", "sort")] == [1, 1, 1]
