"""`linear`, as a user calls it."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dispatch
import support
from dispatch import Table, pack
from dispatch.ops import gemm, gemm_int8, linear
from dispatch.ops.products.linear import SPEC
from dispatch.plugin import Arguments
from dispatch.tables.dense import layer_weight
from dispatch.workloads.call_schema import call_schema
from dispatch.workloads.synthesize import synthesize
from support.examples import examples

ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid", "tanh")


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def relative_error(found, true):
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.mark.parametrize(
    ("dtype", "most"), [("float32", 1e-6), ("float16", 3e-4), ("bfloat16", 3e-3), ("int8", 0.016)]
)
def test_the_error_of_each_packed_type(backend, rng, dtype, most):
    x, w, bias = floats(rng, 30, 624), floats(rng, 400, 624), floats(rng, 400)
    # Neither a row's size nor a column's may cost the others precision.
    rows, columns = (np.float32(10) ** rng.integers(-2, 3, count) for count in ((30, 1), 400))
    found = linear(x * rows, pack(w.T * columns, dtype)) / rows / columns + bias
    assert relative_error(found, x.astype(float) @ w.T + bias) < most


@examples(40)
@given(seed=st.integers(0, 999), m=st.integers(1, 20), n=st.integers(1, 70), k=st.integers(1, 99))
def test_int8_is_the_documented_arithmetic_in_every_bit(cpu_backend, seed, m, n, k):
    rng = np.random.default_rng(seed)
    x, bias = floats(rng, m, k) + rng.choice(np.float32([-9, 0, 9]), (m, 1)), floats(rng, n)
    weight = pack(rng.standard_t(rng.choice([1, 30]), (k, n)) + rng.choice([-5, 0, 5]), "int8")
    wanted = []
    for row in x:
        low, high = min(row.min(), np.float32(0)), max(row.max(), np.float32(0))
        step = (high - low) / 255
        zero = int(np.rint(-low * (1 / step)))
        codes = np.clip(np.rint(row * (1 / step)).astype(int) + zero, 0, 255)
        sums = (codes - zero) @ weight.codes(0, n).astype(int)
        wanted.append(sums.astype(np.float32) * weight.scales[:n] * step + bias)
    for name in ("numpy", cpu_backend):
        np.testing.assert_array_equal(linear(x, weight, bias, backend=name), wanted)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_no_row_depends_on_the_rest_of_its_batch(cpu_backend, rng, dtype, activation):
    x, weight, bias = floats(rng, 23, 77), pack(floats(rng, 77, 50), dtype), floats(rng, 50)
    x[3, 76], x[4] = np.nan, 1e6 * x[4]
    options = {"activation": activation, "backend": cpu_backend}
    together = linear(x, weight, bias, **options)
    np.testing.assert_array_equal(together, [linear(row, weight, bias, **options) for row in x])
    assert np.isnan(together).sum(axis=1).tolist() == [0, 0, 0, 50] + [0] * 19


def test_int8_turns_an_infinite_row_into_nan(backend):
    x = np.float32([[1, np.inf], [-np.inf, 1], [0, 255]])
    found = linear(x, pack([[0.0], [126]], "int8"), activation="relu")
    np.testing.assert_array_equal(found, [[np.nan], [np.nan], [255 * 126]])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_activations_are_those_of_pytorch(backend, rng, activation):
    torch = support.optional_module("torch")
    x, w, bias = (torch.from_numpy(floats(rng, *shape)) for shape in ((2, 9, 6), (21, 6), (21,)))
    functional = torch.nn.functional
    wanted = getattr(functional, activation)(functional.linear(x, w, bias))
    np.testing.assert_allclose(linear(x, w, bias, activation=activation), wanted, atol=3e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "int2"])
@pytest.mark.parametrize("rows", [1, 7, 40])
def test_a_table_is_read_in_place_for_the_values_that_it_holds(cpu_backend, rng, dtype, rows):
    table, x = Table.from_array(floats(rng, 200, 1030), dtype), floats(rng, rows, 1030)
    linear(x, table, backend=cpu_backend)
    tracemalloc.start()
    found = linear(x, table, backend=cpu_backend)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < found.nbytes + table.nbytes // 4
    assert relative_error(found, x.astype(float) @ table.to_array().T) < 1e-6


@pytest.mark.parametrize("outputs", [1, 40])
@pytest.mark.parametrize("dense", ["float32", "bfloat16", "int8"])
def test_repeated_calls_on_slices_of_wider_matrices(cpu_backend, rng, dense, outputs):
    weights = [layer_weight(floats(rng, outputs, 128), dense) for _ in range(2)]
    wide, bias = floats(rng, 30, 150), floats(rng, outputs)
    for turn in range(60):
        x, weight = wide[: 16 + turn % 15, 5:133], weights[turn % 2]
        results = np.zeros((len(x), outputs + 3), np.float32)
        linear(x, weight, bias, activation="tanh", out=results[:, 2:-1], backend=cpu_backend)
        wanted = linear(x, weight, bias, activation="tanh", backend="numpy")
        np.testing.assert_allclose(results, np.pad(wanted, ((0, 0), (2, 1))), atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "stored"),
    [
        ((400, 624), "<PackedMatrix scaled int8[624, 400]"),
        ((64, 64), "<PackedMatrix scaled int8[64, 64]"),
        ((512, 13), "<PackedMatrix float32[13, 512]"),
        ((10, 784), "<PackedMatrix float32[784, 10]"),
        ((32, 64), "<PackedMatrix float32[64, 32]"),
        ((1, 400), "<Table float32[1, 400]"),
    ],
)
def test_small_layers_stay_float32(shape, stored):
    assert repr(layer_weight(np.ones(shape), "int8")).startswith(stored)


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_the_other_products_refuse_what_is_packed_for_linear(backend, dtype):
    a = np.ones((2, 8), np.int8)
    for _ in range(40):  # A repeated call must not take it for a plain matrix either.
        gemm_int8(a, pack(a.T))
        gemm(a.astype(np.float32), pack(a.T.astype(np.float16)))
    for product, left in ((gemm_int8, a), (gemm, a.astype(np.float32))):
        with pytest.raises(TypeError, match=f"{dtype}, which only `linear`"):
            product(left, pack(np.ones((8, 2)), dtype))


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_the_tuner_can_make_up_such_a_weight(cpu_backend, rng, dtype):
    arguments = Arguments(floats(rng, 3, 40), pack(floats(rng, 40, 20), dtype))
    made_up = synthesize(SPEC, call_schema(SPEC, SPEC.prepare, arguments, {}))
    assert SPEC.examine(made_up)[0] == SPEC.examine(arguments)[0]
    assert f"packed_{dtype}_{cpu_backend}" in str(dispatch.explain("linear", *arguments.args))
