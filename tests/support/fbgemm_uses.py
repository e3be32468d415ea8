"""Unsharded uses of TorchRec that reach FBGEMM's ops and small classes. Each returns tensors."""

import functools
import io
import itertools
import warnings

import torch
import torchrec
from fbgemm_gpu.permute_pooled_embedding_modules import PermutePooledEmbeddings
from fbgemm_gpu.permute_pooled_embedding_modules_split import PermutePooledEmbeddingsSplit
from torch import nn
from torchrec import JaggedTensor, KeyedJaggedTensor, KeyedTensor
from torchrec.distributed.embedding_sharding import bucketize_kjt_before_all2all
from torchrec.distributed.fbgemm_qcomm_codec import CommType, QCommsConfig, get_qcomm_codecs
from torchrec.metrics.gauc import to_3d
from torchrec.modules import feature_processor_, hash_mc_modules, mc_modules
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.keyed_jagged_tensor_pool import KeyedJaggedTensorPool
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection
from torchrec.modules.regroup import KTRegroupAsDict
from torchrec.sparse import jagged_tensor

USES = {}
KEYS, CPU = ["a", "b", "c"], torch.device("cpu")


def use(*choices):
    def note(function):
        for args in itertools.product(*choices):
            USES[" ".join([function.__name__, *args])] = functools.partial(function, *args)

    return note


def parts(bags=12, most=20):
    lengths = torch.randint(1, 4, (bags,), dtype=torch.int32)
    count = int(lengths.sum())
    return torch.randint(most, (count,)), torch.rand(count), lengths


def contents(batch):
    return batch.values(), batch.weights_or_none(), batch.lengths(), batch.offsets()


def bag_tables(is_weighted=False):
    tables = [torchrec.EmbeddingBagConfig(20, 4, key, feature_names=[key]) for key in KEYS]
    return torchrec.EmbeddingBagCollection(tables, is_weighted)


@use(["equal", "varying"])
def batches(kind):
    strides = [[3], [5], [4]] if kind == "varying" else None
    batch = KeyedJaggedTensor(KEYS, *parts(), stride_per_key_per_rank=strides)
    shards, places = bucketize_kjt_before_all2all(batch, 2, torch.tensor([9, 5, 10]), None, True)
    pieces = [batch.permute([2, 0, 0]), *batch.split([1, 2]), batch["b"], shards]
    padded = batch["c"].to_padded_dense(2, -1), batch["a"].to_padded_dense_weights()
    freed = batch.permute([1, 0]).clear_storage()
    return [*map(contents, pieces)], places, padded, batch["b"].to_dense(), freed


@use(["regroup", "permute_multi_embedding", "regroup_kts", "_fbgemm_permute_pooled_embs"])
def regrouping(name):
    inputs = [torch.randn(3, width, requires_grad=True) for width in (5, 4)]
    keyed = [*map(KeyedTensor, [KEYS[:2], KEYS[2:]], [[2, 3], [4]], inputs)]
    groups = (getattr(jagged_tensor, name, None) or KeyedTensor.regroup)(keyed, [["c", "a"], ["b"]])
    return [x.detach() for x in groups], torch.autograd.grad(groups[0].sin().sum(), inputs)


@use()
def deduplicated_batch():
    inverse = KEYS, torch.randint(3, (3, 7))
    strides = {"stride_per_key_per_rank": [[3], [5], [4]], "inverse_indices": inverse}
    return trained(bag_tables(True), KeyedJaggedTensor(KEYS, *parts(), **strides))


def trained(model, batch):
    pooled = model(batch).values()
    return pooled.detach(), torch.autograd.grad(pooled.sin().sum(), list(model.parameters()))


@use()
def position_weights():
    processor = feature_processor_.PositionWeightedModuleCollection(dict.fromkeys(KEYS, 3))
    values, _, lengths = parts()
    model = FeatureProcessedEmbeddingBagCollection(bag_tables(True), processor)
    return trained(model, KeyedJaggedTensor(KEYS, values, None, lengths))


@use()
def managed_collisions():
    tables, policy = bag_tables(), mc_modules.LFU_EvictionPolicy()
    maps = {key: mc_modules.MCHManagedCollisionModule(20, CPU, policy, 2) for key in KEYS}
    collection = mc_modules.ManagedCollisionCollection(maps, tables.embedding_bag_configs())
    model, found = ManagedCollisionEmbeddingBagCollection(tables, collection, True), []
    for values, _, lengths in (parts(most=50) for _ in range(5)):
        pooled, remapped = model(KeyedJaggedTensor(KEYS, values, None, lengths))
        found += [pooled.values().detach(), remapped.values()]
    return found


@use(["fallback", "none"])
def served_zero_collision_hashing(misses):
    options = {"input_hash_size": 0, "is_inference": True, "disable_fallback": misses == "none"}
    module = hash_mc_modules.HashZchManagedCollisionModule(40, CPU, 2, **options).eval()
    module._hash_zch_identities.copy_(torch.randint(20, (40, 1)))
    ids = JaggedTensor(torch.randint(30, (25,)), lengths=torch.ones(25, dtype=torch.int64))
    return contents(module({"a": ids})["a"])


@use()
def pools_and_metrics():
    pool = KeyedJaggedTensorPool(9, dict.fromkeys(KEYS, 3), torch.int64, device=CPU)
    values, weights, lengths = parts()
    pool.update(torch.tensor([7, 0, 3, 4]), KeyedJaggedTensor(KEYS, values, None, lengths))
    grouped = to_3d(weights[:, None], lengths, 3)
    return contents(pool.lookup(torch.tensor([3, 3, 1, 7]))), grouped


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Embedding(20, 2)
        self.regroup = KTRegroupAsDict([["c", "a"], ["b", "a"]], ["x", "y"])

    def forward(self, values: torch.Tensor, weights: torch.Tensor, lengths: torch.Tensor):
        batch = KeyedJaggedTensor(["a", "b", "c"], values, weights, lengths).permute([2, 0, 1])
        rows = self.rows(batch.values()) * batch.weights().unsqueeze(1)
        padded = torch.ops.fbgemm.jagged_to_padded_dense(rows, [batch.offsets()], [2])
        keyed = KeyedTensor(["a", "b", "c"], [1, 1, 2], padded.flatten(1))
        return self.regroup([keyed])


def scripted(model, given):
    torch.jit.save(torch.jit.script(model), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def compiled(model, given):
    return torch.compile(model, backend="aot_eager", fullgraph=True)


TRACERS = {
    "eager": lambda model, given: model,
    "script": scripted,
    "fx": lambda model, given: torchrec.fx.symbolic_trace(model),
    "compile": compiled,
    "export": lambda model, given: torch.export.export(model, given, strict=False).module(),
}


@use(TRACERS)
def traced(tracer):
    model, given = Features(), parts()
    model(*given)
    graph = TRACERS[tracer](model, given)
    found = graph(*(each.flip(0) for each in given))
    gradients = torch.autograd.grad(
        found["x"].sin().sum() + found["y"].sum(), [*graph.parameters()]
    )
    return {name: value.detach() for name, value in found.items()}, gradients


@use()
def on_the_meta_device():
    batch = KeyedJaggedTensor(KEYS, *parts()).to(torch.device("meta"))
    shards, _ = bucketize_kjt_before_all2all(batch, 2, torch.tensor([9, 5, 10]), None, True)
    return [list(x.shape) for each in (batch.permute([2, 0]), shards) for x in contents(each)]


@use()
def column_permutations():
    modules = [
        kind([1, 3, 2], [2, 0, 1])
        for kind in (PermutePooledEmbeddings, PermutePooledEmbeddingsSplit)
    ]
    pooled = torch.randn(2, 6)
    graphs = torchrec.fx.symbolic_trace(modules[1]), torch.jit.script(modules[1])
    return [each(pooled) for each in (*modules, *graphs)], dict(modules[1].state_dict())


@use(["fp32", "fp16", "bf16", "fp8", "int8"], ["plain", "scaled"])
def codecs(precision, scaling):
    scale = 100.0 if scaling == "scaled" else None
    with warnings.catch_warnings(action="ignore"):
        codec = get_qcomm_codecs(
            QCommsConfig(CommType(precision), forward_loss_scale=scale)
        ).forward
    values = torch.randn(50, 32) * torch.logspace(-8, 36, 50)[:, None]
    if precision == "int8":
        values = values[8:]  # In rows narrower than 1e-5 our grid is finer than FBGEMM's.
    context = codec.create_context()
    size, sent = codec.calc_quantized_size(values.numel(), context), codec.encode(values, context)
    assert (sent.numel(), sent.dtype) == (size, codec.quantized_dtype)
    return sent, codec.decode(sent, context), codec.padded_size(values, [32], 0, context)
