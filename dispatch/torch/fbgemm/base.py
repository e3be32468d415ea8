"""What the three table-batched modules share: their arguments, and their checkpoints' form."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..layouts import Layout, Rows
from ..pages import ask_for_huge_pages
from .enums import BoundsCheckMode, EmbeddingLocation, PoolingMode, SparseType
from .refusals import chosen, lacks, refuse

FLOAT_TYPES = {
    kind: kind.as_dtype() for kind in (SparseType.FP32, SparseType.FP16, SparseType.BF16)
}
MODES = {PoolingMode.SUM: "sum", PoolingMode.MEAN: "mean", PoolingMode.NONE: "none"}
# No kernel of ours reads outside a table, so NONE is checked too.
BOUNDS = {
    mode: {"WARNING": "warn", "IGNORE": "skip"}.get(mode.name.removeprefix("V2_"), "raise")
    for mode in BoundsCheckMode
}
# The ending of the name of the tensor that holds such tables, and its kind of device.
HOMES = {EmbeddingLocation.HOST: ("host", "cpu"), EmbeddingLocation.DEVICE: ("dev", "cuda")}


class TableBatchedModule(nn.Module):
    """`rows` and `dims` are those of each table."""

    def __init__(
        self,
        rows: Sequence[int],
        dims: Sequence[int],
        feature_table_map: Sequence[int] | None,
        pooling_mode: PoolingMode,
        output_dtype: SparseType,
        device: torch.device,
    ) -> None:
        super().__init__()
        features = list(range(len(rows)) if feature_table_map is None else feature_table_map)
        if min(rows) < 0 or min(dims) < 1:
            raise ValueError(f"embedding_specs has tables of {rows} rows, with the widths {dims}")
        if set(features) != set(range(len(rows))):
            raise ValueError(
                f"feature_table_map must name each of the {len(rows)} tables and no other, but it"
                f" is {features}"
            )
        self._mode = chosen("pooling_mode", pooling_mode, MODES)
        self._result_type = chosen("output_dtype", output_dtype, FLOAT_TYPES)
        if self._mode == "none" and len(set(dims)) > 1:
            raise ValueError(f"PoolingMode.NONE needs tables of one width, but they have {dims}")
        self.uuid, self.current_device = str(uuid.uuid4()), device
        self.use_cpu = device.type == "cpu"
        self.feature_table_map, self.pooling_mode = features, PoolingMode(pooling_mode)
        self.output_dtype = output_dtype.as_int()
        self._feature_dims = [int(dims[table]) for table in features]
        self.total_D, self.max_D = sum(self._feature_dims), max(dims)
        self._geometry: dict[str, list[int]] = {}
        self._record(torch.int32, D_offsets=starts_of(self._feature_dims))

    def _layout(self, tables: Sequence[Rows]) -> str:
        features = tuple(map(int, self.feature_table_map))
        return Layout(tuple(tables), features, (self._mode,) * len(features)).text()

    def _by_feature(self, of_tables: Sequence[int]) -> list[int]:
        return [int(of_tables[table]) for table in self.feature_table_map]

    def _record(self, dtype: torch.dtype, **geometry: list[int]) -> None:
        """Buffers that say where the tables lie. A checkpoint must agree with them."""
        self._geometry |= geometry
        self._register(**{name: self._tensor(own, dtype) for name, own in geometry.items()})

    def _register(self, **buffers: Tensor) -> None:
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def _register_cache_keys(self, dtype: torch.dtype) -> None:
        """FBGEMM's checkpoints have these, although they have no cache."""
        self._register(
            bounds_check_warning=self._tensor([0], torch.int64),
            table_wise_cache_miss=self._tensor([], torch.int64),
            lxu_cache_weights=self._tensor([], dtype).view(0, 0),
        )

    def _tensor(self, values: list[int], dtype: torch.dtype) -> Tensor:
        """Never on the meta device, where it would lose its values."""
        is_meta = self.current_device.type == "meta"
        return torch.tensor(values, dtype=dtype, device="cpu" if is_meta else self.current_device)

    def _zeros(self, size: int, dtype: torch.dtype) -> Tensor:
        zeros = torch.zeros(size, dtype=dtype, device=self.current_device)
        ask_for_huge_pages(zeros)
        return zeros

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        for name, own in self._geometry.items():
            given = state.get(prefix + name)
            if given is not None and given.tolist() != own:
                raise ValueError(
                    f"the checkpoint is of other tables: its {prefix}{name} is"
                    f" {given.tolist()!r:.200}, but this module's is {own!r:.200}"
                )
        super()._load_from_state_dict(state, prefix, *others)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            raise AttributeError(lacks(f"{type(self).__name__}.{name}")) from None


class Uncached:
    """FBGEMM's calls for its cache. Tables here have none, so nothing is ever left to do."""

    def flush(self) -> None:
        pass

    def prefetch(self, indices: Tensor, offsets: Tensor, *args: Any, **kwargs: Any) -> None:
        pass

    def reset_cache_states(self) -> None:
        pass


def columns_of(specs: Sequence[Sequence[Any]], count: int) -> list[list[Any]]:
    if not specs or any(len(spec) != count for spec in specs):
        raise ValueError(f"embedding_specs must list tuples of {count}, not {specs!r:.200}")
    return [list(column) for column in zip(*specs, strict=True)]


def starts_of(sizes: Sequence[int]) -> list[int]:
    """And, last, their sum."""
    return list(itertools.accumulate(map(int, sizes), initial=0))


def placed(locations: Sequence[EmbeddingLocation], device: Any) -> tuple[str, torch.device]:
    """Which of a module's flat tensors holds its tables, and the device."""
    homes = {chosen("EmbeddingLocation", location, HOMES) for location in locations}
    if len(homes) != 1:
        raise ValueError(f"embedding_specs must have tables in one location, not in {len(homes)}")
    home, kind = homes.pop()
    device = torch.device(kind if device is None else device)
    if device.type not in (kind, "meta"):
        refuse(f"tables in {EmbeddingLocation(locations[0]).name} for the device {device}")
    return home, device
