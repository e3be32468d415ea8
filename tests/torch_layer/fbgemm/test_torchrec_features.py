"""TorchRec's quantized inference and its fused modules, on our stand-in and on real FBGEMM."""

import copy
import functools
import io
import itertools
import warnings

import pytest
import torch
from torch import nn

import support
from support import fbgemm_sides

pytestmark = pytest.mark.host
torchrec = support.optional_module("torchrec")

with warnings.catch_warnings(action="ignore"):
    from torchrec.distributed.global_settings import set_propogate_device
    from torchrec.distributed.planner import ParameterConstraints
    from torchrec.fx import symbolic_trace
    from torchrec.inference.modules import quantize_inference_model, shard_quant_model
    from torchrec.modules.fused_embedding_modules import fuse_embedding_optimizer
    from torchrec.quant.embedding_modules import (
        quant_prep_enable_quant_state_dict_split_scale_bias_for_types as with_scales_apart,
    )

CODES = {8: torch.qint8, 4: torch.quint4x2, 2: torch.quint2x4}
NAMES, ROWS, DIM = ["a", "b", "c"], 300, 256


class Model(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.is_sequence, self.is_weighted = kind == "sequence", kind == "weighted"
        if self.is_sequence:
            tables = [torchrec.EmbeddingConfig(ROWS, DIM, n, feature_names=[n]) for n in NAMES]
            self.tables = torchrec.EmbeddingCollection(tables)
        else:
            tables = [torchrec.EmbeddingBagConfig(ROWS, DIM, n, feature_names=[n]) for n in NAMES]
            self.tables = torchrec.EmbeddingBagCollection(tables, self.is_weighted)

    def forward(self, ids, lengths, weights):
        weights = weights if self.is_weighted else None
        found = self.tables(torchrec.KeyedJaggedTensor(NAMES, ids, weights, lengths))
        if self.is_sequence:
            return torch.cat([found[name].values() for name in NAMES])
        return torch.cat([found[name] for name in NAMES], 1)


def inputs(size=5):
    lengths = torch.randint(1, 4, (len(NAMES) * size,), dtype=torch.int32)
    count = int(lengths.sum())
    return torch.randint(ROWS, (count,), dtype=torch.int32), lengths, torch.rand(count)


def plain_bytes(model):
    return {
        name: value.elem if hasattr(value, "elem") else value
        for name, value in model.state_dict().items()
    }


@torch.no_grad()
def served(kind, bits, sharding):
    original, given = Model(kind), inputs()
    set_propogate_device(True)  # Or TorchRec puts every shard on a GPU.
    models = [copy.deepcopy(original) for _ in range(2)]
    with_scales_apart(models[1], [type(original.tables)])
    for model in models:
        quantize_inference_model(model, quantization_dtype=CODES[bits])
    whole = models[0](*given)
    assert (whole - original(*given)).abs().max() < 0.2 / (2**bits - 1)
    limits = {
        name: ParameterConstraints([sharding], ["quant"], min_partition=128) for name in NAMES
    }
    sharded, _ = shard_quant_model(copy.deepcopy(models[1]), 2, "cpu", "cpu", constraints=limits)
    tables = {name: value for name, value in models[1].state_dict().items() if "tbes" not in name}
    sharded.load_state_dict(tables, strict=False)
    torch.testing.assert_close(sharded(*given), whole)
    return whole, [plain_bytes(model) for model in models]


@torch.no_grad()
def traced(kind, is_leaf):
    model, given = quantize_inference_model(Model(kind)), inputs()
    model(*given)
    leaves = ["IntNBitTableBatchedEmbeddingBagsCodegen"] * is_leaf
    graph = symbolic_trace(model, leaf_modules=leaves)
    torch.jit.save(torch.jit.script(graph), file := io.BytesIO())
    script, others = torch.jit.load(io.BytesIO(file.getvalue())), inputs(9)
    return model(*others), graph(*others), script(*others)


def fused(rule):
    model = fuse_embedding_optimizer(Model("weighted"), rule, {"lr": 0.25}, torch.device("cpu"))
    found = []
    for _ in range(3):
        found.append(model(*inputs()))
        found[-1].sin().sum().backward()
    return [each.detach() for each in found], dict(model.state_dict())


SHARDINGS = ["table_wise", "row_wise", "column_wise"]
CASES = {
    " ".join(map(str, (case.__name__, *each))): functools.partial(case, *each)
    for case, choices in [
        (served, (["pooled", "weighted"], [8, 4, 2], SHARDINGS)),
        (served, (["sequence"], [8, 4, 2], SHARDINGS[:2])),  # TorchRec has no other on a CPU.
        (traced, (["pooled", "weighted", "sequence"], [True, False])),
        (fused, ([torch.optim.SGD, torch.optim.Adagrad],)),
    ]
    for each in itertools.product(*choices)
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return fbgemm_sides.Results(__file__, tmp_path_factory.mktemp("features"))


@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_fbgemm_gives(results, case):
    results.compare(case)
