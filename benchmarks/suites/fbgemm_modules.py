"""The stand-in's three table-batched modules against FBGEMM's own, with the same arguments."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from fbgemm_gpu import split_embedding_configs as their_types
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as their_inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as their_training

from dispatch.torch.fbgemm import enums, inference, split, trained
from dispatch.torch.fbgemm.enums import ComputeDevice, EmbeddingLocation

from ..harness import Contest, Row, close

TABLES, DIM, LENGTH, BATCHES = 8, 64, 5, 16
# Data-parallel tables, which are the dense module's, are small.
ROWS = {"split": 100_000, "dense": 500, "int8": 100_000}


def rows() -> Iterator[Row]:
    for kind, height in ROWS.items():
        for batch in (16, 1024):
            name = f"{kind} module, {TABLES} tables of [{height}, {DIM}], {batch} bags of {LENGTH}"
            yield Row(name, 1, functools.partial(_contest, kind, batch))


def _module(kind: str, is_ours: bool) -> Any:
    types, shape = enums if is_ours else their_types, (ROWS[kind], DIM)
    if kind == "int8":
        make = (inference if is_ours else their_inference).IntNBitTableBatchedEmbeddingBagsCodegen
        specs: Any = [("table", *shape, types.SparseType.INT8, EmbeddingLocation.HOST)] * TABLES
        module = make(specs, device="cpu", output_dtype=types.SparseType.FP32)
        module.initialize_weights()
        torch.manual_seed(0)
        for codes, scales, _ in module.split_embedding_weights_with_scale_bias(2):
            codes.random_(256), scales.fill_(0.01)
        return module
    if kind == "dense":
        make = (trained if is_ours else their_training).DenseTableBatchedEmbeddingBagsCodegen
        module = make([shape] * TABLES, use_cpu=True)
    else:
        make = (split if is_ours else their_training).SplitTableBatchedEmbeddingBagsCodegen
        specs = [(*shape, EmbeddingLocation.HOST, ComputeDevice.CPU)] * TABLES
        module = make(specs, optimizer=types.EmbOptimType.EXACT_ROWWISE_ADAGRAD, device="cpu")
    torch.manual_seed(0)
    module.init_embedding_weights_uniform(-1, 1)
    return module


def _contest(kind: str, batch: int, threads: int) -> Contest:
    """A look-up, and for the trained modules its backward."""
    dtype = torch.int32 if kind == "int8" else torch.int64
    batches = torch.randint(ROWS[kind], (BATCHES, TABLES * batch * LENGTH), dtype=dtype)
    offsets = torch.arange(TABLES * batch + 1, dtype=dtype) * LENGTH
    grad = torch.randn(batch, TABLES * DIM)

    def train(module: Any, ids: Any) -> Any:
        with torch.inference_mode(False):
            module.zero_grad()
            module(ids, offsets).backward(grad)
        return module.weights.grad if kind == "dense" else module.weights_host.detach()

    def serve(module: Any, ids: Any) -> Any:
        return module(ids, offsets)

    ours, theirs = (
        [functools.partial(serve if kind == "int8" else train, module, ids) for ids in batches]
        for module in (_module(kind, True), _module(kind, False))
    )
    return Contest(ours, {"FBGEMM": theirs}, close(1e-4))
