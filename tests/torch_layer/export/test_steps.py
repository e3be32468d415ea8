"""Each step against its ATen op, on seeded shapes and types. One export takes a whole table."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import dispatch.torch
from dispatch.program.steps import KINDS
from support.exporting import Function, assert_agree, kinds_in

pytestmark = pytest.mark.host

SPECIAL = [0.0, -0.0, 0.5, -2.5, 1.0, 90.0, -90.0, math.inf, -math.inf, math.nan]
UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor isinf isnan log
log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan
tanh trunc"""
ACTIVATIONS = "elu gelu hardtanh hardswish leaky_relu mish selu silu softplus"
BINARY = "add div eq ge gt le logical_and logical_or logical_xor lt maximum minimum mul ne sub"


@pytest.fixture(autouse=True)
def without_onednn():
    """With AVX-512, its GELU of infinity is NaN, where ATen's is infinity."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        yield


def on_each_float(x, y, i, j):
    return {
        **{name: getattr(torch, name)(x) for name in UNARY.split()},
        **{name: getattr(F, name)(x) for name in ACTIVATIONS.split()},
        **{name: getattr(torch, name)(x, y) for name in BINARY.split()},
        "gelu by tanh": F.gelu(x, approximate="tanh"),
        "atan2": torch.atan2(x, y),
        "powers": [x**power for power in (2, 3, 0.5, -1, 1.5, 0)] + [2**x],
        "clamp": [x.clamp(-1, 1), x.clamp(max=0), x.clamp(min=y)],
        "buckets": [torch.bucketize(v, torch.arange(-2, 3), right=v is i) for v in (x, i)],
        "alpha": [torch.add(x, y, alpha=3), 1 - x, x * 1 + 0],
        "where": [torch.where(i > 0, x, y), x.masked_fill(j < 0, -1e9), x.nan_to_num()],
    }


def mixing_types(x, y, i, j):
    flag, small, divisor = i > 0, j.to(torch.int8), j.abs() + 1
    pairs = [(i, x), (small, i), (flag, small), (i, 2.5), (x, y.double()), (x, y.double().sum())]
    return {
        **{
            f"{name} {at}": getattr(torch, name)(*pair)
            for name in ("add", "mul", "div", "lt", "eq")
            for at, pair in enumerate(pairs)
        },
        "wrapping": [small * 100, small.to(torch.uint8) + 200, i.int() ** 2],
        "division": [i // -divisor, i % -divisor, i.fmod(divisor), x % 0.75, x // 0.75],
        "rounding": [torch.div(a, divisor, rounding_mode="trunc") for a in (i, x)],
        "shifts": [i >> 1, i << j.abs()],
        "bits": [i & j, i | j, i ^ j, ~i, ~flag, flag & (j > 0), flag + flag, flag * flag],
        "integers": [i.abs(), i.sign(), i.relu(), i.floor(), i.sqrt(), i.sigmoid(), i.clamp(0, 2)],
        "casts": [x.long(), x.bool(), flag.float(), x.half().float(), x.bfloat16(), i.short()],
    }


def along_axes(x, y, i, j):
    return {
        "sum": [x.sum(dims, keep) for dims in (1, -1, (0, 2), (1, 2)) for keep in (False, True)],
        "all axes": [x.sum(), x.mean(), x.max(), i.min(), x.argmax(), (i > 0).any(), (i > 0).all()],
        "integers": [(i > 0).sum(1), i.int().sum(2), i.prod(1), i.cumsum(1), (i > 0).cumsum(0)],
        "products": [(x * x).sum(2), (x * x.cos()).sum((1, 2)), (x * y).sum(2), (x**2).sum(1)],
        "machine": (x.exp().sum(1) ** 2 - (x.exp() ** 2).sum(1)).sum(1),
        "extremes": [x.amax(1), x.amin((1, 2), True), x.max(1), i.min(2, True), x.argmin(-1)],
        "moments": [x.mean(1), x.var(1), x.std((1, 2), correction=0), torch.var_mean(x, 2)],
        "norms": [x.norm(order, 2) for order in (0, 1, 2, 3, math.inf)] + [F.normalize(x)],
        "softmax": [x.softmax(1), x.log_softmax(-1), (x - 1 / (i > 0)).softmax(2), x.logsumexp(1)],
        "ranking": [
            x.topk(2),
            x.topk(1, 1, False),
            x.sort(1),
            i.sort(stable=True, descending=True),
        ],
    }


def moving(x, y, i, j):
    places, size = i.abs() % x.shape[2], x.shape[0]
    return {
        "views": [x.flatten(1), x.permute(2, 0, 1), x.mT.reshape(size, -1), x[:, None], x[..., 0]],
        "slices": [x[:, 1:], x[1:], x[:, -2:, ::2], x[-1], x[:, 5:1], x[: size // 2], x.flip(0, 2)],
        "pieces": [*x.split(2, 2), *x.chunk(2, 1), *x.unbind(1), x.diagonal(1, 1, 2)],
        "joined": [torch.cat([x, i], 1), torch.stack([x, x + 1], -1), torch.cat([x[:, :0], x], 1)],
        "columns": [torch.cat(x.split(1, 1)[::order], 1) for order in (1, -1)],
        "scattered": torch.cat(x.flatten(1).split(1, 1)[::-2], 1),
        "grown": [
            y.expand(size, 2, -1),
            x.repeat(2, 1, 2),
            x.repeat_interleave(2, 1),
            x.roll(1, 2),
        ],
        "padded": [F.pad(x, (1, 2, 0, 1), value=7), F.pad(x, (-1, 1)), x.tril(), x.triu(1)],
        "made": [x.new_ones(size, 2), torch.full_like(i, 3), torch.arange(1, size + 3, 2) / 2],
        "index": [x[:, [0, -1]], x[:, [0, 1], [-1, 0]], x[torch.arange(size), :, places[:, 0, 0]]],
        "gather": [
            x.gather(2, places[:, :1]),
            x.index_select(2, places[0, 0]),
            F.one_hot(places, 9),
        ],
        "scatter": [x.scatter(2, places[..., :1], 5), x.scatter_add(2, places, x)],
        "sizes": [x / size, x * math.sqrt(4) * size**0.5, x + size % 3, x * max(size, 0), size],
    }


def by_data(x, y, i, j):
    count = (i > 0).sum().item()
    torch._check(count >= 0)
    return {"mask": x[i > 0].sum(), "nonzero": i.nonzero(), "item": x.new_ones(count), "x": x}


def in_place(x, y, i, j):
    z, kept = x.clone(), x.clone()
    view = z[:, 1:]
    view += 1
    z.mT[:, 0].mul_(2)
    z[:, :, ::2] = y[..., ::2]
    z.flatten(1).sigmoid_()
    z[i > 0] = 3
    z[:, 0].copy_(i[:, 1])
    z.index_add_(1, torch.tensor([0, 0]), x[:, :2])
    x.relu_()
    return {"written": z, "view": view, "input": x, "copy": kept.view(-1, y.shape[-1]).zero_()}


def layers(x, y, i, j):
    _, rows, width = x.shape
    weights = torch.arange(width * 6.0, dtype=x.dtype).sin()
    w, heads, kernel = weights.view(6, width), x[:, None].repeat(1, 2, 1, 1), weights[: 4 * 2]
    attend, mask = F.scaled_dot_product_attention, (i @ i.mT > 0)[:, None]
    statistics = [weights[:rows], weights[:rows].abs() + 1]
    return {
        "linear": [F.linear(x, w, w[:, 0]), F.linear(x, y[0]), x @ w.T, x @ w[0], w @ x.mT],
        "folded": [((x @ w[:5].T + 1) * w[:5, 0] / 2 - 3).tanh(), (x @ w[:4].T).relu() * -2],
        "products": [x @ x.mT, w @ x[:, 0, :, None], torch.einsum("brw,ow->bor", x, w), i @ i.mT],
        "addmm": torch.addmm(x[:, 0, :1], x[:, 0], w.T, beta=0.5, alpha=2),
        "norms": [
            F.layer_norm(x, [width], w[0], w[1]),
            F.layer_norm(x, [rows, width]),
            F.batch_norm(x, *statistics),
            F.batch_norm(F.linear(x, w[:rows] * 2), *statistics, *statistics),
            F.group_norm(heads, 2, w[0, :2], w[1, :2]),
        ],
        "convolutions": [
            F.conv1d(x, weights[: rows * 2].view(1, rows, 2), w[0, :1], padding=2, dilation=2),
            F.conv2d(heads, kernel.view(2, 1, 2, 2), stride=(1, 2), padding=(1, 0), groups=2),
        ],
        "pooling": [F.max_pool1d(x, 2, 1, 1), F.avg_pool2d(heads, 2), F.adaptive_avg_pool1d(x, 1)],
        "attention": [
            attend(heads, heads, heads, is_causal=True),
            attend(heads, heads, heads, mask & (i[:, None, :, :1] > 0), scale=0.3),
            attend(heads, heads[:, :1], heads[:, :1], mask.to(x.dtype), enable_gqa=True),
        ],
    }


def inputs_for(function, dtype, shape):
    x, y = torch.randn(shape, dtype=dtype), torch.randn((1, 1, shape[2]), dtype=dtype)
    if function is on_each_float:
        x.view(-1)[: len(SPECIAL)] = torch.tensor(SPECIAL[: x.numel()])
    return x, y, torch.randint(-5, 6, shape), torch.randint(-5, 6, shape[1:], dtype=torch.int32)


CASES = [
    *itertools.product([on_each_float, along_axes, layers], [torch.float32, torch.float64]),
    *itertools.product([mixing_types, moving, by_data, in_place], [torch.float32]),
]


@functools.cache
def exported(function, dtype):
    seed = CASES.index((function, dtype))
    torch.manual_seed(seed)
    sizes = np.random.default_rng(seed).integers(3, [6, 10]).tolist()
    model = Function(lambda _, *inputs: function(*inputs))
    free = [{0: torch.export.Dim.AUTO}, None, {0: torch.export.Dim.AUTO}, None]
    example = inputs_for(function, dtype, (7, *sizes))
    return model, dispatch.torch.export(model, example, dynamic_shapes=free), sizes


@pytest.mark.parametrize("function, dtype", CASES)
def test_steps_give_what_aten_gives(function, dtype, tmp_path):
    model, program, sizes = exported(function, dtype)
    program.save(tmp_path / "steps.safetensors")
    program = dispatch.Program.load(tmp_path / "steps.safetensors")
    for batch in (6, 9, 8, 33):
        inputs = inputs_for(function, dtype, (batch, *sizes))
        before = [x.clone() for x in inputs]
        assert_agree(program, model, *inputs, tolerance=1e-4 if dtype is torch.float32 else 1e-11)
        torch.testing.assert_close(list(inputs), before, rtol=0, atol=0, equal_nan=True)


def test_those_cases_have_every_numpy_step():
    seen = {kind for case in CASES for kind in kinds_in(exported(*case)[1])}
    # test_inputs.py and test_rewrites.py have the steps for bags, and test_sizes.py the rest.
    sizes = (f"size_{name}" for name in ("floor", "max", "min", "pow", "truediv"))
    elsewhere = {"features", "join_bags", "same", *sizes}
    assert {name for name, kind in KINDS.items() if not kind.is_op} - seen <= elsewhere


def test_results_are_the_callers_own():
    table = torch.ones(3, 2)
    model = Function(lambda m, x: (x, x.T[0], m.table[1:], x.sum().expand(2)), table=table)
    program, x = dispatch.torch.export(model, torch.ones(4, 2)), np.ones((4, 2), np.float32)
    for result in program(x):
        result[...] = 7
    assert_agree(program, model, torch.from_numpy(x))
    assert (x == 1).all()


def test_indices_and_divisors_that_aten_refuses_are_errors():
    model = Function(lambda _, x, i, j, k: (x.gather(1, i), x[:, j[0]], i // k))
    x, ones = torch.rand(4, 3), torch.ones(4, 2, dtype=torch.long)
    program = dispatch.torch.export(model, (x, ones, ones, ones))
    assert_agree(program, model, x, ones, -ones, ones)
    for i, j in ((-ones, ones), (3 * ones, ones), (ones, 3 * ones), (ones, -4 * ones)):
        with pytest.raises(IndexError):
            program(x, i, j, ones)
    with pytest.raises(ValueError, match="divides an integer by 0"):
        program(x, ones, ones, 0 * ones)
