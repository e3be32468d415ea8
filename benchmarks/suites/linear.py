"""`linear` against ONNX Runtime and PyTorch, on the layers of ranking and language models."""

import copy
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic

import dispatch
from dispatch.tables.dense import layer_weight
from dispatch.torch import convert

from ..harness import Contest, Row, close
from ..onnx_sessions import model_of, session_call
from ..touch import touch_bytes

# Inputs and outputs.
LAYERS = ((624, 400), (256, 128), (367, 201), (1024, 1024))
VOCABULARY, WIDTH = 50_257, 768


def rows() -> Iterator[Row]:
    for inputs, outputs in LAYERS:
        for m in (1, 8, 64, 512):
            make = functools.partial(layer, "int8", m, inputs, outputs)
            yield Row(f"int8, M {m}, {inputs} to {outputs}", 1.2, make)
    for inputs, outputs in (*LAYERS[:2], (400, 1)):
        for m in (1, 64, 2048):
            make = functools.partial(layer, "float32", m, inputs, outputs)
            yield Row(f"float32, M {m}, {inputs} to {outputs}", 1.0, make)
    # Without the instruction it saves only memory, so it should just keep pace.
    x, w, _ = _operands(100, 1024, 1024)
    has_instruction = "bf16" in dispatch.explain("linear", x, dispatch.pack(w.T, "bfloat16")).kernel
    for m in (100, 512):
        name = f"bfloat16, M {m}, 1024 to 1024, {'with' if has_instruction else 'without'} bf16"
        yield Row(name, 1.7 if has_instruction else 0.9, functools.partial(bfloat16, m))
    for m, target in ((1, 4.0), (64, 1.0)):
        name = f"an int8 table of [{VOCABULARY:,}, {WIDTH}], M {m}"
        yield Row(name, target, functools.partial(output_layer, m))
    for dense in ("float32", "int8"):
        for m in (1, 64, 2048):
            name = f"convert(dense={dense!r}) on layers of 624, 400, 400, 400 and 1, M {m}"
            yield Row(name, 1.0, functools.partial(converted, dense, m))


def layer(dense: str, m: int, inputs: int, outputs: int, threads: int) -> Contest:
    """With bias and ReLU. For int8, the peer is what `quantize_dynamic` makes by default."""
    x, w, bias = _operands(m, inputs, outputs)
    weight, true = layer_weight(w, dense), np.maximum(x @ w.T + bias, 0)

    def agree(ours: Any, theirs: Any) -> None:
        # Without VNNI the peer's int8 sums saturate, so each is held to the true result.
        close(0.03 if dense == "int8" else 1e-5)(ours, true)
        close(0.3 if dense == "int8" else 1e-5)(theirs, true)

    return Contest(
        ours=[functools.partial(dispatch.ops.linear, x, weight, bias, activation="relu")],
        peers={"onnxruntime": [_onnx_layer(x, w, bias, dense == "int8", threads)]},
        agree=agree,
    )


def bfloat16(m: int, threads: int) -> Contest:
    x, w, bias = _operands(m, 1024, 1024)
    ours, floats = (
        [functools.partial(dispatch.ops.linear, x, dispatch.pack(w.T, dtype), bias)]
        for dtype in ("bfloat16", "float32")
    )
    return Contest(ours, {"our float32": floats}, close(0.01))


def output_layer(m: int, threads: int) -> Contest:
    x, w, _ = _operands(m, WIDTH, VOCABULARY)
    table = dispatch.Table.from_array(w, "int8")
    peer = functools.partial(torch.nn.functional.linear, *map(torch.from_numpy, (x, w)))
    return Contest(
        ours=[functools.partial(dispatch.ops.linear, x, table)],
        peers={"torch": [peer]},
        agree=close(0.02),
        limits=touch_bytes(table.data, table.data.shape[1]) if m == threads == 1 else (),
    )


def converted(dense: str, m: int, threads: int) -> Contest:
    torch.manual_seed(0)
    hidden = [(torch.nn.Linear(inputs, 400), torch.nn.ReLU()) for inputs in (624, 400, 400)]
    plain = torch.nn.Sequential(*itertools.chain(*hidden), torch.nn.Linear(400, 1)).eval()
    ours, x = convert(copy.deepcopy(plain), dense=dense), torch.randn(m, 624)
    # A single result may be near 0, so the margin is absolute.
    agree = functools.partial(torch.testing.assert_close, atol=0.01, rtol=0)
    return Contest([lambda: ours(x)], {"torch": [lambda: plain(x)]}, agree)


def _operands(m: int, inputs: int, outputs: int) -> tuple[NDArray[np.float32], ...]:
    rng = np.random.default_rng(0)
    shapes = (m, inputs), (outputs, inputs), outputs
    return tuple(rng.standard_normal(shape, np.float32) for shape in shapes)


def _onnx_layer(
    x: NDArray[Any], w: NDArray[Any], bias: NDArray[Any], is_int8: bool, threads: int
) -> Callable[[], object]:
    helper, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w"], ["product"]),
            helper.make_node("Add", ["product", "bias"], ["sum"]),
            helper.make_node("Relu", ["sum"], ["y"]),
        ],
        "layer",
        [helper.make_tensor_value_info("x", real, x.shape)],
        [helper.make_tensor_value_info("y", real, (len(x), len(w)))],
        list(map(onnx.numpy_helper.from_array, (w.T, bias), ("w", "bias"))),
    )
    model = model_of(graph)
    if is_int8:
        with tempfile.TemporaryDirectory() as folder:
            quantize_dynamic(model, path := Path(folder, "int8.onnx"))
            model = onnx.load(path)
    return session_call(model, x, threads)
