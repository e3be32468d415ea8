"""Which sizes a program takes, and that it is never silently different at any."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import dispatch.torch
from dispatch.program import steps
from support.exporting import Function, assert_agree, kinds_in

pytestmark = pytest.mark.host


def exported(function, *example, **options):
    model = Function(lambda _, *inputs: function(*inputs))
    return model, dispatch.torch.export(model, example, **options)


def test_an_example_of_one_still_frees_the_batch():
    model, program = exported(lambda x, y: x * y, torch.rand(1, 3), torch.rand(1, 1))
    for size in (0, 1, 9):
        assert_agree(program, model, torch.rand(size, 3), torch.rand(size, 1))
    with pytest.raises(ValueError, match=r"args\[1\] has shape \[2, 1\].*where batch is 4"):
        program(torch.rand(4, 3), torch.rand(2, 1))


def test_one_user_beside_many_items_stays_one():
    model, program = exported(lambda user, items: user * items, torch.rand(1, 3), torch.rand(5, 3))
    for size in (1, 8):
        assert_agree(program, model, torch.rand(1, 3), torch.rand(size, 3))


def test_a_size_that_differs_gets_a_graph_of_its_own(tmp_path):
    model = Function(lambda m, x: m.layer(x).squeeze() + (len(x[:, 0].shape) + (x.shape[0] == 0)))
    model.layer = nn.Linear(600, 1)
    dispatch.torch.export(model, torch.rand(4, 600)).save(path := tmp_path / "program.safetensors")
    program = dispatch.Program.load(path)
    for size in (0, 1, 2, 5):
        assert_agree(program, model, torch.rand(size, 600))
    assert "steps when batch is 1" in str(program)
    assert path.stat().st_size < 2 * 600 * 4 + 2000, "the graphs share their weights"


def test_a_branch_on_the_size_is_checked_on_every_call():
    _, program = exported(lambda x: x + 1 if x.shape[0] < 10 else x, torch.rand(4))
    with pytest.raises(ValueError, match="must be at most 9"):
        program(np.ones(10, np.float32))
    model, program = exported(lambda x: x + 1 if x.shape[0] % 3 else x, torch.rand(4))
    for size in (0, 1, 5):
        assert_agree(program, model, torch.rand(size))
    with pytest.raises(ValueError, match="exported only for .*batch"):
        program(np.ones(6, np.float32))


class Flattening(nn.Module):
    def forward(self, x):
        return x.view(len(x), 6)


def test_len_does_not_fix_the_batch():
    program = dispatch.torch.export(Flattening(), torch.rand(4, 2, 3))
    assert_agree(program, Flattening(), torch.rand(7, 2, 3))
    assert "len" not in globals()


def test_a_trace_that_fixes_the_batch_must_be_asked_for():
    def looping(x):
        return torch.stack([x[row] * row for row in range(int(x.shape[0]))])

    with pytest.raises(RuntimeError, match="its trace fixes the size"):
        exported(looping, torch.rand(3, 2))
    model, program = exported(looping, torch.rand(3, 2), dynamic_shapes={})
    assert_agree(program, model, torch.rand(3, 2))


def test_the_models_assertions_are_checked_on_every_call():
    def asserting(x):
        torch._assert_async((x >= 0).all(), "no debts")
        return x + 1

    _, program = exported(asserting, torch.rand(4))
    for _ in range(2):
        program([1.0, 2.0])
        with pytest.raises(ValueError, match="no debts"):
            program([1.0, -2.0])


def test_dynamic_shapes_say_which_sizes_are_free():
    length = Dim("length", min=2, max=6)
    free = ({1: length}, {0: 2 * length})
    example = torch.rand(3, 4), torch.rand(8)
    model, program = exported(lambda x, y: x + y.view(-1, 2).sum(1), *example, dynamic_shapes=free)
    assert_agree(program, model, torch.rand(3, 6), torch.rand(12))
    for shapes, fault in [
        ([(2, 4), 8], r"takes \[3, length\]"),
        ([(3, 1), 2], "at least 2"),
        ([(3, 7), 14], "at most 6"),
        ([(3, 4), 10], r"args\[1\].shape\[0\] does not fit"),
    ]:
        with pytest.raises(ValueError, match=fault):
            program(*(np.ones(shape, np.float32) for shape in shapes))
    with pytest.raises(ValueError, match="dynamic_shapes must be"):
        exported(torch.neg, torch.rand(3), dynamic_shapes={"y": None})


def test_arithmetic_on_sizes():
    def using(x):
        size = x.shape[0]
        sizes = [math.ceil(size / 3), math.floor(size / 3), torch.sym_min(size, 5)]
        return [x * n for n in (*sizes, torch.sym_max(size, 5), torch.sym_sqrt(size))]

    model, program = exported(using, torch.rand(4))
    for name in ("floor", "max", "min", "pow", "truediv"):
        assert f"size_{name}" in kinds_in(program)
    for size in range(8):
        assert_agree(program, model, torch.rand(size))


@pytest.mark.parametrize("form", ["offsets", "closed offsets", "lengths"])
def test_the_number_of_ids_is_free(form):
    def pooled(m, dense, ids, edges, weights):
        edges = torch.cat([edges.new_zeros(1), edges.cumsum(0)]) if form == "lengths" else edges
        return m.bags(ids, edges, weights) + dense

    def batch(*lengths):
        lengths = torch.tensor(lengths, dtype=torch.long)
        ends, count = nn.functional.pad(lengths.cumsum(0), (1, 0)), int(lengths.sum())
        edges = {"offsets": ends[:-1], "closed offsets": ends, "lengths": lengths}[form]
        return torch.rand(len(lengths), 4), torch.randint(9, (count,)), edges, torch.rand(count)

    bags = nn.EmbeddingBag(9, 4, mode="sum", include_last_offset=form != "offsets")
    model = Function(pooled, bags=bags)
    program = dispatch.torch.export(model, batch(3))
    for lengths in ([], [0], [1], [0, 0], [1, 0], [5, 0, 2, 9]):
        assert_agree(program, model, *batch(*lengths))


def test_a_groups_offsets_may_be_those_of_one_sample():
    def batch(size):
        lengths = torch.randint(3, (3 * size,))
        offsets = nn.functional.pad(lengths.cumsum(0), (1, 0))
        return torch.rand(size, 12), torch.randint(9, (int(lengths.sum()),)), offsets

    tables = dispatch.torch.TableBatchedEmbeddingBag(list(torch.rand(3, 9, 4)))
    model = Function(lambda m, dense, *bags: m.tables(*bags) + dense, tables=tables)
    program = dispatch.torch.export(model, batch(4))
    for size in (0, 1, 2, 9):
        assert_agree(program, model, *batch(size))


def test_a_wrong_step_stops_the_export(monkeypatch):
    monkeypatch.setitem(steps.KINDS, "tanh", steps.KINDS["sin"])
    with pytest.raises(RuntimeError, match="differs from the model on the example: .* values"):
        exported(torch.tanh, torch.rand(4, 3))


def test_a_difference_in_a_larger_batch_stops_the_export():
    def two_faced(x):
        return x + (not torch.compiler.is_exporting() and x.shape[0] > 4)

    with pytest.raises(RuntimeError, match="differs from the model on a larger batch"):
        exported(two_faced, torch.rand(4, 3))
