"""Exported programs against ONNX Runtime and Inductor, and DLRMv2 against eager PyTorch."""

import functools
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import torch._inductor.config
from onnxruntime.quantization import quantize_dynamic

import dispatch.torch

from .. import public_models
from ..harness import Contest, Cost, Row, close, on_threads
from .costs import seconds_in_new_process

MODELS = {
    "torchfm's DeepFM": public_models.torchfm_deepfm,
    "DeepCTR-Torch's DeepFM": public_models.deepctr_deepfm,
    "user tower": public_models.user_tower,
}
START = """
import sys, time, numpy
start = time.perf_counter()
import dispatch
dispatch.Program.load(sys.argv[1])(numpy.zeros((1, 39), "float32"))
print(time.perf_counter() - start)
"""


def rows() -> Iterator[Row]:
    for name in MODELS:
        for dense in ("float32", "int8"):
            for batch in (1, 64, 2048):
                target = 1.1 if (dense, batch) == ("int8", 1) else 1.2
                contest = functools.partial(_against_compilers, name, dense, batch)
                yield Row(f"{name}, {dense}, batch {batch}", target, contest)
    for batch, target in ((1, 10), (100, 7.5)):
        yield Row(f"DLRMv2, int4 and int8, batch {batch}", target, functools.partial(_dlrm, batch))


def costs() -> Iterator[Cost]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.safetensors")
        _program("DeepCTR-Torch's DeepFM", "int8").save(path)
        seconds = seconds_in_new_process(START, str(path))
    yield Cost(
        "a program of 52 tables: import, load and call beyond NumPy's", seconds * 1e3, 150, "ms"
    )


@functools.lru_cache(maxsize=1)
def _model(name: str) -> public_models.Model:
    torch.manual_seed(0)
    return MODELS[name]()


@functools.lru_cache(maxsize=1)
def _program(name: str, dense: str) -> dispatch.Program:
    """The tables stay float32, as they do in ONNX Runtime."""
    model, arguments = _model(name)
    return dispatch.torch.export(model, arguments(8), dense=dense)


@functools.lru_cache(maxsize=1)
def _exported(name: str) -> bytes:
    model, arguments = _model(name)
    example, file = arguments(8), io.BytesIO()
    names = [f"input{number}" for number in range(len(example))]
    free = {name: {0: "batch"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, example, file, input_names=names, dynamic_axes=free, dynamo=False)
    return file.getvalue()


@functools.lru_cache(maxsize=1)
def _onnx_model(name: str, dense: str) -> bytes:
    if dense == "float32":
        return _exported(name)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(_exported(name))
        # Without VNNI, full-range weights saturate its sums. The speed is the same.
        quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], reduce_range=True)
        return path.read_bytes()


@functools.lru_cache(maxsize=2)
def _session(name: str, dense: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(_onnx_model(name, dense), options, ["CPUExecutionProvider"])


def _compiled(model: Any, example: Any, threads: int) -> Any:
    """Frozen, and for just these shapes."""
    torch.compiler.reset()
    compiled = torch.compile(model, dynamic=False)
    with on_threads(threads), torch._inductor.config.patch(freezing=True):
        compiled(*example)
    return compiled


def _batches(arguments: Callable[[int], Any], batch: int) -> list[Any]:
    return [arguments(batch) for _ in range(max(8, 2048 // batch))]


def _against_compilers(name: str, dense: str, batch: int, threads: int) -> Contest:
    model, arguments = _model(name)
    program, session = _program(name, dense), _session(name, dense, threads)
    tensors = _batches(arguments, batch)
    arrays = [[tensor.numpy() for tensor in inputs] for inputs in tensors]

    def run_session(feed: dict[str, Any]) -> Any:
        return session.run(None, feed)[0]

    feeds = ({f"input{number}": x for number, x in enumerate(inputs)} for inputs in arrays)
    peers = {"onnxruntime": [functools.partial(run_session, feed) for feed in feeds]}
    if dense == "float32":
        compiled = _compiled(model, tensors[0], threads)
        peers["inductor"] = [functools.partial(compiled, *inputs) for inputs in tensors]
    ours = [functools.partial(program, *inputs) for inputs in arrays]
    return Contest(ours, peers, close(1e-4 if dense == "float32" else 0.1))


@functools.lru_cache(maxsize=1)
def _dlrm_and_program() -> Any:
    torch.manual_seed(0)
    model, arguments = public_models.dlrm_v2()
    dense, *bags = arguments(8)
    example = dense, public_models.keyed(*bags)
    program = dispatch.torch.export(model, example, dtype="int4", dense="int8", method="minmax")
    return model, arguments, program


def _dlrm(batch: int, threads: int) -> Contest:
    model, arguments, program = _dlrm_and_program()
    batches = _batches(arguments, batch)

    def calls(function: Any) -> list[Callable[[], Any]]:
        def run(dense: Any, *bags: Any) -> Any:
            return function(dense, public_models.keyed(*bags))

        return [functools.partial(run, *inputs) for inputs in batches]

    return Contest(calls(program), {"torch": calls(model)}, close(0.1))
