"""The codec that TorchRec narrows its collectives with, in FBGEMM's bits."""

from __future__ import annotations

import dataclasses
import enum
import warnings

import torch
from torch import Tensor

from ...arrays.tensors import untraced
from ..calls import call
from .enums import SparseType

_HALVES = (SparseType.FP16, SparseType.BF16)
_PARAMETER_BYTES = 8  # After each row of INT8: its float32 scale and bias.
# FP8 is PyTorch's E4M3 with an exponent that is 8 lower, and without that type's top binade.
_FP8_FACTOR, _FP8_MOST = 256.0, 240.0


class RoundingMode(enum.IntEnum):
    __module__ = "fbgemm_gpu.triton.common"
    nearest, floor, even, stochastic, ceil = range(5)


@dataclasses.dataclass
class QuantizationContext:
    """INT8 gives each `row_dim` values a scale and a bias. The other fields describe MX4."""

    row_dim: int = 32
    row_dim_quant: int = -1
    mx_group_size: int = 32
    rounding_mode: RoundingMode | None = RoundingMode.even
    padded_dim_sum_per_rank: list[int] | None = None


class QuantizedCommCodec:
    """FP32, FP16, BF16, FP8 or INT8. The floats stop at their largest value, and keep a NaN."""

    def __init__(
        self,
        comm_precision: SparseType,
        loss_scale: float | None = None,
        row_dim: int | None = None,
        is_fwd: bool = True,  # It chooses between the two formats of row-wise FP8.
        rounding_mode: RoundingMode | None = None,
        output_dtype: SparseType | None = None,
    ) -> None:
        if comm_precision not in (SparseType.FP32, *_HALVES, SparseType.FP8, SparseType.INT8):
            raise NotImplementedError(f"dispatch has no codec for comm_precision={comm_precision}")
        if comm_precision is SparseType.FP8 and row_dim is not None and row_dim > 0:
            raise NotImplementedError("dispatch has no row-wise FP8; leave out row_dim")
        self._comm_precision = comm_precision
        self._loss_scale = loss_scale if comm_precision in _HALVES else None
        idle = {
            "loss_scale": loss_scale != self._loss_scale,
            "row_dim": row_dim is not None,
            "rounding_mode": rounding_mode is not None,
            "output_dtype": output_dtype not in (None, SparseType.FP32),
        }
        for name in filter(idle.__getitem__, idle):
            message = f"{name} has no effect with comm_precision={comm_precision}, as in FBGEMM"
            warnings.warn(message, stacklevel=2)

    @property
    def quantized_dtype(self) -> torch.dtype:
        return self._comm_precision.as_dtype()

    def create_context(self) -> QuantizationContext:
        return QuantizationContext(-1 if self._comm_precision is SparseType.FP8 else 32)

    def encode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        if self._comm_precision is SparseType.INT8:
            ctx = _context_for(input_tensor.numel(), ctx)
            ctx.row_dim_quant = ctx.row_dim + _PARAMETER_BYTES
            rows = input_tensor.reshape(-1, ctx.row_dim)
            return _on_kernel("quantize_rowwise", rows)
        if self._comm_precision is SparseType.FP8:
            scaled = (input_tensor.float() * _FP8_FACTOR).clamp(-_FP8_MOST, _FP8_MOST)
            return scaled.to(torch.float8_e4m3fn).view(torch.uint8)
        if self._comm_precision is SparseType.FP32:
            return input_tensor
        scaled = input_tensor.float()
        if self._loss_scale is not None:
            scaled = scaled * self._loss_scale
        most = torch.finfo(self.quantized_dtype).max
        return scaled.clamp(-most, most).to(self.quantized_dtype)

    def decode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        if self._comm_precision is SparseType.INT8:
            width = _context_for(0, ctx).row_dim + _PARAMETER_BYTES
            return _on_kernel("dequantize_rowwise", input_tensor.reshape(-1, width))
        if self._comm_precision is SparseType.FP8:
            return input_tensor.view(torch.float8_e4m3fn).float() / _FP8_FACTOR
        if self._comm_precision is SparseType.FP32:
            return input_tensor
        if self._loss_scale is not None:
            input_tensor = input_tensor / self._loss_scale
        return input_tensor.float()

    def calc_quantized_size(self, input_len: int, ctx: QuantizationContext | None = None) -> int:
        if self._comm_precision is not SparseType.INT8:
            return input_len
        return input_len + input_len // _context_for(input_len, ctx).row_dim * _PARAMETER_BYTES

    def padded_size(
        self,
        input_tensor: Tensor,
        dim_per_rank: list[int],
        my_rank: int,
        qcomm_ctx: QuantizationContext,
    ) -> tuple[int, int]:
        """The width to send, and how much of that is padding, which only MX4 needs."""
        return input_tensor.shape[1], 0


def _context_for(count: int, context: QuantizationContext | None) -> QuantizationContext:
    if context is None:
        raise ValueError("INT8 needs the ctx that create_context() gives")
    if count % context.row_dim:
        raise ValueError(f"INT8 sends rows of {context.row_dim} values, but there are {count}")
    return context


@untraced
def _on_kernel(op: str, rows: Tensor) -> Tensor:
    """Flat, and in PyTorch's own memory, since TorchRec may free it by resizing."""
    result: Tensor = call(op, rows, (rows,), {})
    return result.flatten().clone()
