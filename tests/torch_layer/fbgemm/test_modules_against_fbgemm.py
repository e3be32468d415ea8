"""Seeded random uses of the three modules, on our stand-in and on real FBGEMM."""

import enum
import functools
import inspect
import itertools
import pickle
import random

import pytest
import torch

import support
from support import fbgemm_sides

pytestmark = pytest.mark.host
types = support.optional_module("fbgemm_gpu.split_embedding_configs")
training = support.optional_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
serving = support.optional_module("fbgemm_gpu.split_table_batched_embeddings_ops_inference")
Kind, Optimizer, Pooling = types.SparseType, types.EmbOptimType, training.PoolingMode
HOST, CPU = training.EmbeddingLocation.HOST, training.ComputeDevice.CPU
Split = training.SplitTableBatchedEmbeddingBagsCodegen
Dense = training.DenseTableBatchedEmbeddingBagsCodegen
IntNBit = serving.IntNBitTableBatchedEmbeddingBagsCodegen


class Draw(random.Random):
    def __init__(self, seed, unit=4):
        super().__init__(seed)
        torch.manual_seed(seed)
        self.pooling = self.choice(list(Pooling))
        self.rows = [self.randint(1, 30) for _ in range(self.randint(1, 4))]
        self.dims = [unit * self.randint(1, 5) for _ in self.rows]
        if self.pooling is Pooling.NONE:
            self.dims = self.dims[:1] * len(self.rows)
        self.features = sorted([*range(len(self.rows)), *self.choices(range(len(self.rows)), k=2)])

    def flag(self):
        return self.random() < 0.5

    def bags(self, sizes, limits=None):
        lengths = [torch.randint(4, (size,)) for size in sizes]
        limits = [(limits or self.rows)[table] for table in self.features]
        pairs = zip(limits, lengths, strict=True)
        ids = torch.cat([torch.randint(limit, (int(own.sum()),)) for limit, own in pairs])
        offsets = torch.cat([torch.zeros(1, dtype=torch.int64), torch.cat(lengths).cumsum(0)])
        is_weighted = self.pooling is not Pooling.NONE and self.flag()
        return ids, offsets, torch.randn(len(ids)) if is_weighted else None

    def train(self, module, may_vary, after_forward=lambda: None):
        """A forward and a backward: the result, and the weights' gradient."""
        sizes, options = [self.randint(1, 6)] * len(self.features), {}
        if may_vary and self.pooling is not Pooling.NONE and self.flag():
            ranks = range(self.randint(1, 3))
            table = [[self.randint(0, 3) for _ in ranks] for _ in self.features]
            table[0][0] += 1
            sizes, options = list(map(sum, table)), {"batch_size_per_feature_per_rank": table}
        ids, offsets, weights = self.bags(sizes)
        if self.pooling is Pooling.MEAN:
            weights = None  # FBGEMM's backward would leave out the divisor.
        if weights is not None:
            weights.requires_grad_()
            if self.flag():
                options["feature_requires_grad"] = torch.randint(2, (len(self.features),)).int()
        result = module(ids, offsets, weights, **options)
        after_forward()
        result.backward(torch.randn(result.shape))
        return result.detach(), None if weights is None else weights.grad

    def fill(self, module):
        for table in module.split_embedding_weights():
            table.copy_(torch.randn(table.shape))


def split(seed):
    draw = Draw(seed)
    rules = Optimizer.EXACT_SGD, Optimizer.EXACT_ADAGRAD, Optimizer.EXACT_ROWWISE_ADAGRAD
    module = Split(
        [(*shape, HOST, CPU) for shape in zip(draw.rows, draw.dims, strict=True)],
        draw.features,
        optimizer=(rule := draw.choice(rules)),
        pooling_mode=draw.pooling,
        gradient_clipping=draw.flag(),
        max_gradient=0.7,
        learning_rate=0.125,
        eps=0.01,
        device="cpu",
    )
    draw.fill(module)
    may_vary = rule is not Optimizer.EXACT_ADAGRAD  # FBGEMM refuses that.
    found = [
        draw.train(
            module, may_vary, functools.partial(module.set_learning_rate, draw.randint(0, 4) / 8)
        )
        for _ in range(3)
    ]
    return (
        found,
        dict(module.state_dict()),
        module.split_embedding_weights(),
        module.split_optimizer_states(),
        module.get_optimizer_state(),
        [[tensor.detach() for tensor in state] for state in module.get_all_states()],
        module.weights_physical_offsets,
        module.get_learning_rate(),
    )


def decayed():
    """With two features, since FBGEMM's CPU kernel drops the decay of a table that has one."""
    decay = {"weight_decay": 0.3, "weight_decay_mode": training.WeightDecayMode.L2}
    module = Split([(6, 8, HOST, CPU)], [0, 0], optimizer=Optimizer.EXACT_ROWWISE_ADAGRAD, **decay)
    Draw(0).fill(module)
    for decay in (0.3, 0.1):
        module.update_hyper_parameters({"weight_decay": decay, "lr": decay, "eps": decay})
        module(torch.tensor([1, 2, 2, 5]), torch.arange(5)).backward(torch.randn(2, 16))
    return dict(module.state_dict())


def dense(seed):
    """On a CPU, FBGEMM's takes no notice of PoolingMode.NONE, or of variable batches."""
    draw = Draw(seed)
    draw.pooling = draw.choice([Pooling.SUM, Pooling.MEAN])
    shapes = list(zip(draw.rows, draw.dims, strict=True))
    module = Dense(shapes, draw.features, pooling_mode=draw.pooling, use_cpu=True)
    torch.manual_seed(seed)
    draw.fill(module)
    found = [draw.train(module, False) for _ in range(2)]
    return found, module.weights.grad, dict(module.state_dict()), module.weights_physical_offsets


def quantized(seed):
    draw = Draw(seed, unit=16)
    kinds = draw.choices([Kind.INT8, Kind.INT4, Kind.INT2, Kind.FP16, Kind.FP32], k=len(draw.rows))
    tables, remappings = [], None
    for rows, dim, kind in zip(draw.rows, draw.dims, kinds, strict=True):
        if kind.is_float():
            tables.append((torch.randn(rows, dim).to(kind.as_dtype()).view(torch.uint8), None))
        else:
            codes = torch.randint(256, (rows, dim * kind.bit_rate() // 8), dtype=torch.uint8)
            tables.append((codes, (torch.randn(rows, 2) / 100).half().view(torch.uint8)))
    if draw.pooling is not Pooling.NONE and draw.flag():
        # FBGEMM reads the remappings by feature, although it takes them by table.
        draw.features = list(range(len(draw.rows)))
        remappings = [torch.randint(-1, n, (40,)).int() if draw.flag() else None for n in draw.rows]
    module = IntNBit(
        list(zip("abcd", draw.rows, draw.dims, kinds, itertools.repeat(HOST))),
        draw.features,
        remappings,
        draw.pooling,
        "cpu",
        weight_lists=tables,
        output_dtype=Kind.FP32,
        row_alignment=draw.choice([None, 8, 16]),
        cacheline_alignment=draw.flag(),
    )
    views = [module.split_embedding_weights_with_scale_bias(mode) for mode in range(3)]
    module.embedding_inplace_update([0], [[0]], [views[0][0][0][-1:].clone()])
    pairs = zip(remappings or [None] * len(draw.rows), draw.rows, strict=True)
    limits = [rows if remapping is None else 40 for remapping, rows in pairs]
    ids, offsets, weights = draw.bags([draw.randint(1, 6)] * len(draw.features), limits)
    result = module(ids.int(), offsets.int(), weights)
    return result, views, dict(module.state_dict()), module.weights_host


def interface():
    """As bytes, which a comparison of tensors can take."""
    common = support.optional_module("fbgemm_gpu.split_table_batched_embeddings_ops_common")
    ssd = support.optional_module("fbgemm_gpu.tbe.ssd")
    enums = [Kind, Optimizer, Pooling, type(HOST), type(CPU), training.WeightDecayMode]
    enums += common.BoundsCheckMode, common.CacheAlgorithm, ssd.BackendType
    assert all(issubclass(kind, enum.Enum) for kind in enums)
    facts = [(member.name, str(member), pickle.dumps(member)) for kind in enums for member in kind]
    facts += [(k.as_int(), k.bit_rate(), k.as_dtype(), k.is_float()) for k in Kind]
    facts += [Kind.from_int(number) for number in range(7)]
    facts += [Kind.from_dtype(kind.as_dtype()) for kind in Kind]
    for kind, function in itertools.product((Split, Dense, IntNBit), ("__init__", "forward")):
        for name, parameter in inspect.signature(getattr(kind, function)).parameters.items():
            # Ours are None, so that a value which no optimizer of ours would use is noticed.
            facts.append(name if name in ("momentum", "eta") else (name, parameter.default))
    return [list(repr(fact).encode()) for fact in facts]


CASES = {"decayed": decayed, "interface": interface} | {
    f"{case.__name__}-{seed}": functools.partial(case, seed)
    for case, seed in itertools.product((split, dense, quantized), range(30))
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return fbgemm_sides.Results(__file__, tmp_path_factory.mktemp("modules"))


@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_fbgemm_gives(results, case):
    results.compare(case)
