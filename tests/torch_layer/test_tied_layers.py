"""Products with a stored weight run `linear` on its table."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import support
from dispatch.torch import convert, stored_ops

pytestmark = pytest.mark.host
ROWS, DIM = 50, 24
PRODUCTS = {
    "linear": lambda x, w: F.linear(x, w),
    "linear with a bias": lambda x, w: F.linear(x, w, torch.arange(ROWS).to(x)),
    "linear on a vector": lambda x, w: F.linear(x[0, 0], w),
    "linear on a strided batch": lambda x, w: F.linear(
        x.transpose(0, 1), w, torch.ones(ROWS).to(x)
    ),
    "transpose": lambda x, w: x @ w.T,
    "the last of a sequence": lambda x, w: torch.mm(x[:, -1], w.t()),
    "a strided batch": lambda x, w: x[:, ::2] @ w.transpose(0, 1),
    "some rows": lambda x, w: x @ w[1:-3].T,
    "on the left": lambda x, w: w @ x[0].T,
    "a vector": lambda x, w: w @ x[0, 0],
    "no rows": lambda x, w: x[:0] @ w.T,
    "einsum": lambda x, w: torch.einsum("bsd,vd->bsv", x, w),
}
OTHERS = {
    "some columns": lambda x, w: x[..., :8] @ w[:, :8].T,
    "every other row": lambda x, w: x @ w[::2].T,
    "no transpose": lambda x, w: x @ w[:DIM],
    "itself": lambda x, w: w @ w.T,
    "scaled": lambda x, w: torch.addmm(torch.ones(ROWS), x[0], w.T, beta=2, alpha=3),
    "a matrix as bias": lambda x, w: F.linear(x[0], w, torch.ones(3, ROWS)),
    "a batch of its rows": lambda x, w: x @ w.view(2, ROWS // 2, DIM).mT,
}


@pytest.fixture
def no_decoding(monkeypatch):
    return lambda: monkeypatch.delattr(stored_ops, "Window")


def stored(dtype="int8"):
    weight = convert(nn.Embedding(ROWS, DIM), dtype=dtype).weight
    return weight, weight.detach().clone()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("dtype", ["int8", "int4", "bfloat16"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_a_product_decodes_no_table(no_decoding, product, dtype, mode):
    (weight, values), x = stored(dtype), torch.randn(2, 3, DIM)
    no_decoding()
    with mode():
        assert_close(PRODUCTS[product](x, weight), PRODUCTS[product](x, values))


@pytest.mark.parametrize("product", OTHERS)
def test_any_other_product_is_right_too(product):
    (weight, values), x = stored(), torch.randn(2, 3, DIM)
    assert_close(OTHERS[product](x, weight), OTHERS[product](x, values))


def test_gradients_errors_and_types_are_pytorchs():
    (weight, values), x = stored(), torch.randn(3, DIM, requires_grad=True)
    ours, theirs = (torch.autograd.grad(F.linear(x, w).sin().sum(), x) for w in (weight, values))
    assert_close(ours, theirs, atol=1e-4, rtol=0)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        F.linear(x[:, 1:], weight)
    assert_close(F.linear(x.half(), weight.half()), F.linear(x, values).half(), atol=0.02, rtol=0)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(ROWS, DIM), nn.Linear(DIM, ROWS)
        self.head.weight = self.words.weight

    def forward(self, ids):
        return self.head(self.words(ids).tanh())


@pytest.mark.parametrize("dense", [None, "int8"])
def test_a_tied_layer_follows_its_table_also_when_compiled(no_decoding, monkeypatch, dense):
    model, ids = convert(Tied(), dtype="int8", dense=dense).eval(), torch.tensor([[1, 2], [3, 4]])
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for _ in range(2):
        values = model.words.weight.clone()
        with torch.no_grad():
            no_decoding()
            for each in (model, compiled):
                assert_close(each(ids), F.linear(values[ids].tanh(), values, model.head.bias))
            monkeypatch.undo()
            model.words.weight[3] = 1.0


def test_the_head_of_a_language_model(no_decoding):
    transformers = support.optional_module("transformers")
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 100, "n_positions": 8}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    with torch.no_grad():
        wanted = model(ids := torch.randint(100, (2, 8))).logits
        convert(model, dtype="int8", dense="int8")
        no_decoding()
        assert_close(model(ids).logits, wanted, atol=0.02, rtol=0)


def test_a_tied_layer_keeps_its_bytes_under_autocast_and_when_it_is_cast_first(no_decoding):
    model = nn.ModuleList([nn.Linear(64, 50, bias=False), nn.Embedding(50, 64)])
    model[0].weight = model[1].weight
    convert(model, dtype="int8")
    x = torch.randn(3, 64)
    with torch.no_grad():
        expected = model[0](x)
        with torch.autocast("cpu"):
            assert_close(model[0](x), expected.bfloat16(), atol=0.1, rtol=0.02)
    assert_close(model.half()[0](x.half()), expected.half(), atol=0.02, rtol=0.01)
    assert model[0].weight is model[1].weight and model[1].table.dtype == "int8"
