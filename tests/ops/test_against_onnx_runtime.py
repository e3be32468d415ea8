"""Affine quantization and integer products, byte for byte."""

import numpy as np
import pytest

import support
from dispatch import ops, pack


def run_node(op, inputs, outputs=("y",), **attributes):
    helper = support.optional_module("onnx.helper")
    onnxruntime = support.optional_module("onnxruntime")
    feeds = {f"input{position}": np.asarray(array) for position, array in enumerate(inputs)}
    graph = helper.make_graph(
        [helper.make_node(op, list(feeds), outputs, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def assert_same_bytes(ours, theirs):
    assert (ours.dtype, ours.shape, ours.tobytes()) == (
        theirs.dtype,
        theirs.shape,
        theirs.tobytes(),
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_per_tensor(backend, rng, dtype):
    scale, point = np.float32(0.037), np.array(21, dtype)
    ties = (np.arange(-300, 300) + 0.5) * scale
    x = np.r_[rng.standard_normal(50_000) * 3, ties, np.inf, -np.inf].astype(np.float32)
    (codes,) = run_node("QuantizeLinear", [x, scale, point])
    assert_same_bytes(ops.quantize_per_tensor(x, scale, point, dtype), codes)
    assert_same_bytes(
        ops.dequantize_per_tensor(codes, scale, point),
        *run_node("DequantizeLinear", [codes, scale, point]),
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("axis", "group", "shape"),
    [(0, 0, 6), (1, 0, 21), (-1, 0, 70), (1, 4, (6, 6, 70)), (2, 32, (6, 21, 3))],
)
def test_per_channel(backend, rng, dtype, axis, group, shape):
    x = rng.standard_normal((6, 21, 70), np.float32)
    params = (
        rng.uniform(0.005, 0.05, shape).astype(np.float32),
        rng.integers(0, 100, shape).astype(dtype),
    )
    (codes,) = run_node("QuantizeLinear", [x, *params], axis=axis, block_size=group)
    (values,) = run_node("DequantizeLinear", [codes, *params], axis=axis, block_size=group)
    assert_same_bytes(
        ops.quantize_per_channel(x, *params, axis, dtype, group_size=group or None), codes
    )
    assert_same_bytes(
        ops.dequantize_per_channel(codes, *params, axis, group_size=group or None), values
    )


@pytest.mark.parametrize("shift", [0, 0.7, 9, -9])
def test_choose_qparams(backend, rng, shift):
    x = rng.standard_normal(1000, np.float32) + np.float32(shift)
    codes, scale, point = run_node("DynamicQuantizeLinear", [x], ["y", "scale", "point"])
    assert ops.choose_qparams(x, "uint8") == (scale, point)
    assert_same_bytes(ops.quantize_per_tensor(x, *ops.choose_qparams(x, "uint8"), "uint8"), codes)


@pytest.mark.parametrize("on", ["numpy", "plugin"])
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("types", [("uint8", "uint8"), ("int8", "int8"), ("uint8", "int8")])
def test_matmul_integer(cpu_backend, rng, on, batch, types):
    def codes(dtype, *shape, bits=8):
        return (rng.integers(0, 2**bits, shape) - (dtype == "int8") * 2 ** (bits - 1)).astype(dtype)

    # Without VNNI, ONNX Runtime's int8 weights saturate unless they fit 7 bits.
    a, b = (
        codes(types[0], *batch, 13, 70),
        codes(types[1], *batch, 70, 37, bits=7 + (types[1] == "uint8")),
    )
    by_row, by_column = codes(types[0], 13), codes(types[1], *batch, *[1] * len(batch), 37)
    # It takes only one zero point for `a`, so each row gets a run of its own.
    rows = [
        run_node("MatMulInteger", [a[..., [row], :], b, by_row[row], by_column])[0]
        for row in range(13)
    ]
    for right in (b,) if batch else (b, pack(b)):
        ours = ops.gemm_int8(a, right, by_row, by_column, backend=on.replace("plugin", cpu_backend))
        assert_same_bytes(ours, np.concatenate(rows, axis=-2))
