"""Whole models at the sizes that are served, with random weights, and batches for them."""

import runpy
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# A model in eval() mode, and a function from a batch size to its arguments.
Model = tuple[nn.Module, Callable[[int], tuple[Tensor, ...]]]

CRITEO = runpy.run_path(str(Path(__file__).parents[1] / "examples/dlrm.py"))
CRITEO_NAMES = [f"c{number}" for number in range(len(CRITEO["TABLE_ROWS"]))]
# No more ids than this in a field of the two DeepFMs.
FIELD_ROWS = [min(rows, 200_000) for rows in CRITEO["TABLE_ROWS"]]


def ids_of(batch: int, rows: list[int]) -> Tensor:
    return torch.stack([torch.randint(count, (batch,)) for count in rows], 1)


def torchfm_deepfm() -> Model:
    from torchfm.model.dfm import DeepFactorizationMachineModel

    rows = [100] * 13 + FIELD_ROWS
    model = DeepFactorizationMachineModel(rows, 16, (400, 400, 400), 0.2)
    nn.init.normal_(model.linear.fc.weight, 0, 0.1)
    nn.init.normal_(model.embedding.embedding.weight, 0, 0.05)
    return model.eval(), lambda batch: (ids_of(batch, rows),)


def deepctr_deepfm() -> Model:
    # Importing the package would ask the network for its latest version.
    offline: Any = types.SimpleNamespace(check_version=lambda version: None)
    sys.modules["deepctr_torch.utils"] = offline
    from deepctr_torch.inputs import DenseFeat, SparseFeat
    from deepctr_torch.models import DeepFM

    features = [SparseFeat(*named, 16) for named in zip(CRITEO_NAMES, FIELD_ROWS, strict=True)]
    features += [DenseFeat(f"i{number}", 1) for number in range(13)]
    model = DeepFM(features, features, init_std=0.05)
    return model.eval(), lambda n: (torch.cat([ids_of(n, FIELD_ROWS), torch.rand(n, 13)], 1),)


class UserTower(nn.Module):
    """Four ids and the mean of a padded history, through three layers, to a unit vector."""

    ROWS = (1_000_000, 10_000, 200, 24)
    ITEMS, HISTORY, DIM = 200_000, 50, 64

    def __init__(self) -> None:
        super().__init__()
        self.fields = nn.ModuleList(nn.Embedding(rows, self.DIM) for rows in self.ROWS)
        self.items = nn.Embedding(self.ITEMS, self.DIM, padding_idx=0)
        hidden = nn.Linear(5 * self.DIM, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()
        self.layers = nn.Sequential(*hidden, nn.Linear(256, self.DIM))

    def forward(self, ids: Tensor, history: Tensor) -> Tensor:
        mask = (history != 0).unsqueeze(-1).float()
        seen = (self.items(history) * mask).sum(1) / mask.sum(1).clamp(min=1)
        rows = [table(ids[:, field]) for field, table in enumerate(self.fields)]
        return nn.functional.normalize(self.layers(torch.cat([*rows, seen], 1)))


def user_tower() -> Model:
    def arguments(batch: int) -> tuple[Tensor, ...]:
        history = torch.randint(1, UserTower.ITEMS, (batch, UserTower.HISTORY))
        lengths = torch.randint(1, UserTower.HISTORY + 1, (batch, 1))
        is_seen = torch.arange(UserTower.HISTORY) < lengths
        return ids_of(batch, list(UserTower.ROWS)), history * is_seen

    return UserTower().eval(), arguments


def dlrm_v2() -> Model:
    """MLPerf's, as TorchRec has it. `keyed` makes its second argument from the last two here."""
    import torchrec
    from torchrec.models.dlrm import DLRM_DCN

    rows, sizes, dim = CRITEO["TABLE_ROWS"], CRITEO["BAG_SIZES"], CRITEO["DIM"]
    tables = [
        torchrec.EmbeddingBagConfig(count, dim, f"t_{name}", feature_names=[name])
        for name, count in zip(CRITEO_NAMES, rows, strict=True)
    ]
    collection = torchrec.EmbeddingBagCollection(tables)
    model = DLRM_DCN(collection, 13, [512, 256, dim], [1024, 1024, 512, 256, 1], 3, 512)

    def arguments(batch: int) -> tuple[Tensor, ...]:
        ids = [torch.randint(n, (batch * size,)) for n, size in zip(rows, sizes, strict=True)]
        return torch.rand(batch, 13), torch.cat(ids), torch.tensor(sizes).repeat_interleave(batch)

    return model.eval(), arguments


def keyed(ids: Tensor, lengths: Tensor) -> Any:
    """Anew for each call, since one keeps what a model has worked out from it."""
    return sys.modules["torchrec"].KeyedJaggedTensor(CRITEO_NAMES, ids, lengths=lengths)
