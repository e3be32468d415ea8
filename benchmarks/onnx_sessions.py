"""ONNX Runtime as a peer, on a graph of a few nodes."""

from collections.abc import Callable
from typing import Any

import onnx
import onnxruntime
from numpy.typing import NDArray


def model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)


def session_call(model: onnx.ModelProto, x: NDArray[Any], threads: int) -> Callable[[], object]:
    """A session that holds the weights, which it packs once, called below its Python wrapper."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    outputs, inputs = [model.graph.output[0].name], {model.graph.input[0].name: x}
    run = session._sess.run
    return lambda: run(outputs, inputs, None)[0]
