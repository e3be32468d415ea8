"""FBGEMM's table-batched modules, and our groups over the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation

import dispatch
from dispatch.tables.storage import own_copy

from .data import repeated

SPARSE_TYPES = {8: SparseType.INT8, 4: SparseType.INT4, 2: SparseType.INT2}


def inference_pair(rows: Sequence[int], dim: int, bits: int) -> tuple[dispatch.TableGroup, Any]:
    """Random quantized tables. Ours are copies in own storage."""
    specs = [
        (str(t), count, dim, SPARSE_TYPES[bits], EmbeddingLocation.HOST)
        for t, count in enumerate(rows)
    ]
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        specs, device="cpu", output_dtype=SparseType.FP32
    )
    module.initialize_weights()
    rng = np.random.default_rng(0)
    tables = []
    for packed, _ in module.split_embedding_weights(split_scale_shifts=False):
        block = rng.integers(0, 256, (min(len(packed), 1 << 14), packed.shape[1]), np.uint8)
        spread = rng.uniform(0.05, 0.1, (len(block), 1))
        block[:, :4] = (spread * [2 / (2**bits - 1), -1]).astype(np.float16).view(np.uint8)
        data = repeated(block, len(packed))
        packed.numpy()[...] = data
        tables.append(dispatch.Table.from_packed(data, bits, dim, "tbe"))
    return dispatch.TableGroup(tables), module


def bare_lookup(module: Any, indices: Any, offsets: Any) -> tuple[Any, dict[str, Any]]:
    """The operator inside the inference module and its arguments, without the bounds check."""
    name = "int_nbit_split_embedding_codegen_lookup_function"
    operator, arguments = getattr(torch.ops.fbgemm, name), {}
    setattr(torch.ops.fbgemm, name, lambda **given: arguments.update(given))
    try:
        module(indices, offsets)
    finally:
        setattr(torch.ops.fbgemm, name, operator)
    return operator.default, arguments


def training_pair(tables: int, rows: int, dim: int, lr: float) -> tuple[dispatch.TableGroup, Any]:
    """float32 tables under exact row-wise Adagrad."""
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, dim, EmbeddingLocation.HOST, training.ComputeDevice.CPU)] * tables,
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=lr,
        device="cpu",
    )
    block = np.random.default_rng(0).standard_normal((1 << 14, dim), np.float32)
    weights = repeated(block, rows)
    for tensor in module.split_embedding_weights():
        tensor.numpy()[...] = weights
    return dispatch.TableGroup([own_copy(weights) for _ in range(tables)]), module
