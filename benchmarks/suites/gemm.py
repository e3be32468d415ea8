"""`gemm` and `gemm_int8` against ONNX Runtime and OpenBLAS.

The limit is the float32 FMA peak, or for one float row a loop that only reads `b`.
"""

import ctypes
import functools
import operator
import platform
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import dispatch
from dispatch.tuning.timing import race

from ..backends import chosen_backend
from ..harness import Contest, Cost, Row, close, identical
from ..native import compiled
from ..onnx_sessions import model_of, session_call
from ..touch import touch_bytes

IS_X86 = platform.machine() == "x86_64"
PACKED_TARGETS = {1: 1.1, 4: 1.1, 16: 1.05, 64: 1.0, 256: 1.0}
PACKED = [(m, width) for width in (512, 1024) for m in PACKED_TARGETS]
# The shapes of `a` and `b`, and whether `b` is a transposed view.
UNPACKED = [
    *(((side, side), (side, side), False) for side in (1, 3, 8, 16, 31, 48, 64, 127, 256, 600)),
    *(
        ((m, width), (width, width), transposed)
        for width in (30, 127, 512, 1000)
        for m in (1, 3, 15)
        for transposed in (False, True)
    ),
    *(((m, k), (k, n), False) for m, n, k in ((2000, 1, 63), (1, 1, 4000), (500, 500, 3))),
    ((2000, 16), (16, 7), False),
    ((7, 2000), (2000, 7), False),
    ((255,), (255, 255), False),
    ((64, 8, 8), (64, 8, 8), False),
    ((16, 27, 64), (16, 64, 27), True),
    ((8, 32, 128), (128, 128), False),
]


def rows() -> Iterator[Row]:
    for m, width in PACKED:
        name = f"packed, M {m}, N = K = {width}"
        yield Row(name, PACKED_TARGETS[m], functools.partial(packed, m, width))
    yield Row("1024 cubed, our own kernel", 0.95, functools.partial(cubed, 1024))
    for peer_type in ("int8", "uint8"):
        for m, width in (*PACKED, (1024, 1024)):
            name = f"int8, M {m}, N = K = {width}, against uint8 x {peer_type}"
            yield Row(name, 1.0, functools.partial(int8, m, width, peer_type))


def costs() -> Iterator[Cost]:
    excess, shapes = max((excess_over_numpy(*shapes), shapes) for shapes in UNPACKED)
    worst = f"{shapes[0]} @ {shapes[1]}{', transposed' * shapes[2]}"
    yield Cost(f"time beyond 1.05 x `a @ b`, worst of {len(UNPACKED)}", excess, 2, "µs", worst)


def packed(m: int, width: int, threads: int) -> Contest:
    a, b = _floats((m, width), (width, width))
    panels = dispatch.pack(b)
    is_memory_bound = m == threads == 1
    return Contest(
        ours=[functools.partial(dispatch.call, "gemm", a, panels)],
        peers={
            "onnxruntime": [_onnx("MatMul", a, [b], np.float32, threads)],
            "openblas": [functools.partial(operator.matmul, a, b)],
        },
        agree=close(1e-5),
        limits=touch_bytes(panels.data, 4 * width)
        if is_memory_bound
        else [[_fma_peak(m * width * width // threads)]],
    )


def cubed(side: int, threads: int) -> Contest:
    a, b = _floats((side, side), (side, side))
    return Contest(
        ours=[functools.partial(dispatch.call, "gemm", a, b, backend=chosen_backend())],
        peers={"openblas": [functools.partial(operator.matmul, a, b)]},
        agree=close(1e-5),
        limits=[[_fma_peak(side**3 // threads)]],
    )


def int8(m: int, width: int, peer_type: str, threads: int) -> Contest:
    """The peer is fastest on int8 weights. Those fit 7 bits here, or without VNNI it saturates."""
    rng = np.random.default_rng(0)
    a = rng.integers(0, 256, (m, width), np.uint8)
    largest, zero_point = (64, 0) if peer_type == "int8" else (128, 128)
    b = rng.integers(-largest, largest, (width, width))
    signed = dispatch.pack(b.astype(np.int8))
    constants = [
        (b + zero_point).astype(peer_type),
        np.array(119, np.uint8),
        np.array(zero_point, peer_type),
    ]
    return Contest(
        ours=[functools.partial(dispatch.call, "gemm_int8", a, signed, 119)],
        peers={"onnxruntime": [_onnx("MatMulInteger", a, constants, np.int32, threads)]},
        agree=identical,
        limits=[[_fma_peak(m * width * width // threads)]],
    )


def excess_over_numpy(
    a_shape: tuple[int, ...], b_shape: tuple[int, ...], transposed: bool
) -> float:
    """In microseconds, with each library on the threads that it chooses."""
    a, b = _floats(a_shape, b_shape)
    b = np.ascontiguousarray(b.mT).mT if transposed else b
    contestants = {"ours": [lambda: dispatch.call("gemm", a, b)], "numpy": [lambda: a @ b]}
    # Differences within short races, since the machine drifts by more than the bound allows.
    races = [race(contestants, rounds=3, turn_seconds=0.0005) for _ in range(15)]
    return 1e6 * statistics.median(r["ours"].median - 1.05 * r["numpy"].median for r in races)


def _floats(*shapes: tuple[int, ...]) -> list[NDArray[np.float32]]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def _fma_peak(count: int) -> Callable[[], object]:
    library = compiled("fma.c", *(("-march=native",) if IS_X86 else ()))
    return functools.partial(library.multiply_add, ctypes.c_int64(count))


def _onnx(
    op: str, a: NDArray[Any], constants: list[NDArray[Any]], result: type, threads: int
) -> Callable[[], object]:
    helper = onnx.helper
    names = [f"constant{position}" for position in range(len(constants))]
    graph = helper.make_graph(
        [helper.make_node(op, ["a", *names], ["c"])],
        op,
        [helper.make_tensor_value_info("a", helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)],
        [
            helper.make_tensor_value_info(
                "c", helper.np_dtype_to_tensor_dtype(np.dtype(result)), None
            )
        ],
        list(map(onnx.numpy_helper.from_array, constants, names)),
    )
    return session_call(model_of(graph), a, threads)
