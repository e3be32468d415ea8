"""Small instances of models that others wrote, each with a maker of batches.

`MODELS[name]()` gives a model and `batch`, and `batch(size)` gives its arguments.
"""

import functools
import sys
import types

import numpy as np
import torch
from torch import nn

from . import optional_module

FIELDS = [7, 30, 12, 5]
DIM = 8
HISTORY = 5


def with_lively_weights(model):
    """Many start near 0, and with BatchNorm doing nothing, where every result looks alike."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(
                0, 0.8 / max(weight.shape[-1:] or [1]) ** 0.5 if weight.ndim > 1 else 0.5
            )
        for name, statistic in model.named_buffers():
            if "running_" in name:
                statistic.uniform_(0.5, 1.5)
    return model.eval()


def field_ids(size, fields=FIELDS):
    return torch.stack([torch.randint(count, (size,)) for count in fields], 1)


def histories(size, rows, length=HISTORY):
    """Ids from 1, padded with zeros. Some are all padding."""
    lengths = torch.randint(length + 1, (size, 1))
    return torch.randint(1, rows, (size, length)) * (torch.arange(length) < lengths)


def torchfm(module, name, *args):
    kind = getattr(optional_module(f"torchfm.model.{module}"), name)
    return with_lively_weights(kind(FIELDS, *args)), lambda size: (field_ids(size),)


def deepctr_torch():
    """Importing it would ask the network for its latest version."""
    stub = types.ModuleType("deepctr_torch.utils")
    stub.check_version = lambda version: None
    sys.modules.setdefault(stub.__name__, stub)
    return optional_module("deepctr_torch")


def deepctr(name, lists=2, *args, dense=True, history="mean", **options):
    """`lists` is how many times the model takes its list of features."""
    package = deepctr_torch()
    inputs = package.inputs
    features = [inputs.SparseFeat(f"f{at}", rows, DIM) for at, rows in enumerate(FIELDS)]
    features += [inputs.DenseFeat("price", 1), inputs.DenseFeat("age", 2)] * dense
    if history:
        seen = inputs.SparseFeat("hist_f1", FIELDS[1], DIM, embedding_name="f1")
        length_name = "length" if lists == 1 and args else None
        features.append(inputs.VarLenSparseFeat(seen, HISTORY, history, length_name))
    model = getattr(package.models, name)(*[features] * lists, *args, **options)

    def batch(size):
        seen = histories(size, FIELDS[1])
        seen[:, 0] = 1  # Some models pack their sequences, and so need an id in each.
        columns = {f"f{at}": ids for at, ids in enumerate(field_ids(size).split(1, 1))}
        columns |= {"price": torch.rand(size, 1), "age": torch.rand(size, 2), "hist_f1": seen}
        columns["length"] = (seen != 0).sum(1, keepdim=True)
        return (torch.cat([columns[name].float() for name in model.feature_index], 1),)

    return with_lively_weights(model), batch


def keyed_bags(size, is_weighted=False, fields=FIELDS):
    lengths = torch.randint(4, (len(fields), size))
    ids = torch.cat(
        [torch.randint(n, (int(row.sum()),)) for n, row in zip(fields, lengths, strict=True)]
    )
    return optional_module("torchrec").KeyedJaggedTensor(
        [f"f{at}" for at in range(len(fields))],
        ids,
        torch.rand(len(ids)) if is_weighted else None,
        lengths.flatten(),
        stride=size,
    )


def bag_collection(is_weighted=False):
    torchrec = optional_module("torchrec")
    poolings = [torchrec.PoolingType.SUM, torchrec.PoolingType["SUM" if is_weighted else "MEAN"]]
    tables = [
        torchrec.EmbeddingBagConfig(
            rows, DIM, f"table{at}", feature_names=[f"f{at}"], pooling=poolings[at % 2]
        )
        for at, rows in enumerate(FIELDS)
    ]
    return torchrec.EmbeddingBagCollection(tables, is_weighted)


def torchrec(module, name, *args, is_weighted=False):
    kind = getattr(optional_module(f"torchrec.models.{module}"), name)
    tables = bag_collection(is_weighted)
    model = kind(3, tables, *args) if module == "deepfm" else kind(tables, 3, *args)
    return with_lively_weights(model), lambda n: (torch.rand(n, 3), keyed_bags(n, is_weighted))


class TwoTowers(nn.Module):
    """Gives the best items for each user, and the score of a given item."""

    def __init__(self, items=200):
        super().__init__()
        self.fields = nn.ModuleList(nn.Embedding(rows, DIM) for rows in FIELDS)
        self.seen = nn.Embedding(items, DIM, padding_idx=0)
        self.user = nn.Sequential(nn.Linear(5 * DIM, 128), nn.GELU(), nn.Linear(128, 32))
        self.items = nn.Embedding(items, 32)

    def forward(self, ids, history, item):
        mask = (history != 0).unsqueeze(-1).float()
        seen = (self.seen(history) * mask).sum(1) / mask.sum(1).clamp(min=1)
        rows = [table(ids[:, at]) for at, table in enumerate(self.fields)]
        user = nn.functional.normalize(self.user(torch.cat([*rows, seen], 1)))
        best = (user @ self.items.weight.T).topk(5)
        return {"score": (user * self.items(item)).sum(1), "best": best}


def two_towers():
    def batch(size):
        return field_ids(size), histories(size, 200), torch.randint(200, (size,))

    return with_lively_weights(TwoTowers()), batch


class NextItem(nn.Module):
    """A causal transformer whose output layer is its table."""

    def __init__(self, items=50, width=16, longest=12):
        super().__init__()
        self.items, self.positions = nn.Embedding(items, width), nn.Embedding(longest, width)
        layer = nn.TransformerEncoderLayer(width, 2, 32, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.scores = nn.Linear(width, items, bias=False)
        self.scores.weight = self.items.weight

    def forward(self, ids):
        length = ids.shape[1]
        x = self.items(ids) + self.positions(torch.arange(length))
        future = torch.ones(length, length, dtype=torch.bool).triu(1)
        x = self.encoder(x, future, is_causal=True, src_key_padding_mask=ids == 0)
        return self.scores(x[:, -1])


def transformer():
    return with_lively_weights(NextItem()), lambda size: (histories(size, 50, 6),)


_MLP = (DIM, [16, 8])
_TORCHFM = {
    "afi": ("AutomaticFeatureInteractionModel", DIM, 8, 2, 1, [16], [0.1, 0.1]),
    # Its dropout ignores eval().
    "afm": ("AttentionalFactorizationMachineModel", DIM, 4, [0, 0]),
    "afn": ("AdaptiveFactorizationNetwork", DIM, 6, [16], [0.1]),
    "dcn": ("DeepCrossNetworkModel", DIM, 2, [16, 8], 0.1),
    "dfm": ("DeepFactorizationMachineModel", *_MLP, 0.1),
    "ffm": ("FieldAwareFactorizationMachineModel", DIM),
    "fm": ("FactorizationMachineModel", DIM),
    "fnfm": ("FieldAwareNeuralFactorizationMachineModel", *_MLP, [0.1, 0.1]),
    "fnn": ("FactorizationSupportedNeuralNetworkModel", *_MLP, 0.1),
    "lr": ("LogisticRegressionModel",),
    "ncf": ("NeuralCollaborativeFiltering", np.array([0]), np.array([1]), *_MLP, 0.1),
    "nfm": ("NeuralFactorizationMachineModel", *_MLP, [0.1, 0.1]),
    "pnn": ("ProductNeuralNetworkModel", *_MLP, 0.1, "inner"),
    "pnn outer": ("ProductNeuralNetworkModel", *_MLP, 0.1, "outer"),
    "wd": ("WideAndDeepModel", *_MLP, 0.1),
    "xdfm": ("ExtremeDeepFactorizationMachineModel", *_MLP, 0.1, [6, 4]),
}
_SMALL = {"dnn_hidden_units": [16]}
_TASKS = {"lists": 1, "history": None, "tower_dnn_hidden_units": [8]}
_EXPERTS = {**_TASKS, "expert_dnn_hidden_units": [8], "gate_dnn_hidden_units": []}
_DEEPCTR = {
    "AFM": {"dense": False, "history": None},
    "AFN": {"ltl_hidden_size": 6, "afn_dnn_hidden_units": [16], "history": None},
    "AutoInt": {**_SMALL, "att_layer_num": 1, "history": None},
    "CCPM": {**_SMALL, "dense": False, "conv_kernel_width": [3, 2], "conv_filters": [2, 2]},
    "DCN": {**_SMALL, "cross_parameterization": "matrix", "history": "max"},
    "DCNMix": {**_SMALL, "cross_num": 1, "num_experts": 2, "low_rank": 4, "history": None},
    "DeepFM": {**_SMALL, "dnn_use_bn": True},
    "DIFM": {**_SMALL, "att_head_num": 2, "history": None},
    "ESMM": _TASKS,
    "FiBiNET": {**_SMALL, "history": None},
    "IFM": {**_SMALL, "history": None},
    "MLR": {"lists": 1, "region_num": 2, "history": None},
    "MMOE": {**_EXPERTS, "num_experts": 2},
    "NFM": {**_SMALL, "history": "sum", "dnn_activation": "prelu"},
    "ONN": {**_SMALL, "history": None},
    "PLE": {**_EXPERTS, "num_levels": 1},
    "PNN": {**_SMALL, "lists": 1, "use_outter": True, "history": None},
    "SharedBottom": {**_TASKS, "bottom_dnn_hidden_units": [16]},
    "WDL": {**_SMALL, "history": None},
    "xDeepFM": {**_SMALL, "cin_layer_size": [6, 4], "history": None},
}
_DLRM = ([16, DIM], [16, 1])
MODELS = {
    **{f"torchfm {n}": functools.partial(torchfm, n.split()[0], *a) for n, a in _TORCHFM.items()},
    **{f"deepctr {n}": functools.partial(deepctr, n, **options) for n, options in _DEEPCTR.items()},
    "deepctr DIN": functools.partial(deepctr, "DIN", 1, ["f1"], **_SMALL),
    "deepctr DIEN": functools.partial(deepctr, "DIEN", 1, ["f1"], **_SMALL),
    "torchrec DLRM": functools.partial(torchrec, "dlrm", "DLRM", *_DLRM),
    "torchrec DCN": functools.partial(torchrec, "dlrm", "DLRM_DCN", *_DLRM, 2, 4, is_weighted=True),
    "torchrec DeepFM": functools.partial(torchrec, "deepfm", "SimpleDeepFMNN", 16, 6),
    "two towers": two_towers,
    "transformer": transformer,
}
