"""What a program takes and returns, and what `export` refuses."""

import collections
import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import dispatch.torch
import support
from support import zoo
from support.exporting import Function, assert_agree, assert_same

pytestmark = pytest.mark.host

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Request:
    x: torch.Tensor
    label: torch.Tensor


class Structured(nn.Module):
    def forward(self, batch, scale=2, parts=(), *, request):
        total = batch["a"] * scale + parts[0] + parts[1].right + request.x
        return {"pair": Pair(total, None), "list": [total.sum(), "text"], 3: Request(total, total)}


def test_arguments_and_results_keep_their_structure(tmp_path):
    a, b, c, x = torch.rand(4, 5, 2)
    batch, parts = {"a": a, "label": a}, [b, Pair(a, c)]
    exported = dispatch.torch.export(
        Structured(), (batch,), {"request": Request(x, x), "parts": parts}
    )
    exported.save(tmp_path / "program.safetensors")
    program = dispatch.Program.load(tmp_path / "program.safetensors")
    total = 2 * a + b + c + x
    for result in (
        program(batch, 2, parts, request=Request(x, x)),
        program(batch={"a": a.numpy()}, parts=(b.tolist(), {"right": c}), request={"x": x}),
    ):
        assert_same(
            result, {"pair": (total, None), "list": [total.sum(), "text"], 3: (total, total)}
        )
        assert result["pair"].left is result["pair"][0] and result[3].label is result[3][1]
    with pytest.raises(ValueError, match="scale is 3, but the program was exported for 2"):
        program(batch, 3, parts, request={"x": x})
    with pytest.raises(ValueError, match="parts has 3 items, not 2"):
        program(batch, 2, [*parts, a], request={"x": x})
    with pytest.raises(TypeError, match=r"needs batch\['a'\], which is missing"):
        program({"b": a}, 2, parts, request={"x": x})


def test_a_keyed_jagged_tensor_may_come_as_any_named_bags():
    arrow = support.optional_module("pyarrow")
    model, keyed = zoo.bag_collection(), zoo.keyed_bags(6)
    program = dispatch.torch.export(model, zoo.keyed_bags(1))
    lists = {key: [bag.tolist() for bag in keyed[key].to_dense()] for key in keyed.keys()[::-1]}
    for bags in (keyed, keyed.permute([2, 0, 3, 1]), lists, arrow.table({**lists, "x": [1] * 6})):
        assert_same(program(bags), model(keyed).to_dict())
    with pytest.raises(ValueError, match="features lacks the feature 'f1'"):
        program({key: bags for key, bags in lists.items() if key != "f1"})
    with pytest.raises(TypeError, match="features must be bags by name"):
        program(keyed.values())
    with pytest.raises(IndexError, match="-1"):
        program({**lists, "f2": [[-1]] * 6})


def test_a_model_may_use_some_features_and_their_parts():
    def parts(m, keyed):
        rows = m.sequences(keyed)["f1"].to_padded_dense(3)
        return rows, keyed["f2"].lengths(), keyed["f3"].weights().sum(), keyed.values() % 3

    torchrec = support.optional_module("torchrec")
    tables = [torchrec.EmbeddingConfig(30, 4, "table", feature_names=["f1"])]
    model = Function(parts, sequences=torchrec.EmbeddingCollection(tables))
    program = dispatch.torch.export(model, zoo.keyed_bags(4, is_weighted=True))
    for size in (1, 9):
        assert_agree(program, model, zoo.keyed_bags(size, is_weighted=True))
    with pytest.raises(ValueError, match="has no weights"):
        program(zoo.keyed_bags(2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_model_of_another_type_keeps_it(dtype):
    model = nn.Sequential(nn.EmbeddingBag(9, 8), nn.Linear(8, 8), nn.BatchNorm1d(8)).to(dtype)
    program = dispatch.torch.export(model, torch.randint(9, (4, 3)))
    assert_agree(program, model, torch.randint(9, (7, 3)), tolerance=4 * torch.finfo(dtype).eps)


def test_the_model_is_left_as_it_was_and_the_program_is_its_own():
    model = nn.Sequential(nn.EmbeddingBag(9, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Dropout())
    model[2].eval()
    before, ids = copy.deepcopy(model), torch.randint(9, (4, 3))
    random_state = torch.get_rng_state()
    program = dispatch.torch.export(model, ids)
    assert [module.training for module in model.modules()] == [True, True, True, False, True]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    for tensor in model.state_dict().values():
        tensor.zero_()
    assert_agree(program, before, ids)


class Merging(nn.Linear):
    """As an adapter does, it has another weight in eval() mode."""

    def train(self, mode=True):
        self.weight.data *= 1 if mode == self.training else 0.5 if mode else 2
        return super().train(mode)


def test_a_module_that_acts_on_its_mode_is_put_back():
    model = Merging(3, 2)
    before = model.weight.clone()
    program = dispatch.torch.export(model, torch.rand(4, 3), dense="int8")
    assert model.training and torch.equal(model.weight, before)
    assert_agree(program, model, torch.rand(5, 3))


def test_an_op_without_a_step_is_named_with_its_module():
    inner = Function(lambda _, x: torch.special.digamma(x))
    model = nn.Sequential(collections.OrderedDict(tower=nn.Sequential(nn.ReLU(), inner)))
    with pytest.raises(NotImplementedError, match=r"aten.digamma.* in the module tower.1: "):
        dispatch.torch.export(model, torch.rand(3, 2))


def test_a_model_with_state_is_refused_before_it_runs():
    model = Function(lambda m, x: x + m.calls.add_(1))
    model.register_buffer("calls", torch.zeros(1))
    with pytest.raises(NotImplementedError, match="changes its own calls"):
        dispatch.torch.export(model, torch.rand(3))
    assert model.calls == 0


@pytest.mark.parametrize(
    "example, options, error, fault",
    [
        ((), {}, TypeError, "does not fit the model's forward"),
        (object(), {}, TypeError, "input is a object"),
        (np.ones((2, 2), np.complex64), {}, NotImplementedError, "complex64"),
        (np.ones((2, 2)), {"dtype": "int3"}, ValueError, "dtype must be one of"),
        (np.ones((2, 2)), {"dense": "int4"}, ValueError, "dense must be one of"),
        (np.ones((2, 2)), {"select": "all"}, TypeError, "select must be a function"),
    ],
)
def test_bad_arguments(example, options, error, fault):
    with pytest.raises(error, match=fault):
        dispatch.torch.export(nn.Tanh(), example, **options)
