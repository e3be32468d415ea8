"""FBGEMM's module for serving tables of 2 to 32 bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..calls import type_name
from ..layouts import Rows
from .base import BOUNDS, TableBatchedModule, Uncached, columns_of, placed, starts_of
from .enums import BoundsCheckMode, CacheAlgorithm, EmbeddingLocation, PoolingMode, SparseType
from .flat_tables import Description, look_up, views_of
from .refusals import chosen, refuse, refuse_given

ROW_TYPES = {
    SparseType.FP32: "float32",
    SparseType.FP16: "float16",
    SparseType.INT8: "int8",
    SparseType.INT4: "int4",
    SparseType.INT2: "int2",
}
SCALE_BYTES = 4  # A quantized row starts with a float16 scale and bias.
TABLE_ALIGNMENT = 128


def round_up(a: int, b: int) -> int:
    return -(-a // b) * b


def unpadded_row_size_in_bytes(
    dim: int, weight_ty: SparseType, scale_bias_size_in_bytes: int = SCALE_BYTES
) -> int:
    scales = 0 if weight_ty.is_float() else scale_bias_size_in_bytes
    return dim * weight_ty.bit_rate() // 8 + scales


def rounded_row_size_in_bytes(
    dim: int, weight_ty: SparseType, row_alignment: int, scale_bias_size_in_bytes: int = SCALE_BYTES
) -> int:
    size = unpadded_row_size_in_bytes(dim, weight_ty, scale_bias_size_in_bytes)
    return round_up(size, row_alignment)


class IntNBitTableBatchedEmbeddingBagsCodegen(TableBatchedModule, Uncached):
    """The arguments for caches and unified memory mean nothing to tables in HOST or DEVICE."""

    # TorchScript would try to compile the enumerations in these.
    __jit_ignored_attributes__ = ("embedding_specs", "pooling_mode")

    def __init__(
        self,
        embedding_specs: list[tuple[str, int, int, SparseType, EmbeddingLocation]],
        feature_table_map: list[int] | None = None,
        index_remapping: list[Tensor | None] | None = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: str | int | torch.device | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        weight_lists: list[tuple[Tensor, Tensor | None]] | None = None,
        pruning_hash_load_factor: float = 0.5,
        use_array_for_index_remapping: bool = True,
        output_dtype: SparseType = SparseType.FP16,
        cache_algorithm: CacheAlgorithm = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,
        enforce_hbm: bool = False,
        record_cache_metrics: Any = None,
        gather_uvm_cache_stats: bool | None = False,
        row_alignment: int | None = None,
        fp8_exponent_bits: int | None = None,
        fp8_exponent_bias: int | None = None,
        cache_assoc: int = 32,
        scale_bias_size_in_bytes: int = SCALE_BYTES,
        cacheline_alignment: bool = True,
        uvm_host_mapped: bool = False,
        reverse_qparam: bool = False,
        feature_names_per_table: list[list[str]] | None = None,
        indices_dtype: torch.dtype = torch.int32,
    ) -> None:
        refuse_given(
            record_cache_metrics=record_cache_metrics,
            gather_uvm_cache_stats=gather_uvm_cache_stats,
            fp8_exponent_bits=fp8_exponent_bits,
            fp8_exponent_bias=fp8_exponent_bias,
            scale_bias_size_in_bytes=scale_bias_size_in_bytes != SCALE_BYTES,
            reverse_qparam=reverse_qparam,
        )
        names, rows, dims, kinds, locations = columns_of(embedding_specs, 5)
        home, device = placed(locations, device)
        super().__init__(rows, dims, feature_table_map, pooling_mode, output_dtype, device)
        self.embedding_specs, self.feature_names = embedding_specs, names
        self.feature_names_per_table, self.indices_dtype = feature_names_per_table, indices_dtype
        self.row_alignment = row_alignment or (1 if self.use_cpu else 16)
        self.scale_bias_size_in_bytes = SCALE_BYTES
        self._bounds = chosen("bounds_check_mode", bounds_check_mode, BOUNDS)
        self._rows = [_rows(*spec) for spec in zip(names, dims, kinds, strict=True)]
        pairs = zip(dims, kinds, strict=True)
        widths = [rounded_row_size_in_bytes(*pair, self.row_alignment) for pair in pairs]
        unit = TABLE_ALIGNMENT if cacheline_alignment else 1
        starts = starts_of(
            [round_up(n * width, unit) for n, width in zip(rows, widths, strict=True)]
        )
        self._blocks = [tuple(map(int, each)) for each in zip(starts, rows, widths, strict=False)]
        self.weights_physical_offsets, self._size = starts[:-1], starts[-1]
        self.weights_physical_placements = [int(location) for location in locations]
        self.weights_host, self.weights_dev, self.weights_uvm = (
            self._zeros(0, torch.uint8) for _ in range(3)
        )
        self._is_on_host, self.weight_initialized = home == "host", False
        self._record(torch.int64, rows_per_table=self._by_feature(rows))
        self._record(torch.uint8, weights_tys=self._by_feature([kind.as_int() for kind in kinds]))
        self._register_cache_keys(torch.uint8)
        self._register(
            index_remapping_hash_table=self._tensor([], indices_dtype),
            index_remapping_hash_table_offsets=self._tensor([], torch.int64),
        )
        self.set_index_remappings(index_remapping or [], 0, use_array_for_index_remapping)
        if weight_lists is not None:
            self.assign_embedding_weights(weight_lists)

    def forward(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return self._forward_impl(indices, offsets, per_sample_weights)

    def _forward_impl(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """TorchRec's subclass calls this, and TorchScript compiles it."""
        if not self.weight_initialized:
            raise RuntimeError("the tables have no values yet; call initialize_weights() first")
        tables, text = self._flat_weights(), self._description
        remappings = self.index_remappings_array if self._is_remapped else None
        weights = per_sample_weights
        if weights is not None:
            weights = weights.detach()
        if not torch.jit.is_scripting():
            return look_up(tables, remappings, indices, offsets, weights, text)
        return torch.ops.dispatch.flat_embedding_bag(
            tables, remappings, indices, offsets, weights, text
        )

    def _flat_weights(self) -> Tensor:
        return self.weights_host if self._is_on_host else self.weights_dev

    def initialize_weights(self) -> None:
        """Give the tables their memory, as zeros, unless they have it."""
        if not self.weight_initialized:
            name = "weights_host" if self._is_on_host else "weights_dev"
            setattr(self, name, self._zeros(self._size, torch.uint8))
            self.weight_initialized = True

    def split_embedding_weights_with_scale_bias(
        self, split_scale_bias_mode: int = 1
    ) -> list[tuple[Tensor, Any, Any]]:
        """Views of each table's bytes: whole rows in mode 0, and otherwise without their padding.

        Mode 1 has the bytes of the scales and biases second. Mode 2 has each apart, as float16.
        """
        if split_scale_bias_mode not in (0, 1, 2):
            raise ValueError(f"split_scale_bias_mode is 0, 1 or 2, not {split_scale_bias_mode!r}")
        if not self.weight_initialized:
            raise RuntimeError("the tables have no values yet; call initialize_weights() first")
        found: list[tuple[Tensor, Any, Any]] = []
        tables = views_of(self._flat_weights(), self._blocks)
        for rows, (_, _, dim, kind, _) in zip(tables, self.embedding_specs, strict=True):
            if split_scale_bias_mode:
                rows = rows[:, : unpadded_row_size_in_bytes(dim, kind)]
            if not split_scale_bias_mode or kind.is_float():
                found.append((rows, None, None))
            elif split_scale_bias_mode == 1:
                found.append((rows[:, SCALE_BYTES:], rows[:, :SCALE_BYTES], None))
            else:
                scales, biases = (rows[:, at : at + 2].view(torch.float16) for at in (0, 2))
                found.append((rows[:, SCALE_BYTES:], scales, biases))
        return found

    def split_embedding_weights(self, split_scale_shifts: bool = True) -> list[tuple[Tensor, Any]]:
        tables = self.split_embedding_weights_with_scale_bias(int(split_scale_shifts))
        return [(codes, scales) for codes, scales, _ in tables]

    def assign_embedding_weights(self, q_weight_list: list[tuple[Tensor, Tensor | None]]) -> None:
        """Copy in what `split_embedding_weights` gives. All is checked before any is written."""
        self.initialize_weights()
        own, given = self.split_embedding_weights(), [tuple(pair) for pair in q_weight_list]
        if len(given) != len(own):
            raise ValueError(f"there are weights for {len(given)} tables, but not {len(own)}")
        for name, parts, values in zip(self.feature_names, own, given, strict=True):
            if _forms(values) != _forms(parts):
                raise ValueError(f"table {name} takes {_forms(parts)}, not {_forms(values)}")
        for parts, values in zip(own, given, strict=True):
            for part, value in zip(parts, values, strict=True):
                if part is not None:
                    part.copy_(value)

    def fill_random_weights(self) -> None:
        """Random codes, or floats. Scales and biases stay as they are."""
        self.initialize_weights()
        for (codes, _), spec in zip(
            self.split_embedding_weights(), self.embedding_specs, strict=True
        ):
            if spec[3].is_float():
                values = torch.rand(spec[1:3], device=codes.device).to(spec[3].as_dtype())
                codes.copy_(values.view(torch.uint8))
            else:
                codes.random_(256)

    def embedding_inplace_update(
        self,
        update_table_indices: list[int],
        update_row_indices: list[list[int]],
        update_weights: list[Tensor],
    ) -> None:
        """Replace rows by their bytes, scale and bias first."""
        writes = []
        tables = views_of(self._flat_weights(), self._blocks)
        given = zip(update_table_indices, update_row_indices, update_weights, strict=True)
        for table, ids, values in given:
            name, height, dim, kind, _ = self.embedding_specs[table]
            size, rows = unpadded_row_size_in_bytes(dim, kind), torch.as_tensor(ids).long()
            if ((rows < 0) | (rows >= height)).any():
                raise IndexError(f"table {name} has {height} rows, but the update names others")
            shapes = [(len(rows), width) for width in (size, tables[table].shape[1])]
            if values.dtype is not torch.uint8 or values.shape not in shapes:
                raise ValueError(
                    f"table {name} takes uint8{list(shapes[0])}, not {_forms([values])}"
                )
            writes.append((tables[table][:, :size], rows, values[:, :size]))
        for table_bytes, rows, values in writes:
            table_bytes[rows.to(table_bytes.device)] = values.to(table_bytes.device)

    def set_index_remappings(
        self,
        index_remapping: list[Tensor | None],
        pruning_hash_load_factor: float = 0.5,
        use_array_for_index_remapping: bool = True,
    ) -> None:
        if index_remapping and not use_array_for_index_remapping:
            refuse("use_array_for_index_remapping=False")
        self.set_index_remappings_array(index_remapping)

    def set_index_remappings_array(self, index_remapping: list[Tensor | None]) -> None:
        """For each table, None or each id's row, where -1 marks a pruned one."""
        if index_remapping and len(index_remapping) != len(self._rows):
            raise ValueError(
                f"index_remapping has {len(index_remapping)} entries for {len(self._rows)} tables"
            )
        counts = [0 if each is None else len(each) for each in index_remapping]
        starts, flat = starts_of(counts), self._tensor([], self.indices_dtype)
        given = [each.to(flat) for each in index_remapping if each is not None]
        self._register(index_remappings_array=torch.cat([flat, *given]))
        heights = [count or block[1] for count, block in zip(counts, self._blocks, strict=False)]
        self._record(
            torch.int64,
            index_remappings_array_offsets=starts if counts else [],
            original_rows_per_table=self._by_feature(heights) if counts else [],
        )
        pairs = zip(self._rows, counts or [0] * len(self._rows), strict=True)
        layout = self._layout([rows._replace(is_remapped=count > 0) for rows, count in pairs])
        spans = [span for span in zip(starts, counts, strict=False) if span[1]]
        result_type = type_name(self._result_type)
        self._is_remapped = bool(spans)
        self._description = Description(
            layout, self._blocks, self._bounds, result_type, spans
        ).text()

    def get_feature_num_per_table(self) -> list[int]:
        return [len(names) for names in self.feature_names_per_table or []]


def _rows(name: str, dim: int, kind: SparseType) -> Rows:
    dtype = chosen("SparseType", kind, ROW_TYPES)
    if dim * kind.bit_rate() % 8:
        raise ValueError(f"table {name} has {dim} {dtype} codes to a row, which is no whole byte")
    return Rows(dtype, "tbe", int(dim))


def _forms(tensors: Sequence[Tensor | None]) -> str:
    return " and ".join(f"{type_name(t.dtype)}{list(t.shape)}" for t in tensors if t is not None)
