"""FBGEMM's module for training, whose tables step during `backward`."""

from __future__ import annotations

import dataclasses
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from ... import optim
from ...optim.settings import as_rate
from ..fused_steps import hook_scalers
from .backward import Learner
from .backward_steps import RULES, Step, settings_for
from .base import BOUNDS, FLOAT_TYPES, Uncached, columns_of, placed, starts_of
from .enums import (
    BoundsCheckMode,
    CacheAlgorithm,
    ComputeDevice,
    EmbeddingLocation,
    EmbOptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
)
from .flat_tables import views_of
from .refusals import chosen, refuse, refuse_given
from .trained import TrainedModule

STATE_NAMES = {"h": "sum", "m": "exp_avg", "v": "exp_avg_sq"}
SETTINGS = {"lr": "learning_rate"} | {n: n for n in ("eps", "beta1", "beta2", "weight_decay")}


@dataclasses.dataclass
class RESParams:
    """TorchRec always makes these. They are for `enable_raw_embedding_streaming`, which we lack."""

    res_server_port: int = 0
    res_store_shards: int = 1
    table_names: list[str] = dataclasses.field(default_factory=list)
    table_offsets: list[int] = dataclasses.field(default_factory=list)
    table_sizes: list[int] = dataclasses.field(default_factory=list)


class SplitTableBatchedEmbeddingBagsCodegen(TrainedModule, Uncached):
    """The arguments for caches and unified memory mean nothing to tables in HOST or DEVICE."""

    def __init__(
        self,
        embedding_specs: list[tuple[int, int, EmbeddingLocation, ComputeDevice]],
        feature_table_map: list[int] | None = None,
        cache_algorithm: CacheAlgorithm = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,
        cache_precision: SparseType | None = None,
        weights_precision: SparseType = SparseType.FP32,
        output_dtype: SparseType = SparseType.FP32,
        enforce_hbm: bool = False,
        optimizer: EmbOptimType = EmbOptimType.EXACT_SGD,
        record_cache_metrics: Any = None,
        gather_uvm_cache_stats: bool | None = False,
        stochastic_rounding: bool = True,
        gradient_clipping: bool = False,
        max_gradient: float = 1.0,
        max_norm: float = 0.0,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        momentum: float | None = None,
        weight_decay: float = 0.0,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.NONE,
        eta: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        ensemble_mode: Any = None,
        emainplace_mode: Any = None,
        counter_based_regularization: Any = None,
        cowclip_regularization: Any = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: str | int | torch.device | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        uvm_non_rowwise_momentum: bool = False,
        use_experimental_tbe: bool = False,
        prefetch_pipeline: bool = False,
        stats_reporter_config: Any = None,
        table_names: list[str] | None = None,
        optimizer_state_dtypes: dict[str, SparseType] | None = None,
        multipass_prefetch_config: Any = None,
        global_weight_decay: Any = None,
        uvm_host_mapped: bool = False,
        extra_optimizer_config: Any = None,
        tbe_input_multiplexer_config: Any = None,
        embedding_table_index_type: torch.dtype = torch.int64,
        embedding_table_offset_type: torch.dtype = torch.int64,
        embedding_shard_info: list[tuple[int, int, int, int]] | None = None,
        enable_raw_embedding_streaming: bool = False,
        res_params: RESParams | None = None,
        is_qr_tbe: bool = False,
        preallocated_host_buffers: dict[str, Tensor] | None = None,
    ) -> None:
        refuse_given(
            record_cache_metrics=record_cache_metrics,
            gather_uvm_cache_stats=gather_uvm_cache_stats,
            max_norm=max_norm,
            momentum=momentum,
            eta=eta,
            ensemble_mode=ensemble_mode,
            emainplace_mode=emainplace_mode,
            counter_based_regularization=counter_based_regularization,
            cowclip_regularization=cowclip_regularization,
            uvm_non_rowwise_momentum=uvm_non_rowwise_momentum,
            use_experimental_tbe=use_experimental_tbe,
            stats_reporter_config=stats_reporter_config,
            optimizer_state_dtypes=any(
                kind is not SparseType.FP32 for kind in (optimizer_state_dtypes or {}).values()
            ),
            multipass_prefetch_config=multipass_prefetch_config,
            global_weight_decay=global_weight_decay,
            extra_optimizer_config=extra_optimizer_config,
            tbe_input_multiplexer_config=tbe_input_multiplexer_config,
            enable_raw_embedding_streaming=enable_raw_embedding_streaming,
            is_qr_tbe=is_qr_tbe,
            preallocated_host_buffers=preallocated_host_buffers,
        )
        kind = chosen("optimizer", optimizer, RULES)
        dtype = chosen("weights_precision", weights_precision, FLOAT_TYPES)
        if dtype is not torch.float32 and not stochastic_rounding:
            refuse("stochastic_rounding=False for 16-bit tables")
        rows, dims, locations, computers = columns_of(embedding_specs, 4)
        home, device = placed(locations, device)
        for computer in set(computers) - {ComputeDevice["CPU" if home == "host" else "CUDA"]}:
            refuse(f"ComputeDevice.{ComputeDevice(computer).name} for tables on the {home}")
        bounds = chosen("bounds_check_mode", bounds_check_mode, BOUNDS)
        super().__init__(bounds, rows, dims, feature_table_map, pooling_mode, output_dtype, device)
        self.embedding_specs, self.table_names = embedding_specs, table_names
        self.weights_precision, self.stochastic_rounding = weights_precision, stochastic_rounding
        self.optimizer, self.prefetch_pipeline = optimizer, prefetch_pipeline
        self.weights_physical_placements = locations
        self.embedding_table_index_type = embedding_table_index_type
        self.embedding_table_offset_type = embedding_table_offset_type
        self._home, self._knows_step = home, kind is not optim.Adam
        self.optimizer_args = SimpleNamespace(
            learning_rate=learning_rate,
            eps=eps,
            beta1=beta1,
            beta2=beta2,
            weight_decay=weight_decay,
            weight_decay_mode=weight_decay_mode,
            gradient_clipping=gradient_clipping,
            max_gradient=as_rate(max_gradient, "max_gradient"),
        )
        self.update_hyper_parameters({})
        self._allocate(kind, dtype, rows)

    def _allocate(self, kind: type[optim.Optimizer], dtype: torch.dtype, rows: list[int]) -> None:
        self.placeholder_autograd_tensor = nn.Parameter(self._zeros(0, torch.float32))
        self._add_flat("weights", self._sizes, dtype)
        if self._home == "host":
            self.weights_host = nn.Parameter(self._buffers.pop("weights_host"))
        self._state_blocks = self._blocks
        if kind.is_rowwise:
            self._state_blocks = list(zip(starts_of(rows), map(int, rows), strict=False))
        self._prefixes = ["weights", "momentum1", "momentum2"][: 1 + len(kind.slots)]
        for prefix in self._prefixes[1:]:
            self._add_flat(prefix, rows if kind.is_rowwise else self._sizes, torch.float32)
        self._record(torch.int64, rows_per_table=self._by_feature(rows))
        self._register_cache_keys(dtype)
        count = torch.zeros(1, dtype=torch.int64, device="cpu")
        self.register_buffer("iter", count, persistent=kind is optim.Adam)

    def _add_flat(self, prefix: str, sizes: list[int], dtype: torch.dtype) -> None:
        for home in ("host", "dev", "uvm"):
            size = sum(sizes) if home == self._home else 0
            self.register_buffer(f"{prefix}_{home}", self._zeros(size, dtype))
        placements = self._by_feature(self.weights_physical_placements)
        self._record(torch.int32, **{f"{prefix}_placements": placements})
        self._record(torch.int64, **{f"{prefix}_offsets": self._by_feature(starts_of(sizes))})

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
        total_unique_indices: int | None = None,
        hash_zch_identities: Tensor | None = None,
        hash_zch_runtime_meta: Tensor | None = None,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> Tensor:
        refuse_given(
            total_unique_indices=total_unique_indices,
            hash_zch_identities=hash_zch_identities,
            hash_zch_runtime_meta=hash_zch_runtime_meta,
        )
        bags = indices, offsets, per_sample_weights, feature_requires_grad
        return self._forward(*bags, batch_size_per_feature_per_rank, vbe_output, vbe_output_offsets)

    def _learner(self) -> tuple[Learner, Tensor]:
        flats, anchor, given = self._flats(), self.placeholder_autograd_tensor, self.optimizer_args
        if isinstance(flats[0], nn.Parameter) and not flats[0].requires_grad:
            anchor = anchor.detach()
        hook_scalers()
        limit = given.max_gradient if given.gradient_clipping else None
        tables = self._description, flats, self._state_blocks, self.iter
        step = Step(RULES[self.optimizer], self._settings, limit, *tables)
        if anchor.requires_grad and not flats[0].is_meta:
            step.group_and_rule()  # A fault must show before any module of the model steps.
            if not self._knows_step and self.training:
                self._check_step_count(flats[2])
        return step, anchor

    def _check_step_count(self, squares: Tensor) -> None:
        """TorchRec's checkpoints have Adam's moments, but not the count that corrects them."""
        if not self.iter and squares.any():
            raise RuntimeError(
                "Adam's moments were loaded without its step count; call the optimizer's"
                " set_optimizer_step with the number of steps that were taken"
            )

    def _flat_weights(self) -> Tensor:
        return getattr(self, f"weights_{self._home}")

    def _flats(self) -> list[Tensor]:
        return [getattr(self, f"{prefix}_{self._home}") for prefix in self._prefixes]

    def get_states(self, prefix: str) -> tuple[Tensor, ...]:
        """The three flat tensors of that name, and each table's location and start in them."""
        if prefix not in self._prefixes:
            raise ValueError(f"the module has no state {prefix!r}, only {self._prefixes}")
        blocks = self._blocks if prefix == "weights" else self._state_blocks
        return (
            *(getattr(self, f"{prefix}_{home}") for home in ("dev", "host", "uvm")),
            torch.tensor(self.weights_physical_placements, dtype=torch.int32, device="cpu"),
            torch.tensor([block[0] for block in blocks], device="cpu"),
        )

    def get_all_states(self) -> list[tuple[Tensor, ...]]:
        return [self.get_states(prefix) for prefix in self._prefixes]

    def split_optimizer_states(self) -> list[list[Tensor]]:
        """Views of each table's state. For SGD the list is empty."""
        states = [views_of(flat, self._state_blocks) for flat in self._flats()[1:]]
        return [list(own) for own in zip(*states, strict=True)]

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        names = [STATE_NAMES[slot] for slot in RULES[self.optimizer].slots]
        return [dict(zip(names, own, strict=True)) for own in self.split_optimizer_states()]

    def get_learning_rate(self) -> float:
        return float(self.optimizer_args.learning_rate)

    def set_learning_rate(self, lr: float) -> None:
        if lr != self.optimizer_args.learning_rate:
            self.update_hyper_parameters({"lr": float(lr)})

    def update_hyper_parameters(self, params_dict: dict[str, float]) -> None:
        for name in params_dict.keys() - SETTINGS:
            refuse(f"the hyper-parameter {name}; it has {', '.join(SETTINGS)}")
        changes = {SETTINGS[name]: value for name, value in params_dict.items()}
        given, kind = SimpleNamespace(**vars(self.optimizer_args) | changes), RULES[self.optimizer]
        settings = settings_for(kind, given)
        kind(**settings)  # Which checks them.
        self.optimizer_args, self._settings = given, settings

    def set_optimizer_step(self, step: int) -> None:
        if not 0 <= step < 2**63:
            raise ValueError(f"the optimizer's step must be a count, not {step}")
        self.iter.fill_(step)
        self._knows_step = True

    def reset_embedding_weight_momentum(
        self,
        pruned_indices: Tensor,
        pruned_indices_offsets: Tensor,
        logical_table_ids: Tensor,
        buffer_ids: Tensor,
    ) -> None:
        """Zero evicted rows and their state. TorchRec's managed collisions number the tables."""
        tables, states = self.split_embedding_weights(), self.split_optimizer_states()
        edges = pruned_indices_offsets.tolist()
        for table, part in zip(logical_table_ids.tolist(), buffer_ids.tolist(), strict=True):
            rows = pruned_indices[edges[part] : edges[part + 1]].long()
            for tensor in (tables[table], *(states[table] if states else ())):
                tensor.index_fill_(0, rows, 0)
