"""The models whose checkpoints, pickles and exported programs are in `tests/stored`."""

import torch
from torch import nn

from dispatch import Table, TableGroup
from dispatch.optim import Adagrad, Adam, RowwiseAdagrad
from dispatch.torch import TableBatchedEmbeddingBag, convert

ROWS = 6
IDS = [[0, 5], [2, 2], [4, 1]]


def modules(seed, *, is_tied=False, is_frozen=False, **options):
    torch.manual_seed(seed)
    model = nn.ModuleList([nn.EmbeddingBag(ROWS, 8), nn.Embedding(ROWS, 8), nn.Embedding(ROWS, 1)])
    if is_tied:
        model[1].weight = model[0].weight
    model[2].requires_grad_(not is_frozen)
    return convert(model, **options)


def run_modules(model):
    return torch.cat([module(torch.tensor(IDS)).flatten(1) for module in model], 1)


def batched(seed, kinds, **options):
    torch.manual_seed(seed)
    tables = [Table.from_array(torch.randn(ROWS, 8).mul(4).round(), *k.split()) for k in kinds]
    pruned = [None] * (len(kinds) - 1) + [[3, -1, 0, 1, 2, 5]]
    group = TableGroup(tables, index_remapping=pruned)
    return TableBatchedEmbeddingBag(group, mode="mean", **options)


def run_batched(model):
    ids = torch.tensor(IDS * len(model.tables)).flatten()
    return model(ids, torch.arange(0, len(ids) + 1, 2))


def collection(seed, quantized=None, **options):
    import torchrec

    torch.manual_seed(seed)
    configs = [torchrec.EmbeddingBagConfig(ROWS, 24, name, feature_names=[name]) for name in "ab"]
    model = torchrec.EmbeddingBagCollection(configs)
    if quantized:
        observer = torch.ao.quantization.PlaceholderObserver.with_args
        types = observer(dtype=torch.float), observer(dtype=quantized)
        model.qconfig = torch.ao.quantization.QConfig(*types)
        model = torchrec.quant.EmbeddingBagCollection.from_float(model)
    return convert(model, **options)


def run_collection(model):
    import torchrec

    ids, lengths = torch.tensor(IDS * 2).flatten(), torch.full((6,), 2)
    return model(torchrec.KeyedJaggedTensor(["b", "a"], ids, lengths=lengths)).values()


def _case(make, *args, **options):
    runs = {modules: run_modules, batched: run_batched, collection: run_collection}
    return lambda seed: make(seed, *args, **options), runs[make]


MIXED = "int8 split", "int4 tbe", "int8 plain", "bfloat16", "int2"
SERVED = {
    "modules": _case(modules),
    **{f"{t} modules": _case(modules, dtype=t) for t in ("int8", "int4", "int2", "float16")},
    "tied int8 modules": _case(modules, is_tied=True, dtype="int8"),
    "table-batched": _case(batched, MIXED),
    "collection": _case(collection),
    "int8 collection": _case(collection, dtype="int8"),
    "TorchRec's int8 collection": _case(collection, torch.qint8),
    "TorchRec's int4 collection": _case(collection, torch.quint4x2),
}
TRAINED = {
    "fused modules": _case(modules, is_frozen=True, optimizer=RowwiseAdagrad(0.1)),
    "fused tied modules": _case(modules, is_tied=True, optimizer=Adagrad(0.1)),
    "fused bfloat16 modules": _case(modules, dtype="bfloat16", optimizer=Adam(0.1)),
    "fused table-batched": _case(batched, ["float16", "float32"], optimizer=Adam([0.1, 0.2])),
    "fused collection": _case(collection, optimizer=Adagrad(0.1)),
}


def train(model, fused, run, steps):
    for _ in range(steps):
        run(model).sub(1).square().sum().backward()
        fused.step()


class Exported(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList([*modules(0, dtype="int4"), *modules(1, optimizer=Adam(0.1))])
        self.batched = batched(2, MIXED)

    def forward(self, ids, lengths):
        pooled = self.batched(ids.flatten().repeat(len(MIXED)), lengths=lengths)
        results = [module(ids).flatten() for module in self.parts]
        return torch.cat([pooled.flatten(), *results])


def exported_inputs(batch):
    return torch.arange(2 * batch).view(batch, 2) % ROWS, torch.full((len(MIXED) * batch,), 2)
