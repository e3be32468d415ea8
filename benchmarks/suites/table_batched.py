"""Table-batched inference and training against FBGEMM."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

import dispatch

from ..data import index_batches
from ..fbgemm_tables import bare_lookup, inference_pair, training_pair
from ..harness import Contest, Row, close
from ..touch import touch_rows

TABLES, ROWS, DIM, LENGTH = 26, 200_000, 64, 8
OP = "table_batched_embedding_bag"


class Shape(NamedTuple):
    batch: int
    tables: int = TABLES
    rows: int = ROWS
    dim: int = DIM
    length: int = LENGTH


def rows() -> Iterator[Row]:
    for bits in (8, 4):
        name = f"{TABLES} x int{bits}[{ROWS}, {DIM}], bags of {LENGTH}, batch"
        for batch, target in ((1, 6), (32, 1.5), (1024, 1.4)):
            yield Row(f"{name} {batch}", target, functools.partial(_inference, bits, batch, False))
        yield Row(f"{name} 1, unchecked peer", 1, functools.partial(_inference, bits, 1, True))
    for shape in (Shape(1024), Shape(800, 19, 250_000, 80, 7)):
        name = (
            f"{shape.tables} x float32[{shape.rows}, {shape.dim}], batch {shape.batch},"
            " forward and row-wise Adagrad"
        )
        yield Row(name, 2.2, functools.partial(_training, shape, False), limit_target=0.8)
        yield Row(f"{name}, zipf", 1, functools.partial(_training, shape, True))


@functools.lru_cache(maxsize=1)
def _tables(bits: int) -> tuple[dispatch.TableGroup, Any]:
    return inference_pair([ROWS] * TABLES, DIM, bits)


def _batches(shape: Shape, zipf: bool = False) -> tuple[list[Any], Any]:
    count = shape.tables * shape.batch * shape.length
    batches = index_batches(shape.rows, count, max(16, 4096 // shape.batch), zipf)
    offsets = np.arange(0, count + 1, shape.length, dtype=np.int32)
    return [ids.astype(np.int32) for ids in batches], offsets


def _inference(bits: int, batch: int, is_bare: bool, threads: int) -> Contest:
    group, module = _tables(bits)
    batches, offsets = _batches(Shape(batch))
    inputs = [(torch.tensor(ids), torch.tensor(offsets)) for ids in batches]
    if is_bare:
        operator, arguments = bare_lookup(module, *inputs[0])
        peer = [functools.partial(operator, **{**arguments, "indices": ids}) for ids, _ in inputs]
    else:
        peer = [functools.partial(module.forward, *pair) for pair in inputs]
    return Contest(
        ours=[functools.partial(dispatch.call, OP, group, ids, offsets) for ids in batches],
        peers={"fbgemm operator" if is_bare else "fbgemm": peer},
        agree=close(1e-5),
        limits=touch_rows(group.arrays(), batches, LENGTH, DIM) if threads == 1 else (),
    )


@functools.lru_cache(maxsize=1)
def _trained_tables(tables: int, rows: int, dim: int) -> tuple[dispatch.TableGroup, Any]:
    return training_pair(tables, rows, dim, lr=0.01)


def _training(shape: Shape, zipf: bool, threads: int) -> Contest:
    group, module = _trained_tables(shape.tables, shape.rows, shape.dim)
    # An earlier race left the two sides after different numbers of steps.
    for table, tensor, (state,) in zip(
        group.tables, module.split_embedding_weights(), module.split_optimizer_states(), strict=True
    ):
        table.data[...] = tensor.numpy()
        state.zero_()
    optimizer = dispatch.optim.RowwiseAdagrad(0.01)
    batches, offsets = _batches(shape, zipf)
    grad = np.random.default_rng(2).standard_normal(
        (shape.batch, shape.tables * shape.dim), np.float32
    )
    their_grad, their_offsets = torch.tensor(grad), torch.tensor(offsets).long()

    def ours(ids: Any) -> Any:
        dispatch.call(OP, group, ids, offsets)
        dispatch.call("table_batched_update", group, ids, offsets, grad, optimizer)
        return group.tables[-1].data

    def theirs(ids: Any) -> Any:
        with torch.inference_mode(False):
            module(ids, their_offsets).backward(their_grad)
        return last_table

    reads, writes = (
        touch_rows(group.arrays(), batches, shape.length, shape.dim, flag) for flag in (False, True)
    )
    limits = [
        [lambda pair=pair: [touch() for touch in pair] for pair in zip(*both, strict=True)]
        for both in zip(reads, writes, strict=True)
    ]
    last_table = module.split_embedding_weights()[-1]
    return Contest(
        ours=[functools.partial(ours, ids) for ids in batches],
        peers={"fbgemm": [functools.partial(theirs, torch.tensor(ids).long()) for ids in batches]},
        agree=close(1e-5),
        limits=limits if threads == 1 else (),
    )
