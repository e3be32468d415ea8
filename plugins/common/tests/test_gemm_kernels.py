"""Every strategy, tile and block size of the CPU plugin's matrix products."""

import importlib
import itertools

import numpy as np
import pytest

import dispatch
from dispatch.plugin import Arguments, BackendError
from dispatch.runtime import registry
from dispatch.testing import arrangements


@pytest.fixture
def manifest(cpu_backend):
    return importlib.import_module(f"dispatch_{cpu_backend}.manifest")


def tiles(manifest, op):
    most_rows = manifest.MOST_ROWS[op].items()
    return [{"m0": m0, "n0": n0} for n0, most in most_rows for m0 in range(1, most + 1)]


def whole(rng, *shape, dtype=np.float32):
    return arrangements.before_a_guard_page(rng.integers(-9, 10, shape).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("strategy", ["native", "reshaped_only_rhs", "reshaped"])
def test_every_float_tile_at_every_edge(run, manifest, rng, strategy, dtype):
    for tile, extra in itertools.product(tiles(manifest, "gemm"), (-1, 0, 1, 8, 11, 16)):
        m, n = 5 * tile["m0"] + 1, 2 * tile["n0"] + extra
        a, b, bias = whole(rng, m, 13), whole(rng, 13, n, dtype=dtype), whole(rng, n)
        wanted = np.maximum(a.astype(int) @ b.astype(int) + bias, 0)
        blocks = {"kc": 8, "nc": 8 * manifest.LANES, "mc": 3 * tile["m0"]}
        for right in (b,) if strategy == "native" else (b, dispatch.pack(b)):
            arguments = Arguments(a, right, bias=bias, activation="relu")
            result = run("gemm", arguments, strategy=strategy, **blocks, **tile)
            assert (result == wanted).all(), (tile, n)


@pytest.mark.parametrize("features", [None, ()], ids=["as probed", "without a dot product"])
@pytest.mark.parametrize(("a_top", "b_top"), [(256, 128), (128, 128), (256, 64)])
def test_every_int8_tile_at_every_edge(run, manifest, rng, features, a_top, b_top):
    for tile, extra in itertools.product(tiles(manifest, "gemm_int8"), (-1, 0, 1, 8, 11, 16)):
        a = rng.integers(0, a_top, (5 * tile["m0"] + 1, 27), np.uint8)
        b = rng.integers(-b_top, b_top, (27, 2 * tile["n0"] + extra), np.int8)
        wanted = (a.astype(int) - 201) @ (b.astype(int) + 77)
        blocks = {"kc": 16, "nc": 8 * manifest.LANES, "mc": 3 * tile["m0"]}
        for right in (arrangements.before_a_guard_page(b), np.asfortranarray(b), dispatch.pack(b)):
            result = run("gemm_int8", Arguments(a, right, 201, -77), 1, features, **blocks, **tile)
            assert (result == wanted).all(), (tile, extra)


@pytest.mark.parametrize("features", [None, ()], ids=["as probed", "without a dot product"])
@pytest.mark.parametrize(("by_row", "by_column"), [(True, True), (True, False), (False, True)])
def test_zero_points_reach_every_block_and_thread(run, rng, features, by_row, by_column):
    a, b = rng.integers(-128, 128, (53, 131), np.int8), rng.integers(0, 256, (131, 283), np.uint8)
    a_zero = rng.integers(-128, 128, (53, 1), np.int8) if by_row else -128
    b_zero = rng.integers(0, 256, 283, np.uint8) if by_column else 255
    wanted = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
    for right in (b, np.asfortranarray(b), dispatch.pack(b)):
        for threads, config in ((3, {}), (1, {"kc": 48, "nc": 80, "mc": 20}), (1, {"m0": 1})):
            result = run(
                "gemm_int8", Arguments(a, right, a_zero, b_zero), threads, features, **config
            )
            assert (result == wanted).all(), config


@pytest.mark.parametrize("features", [None, ()], ids=["as probed", "without a dot product"])
@pytest.mark.parametrize(
    ("code", "zero"), [(np.uint8(255), 0), (np.uint8(0), 255), (np.int8(-128), 127)]
)
def test_int8_products_of_the_largest_codes_do_not_saturate(run, features, code, zero):
    b = np.tile(np.array([-128, 127], np.int8), (4099, 35))
    result = run("gemm_int8", Arguments(np.full((7, 4099), code), b, zero), 1, features)
    assert (result == 4099 * (int(code) - zero) * b[0].astype(int)).all()


@pytest.mark.parametrize("features", [None, ()], ids=["as probed", "without a dot product"])
def test_an_int8_layer_has_the_references_bits_on_either_tiles(run, rng, features):
    for m, n, k in ((1, 1, 1), (3, 17, 31), (9, 70, 133), (20, 33, 64)):
        x = rng.standard_normal((m, k), np.float32)
        weight = dispatch.pack(rng.standard_normal((k, n), np.float32), "int8")
        wanted = dispatch.call("linear", x, weight, backend="numpy")
        np.testing.assert_array_equal(run("linear", Arguments(x, weight), 1, features), wanted)


@pytest.mark.parametrize("place", [None, (0, 0), (11, 4097), (-1, -1)])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("shift", [0, 128], ids=["uint8 by int8", "int8 by uint8"])
def test_one_code_past_seven_bits_does_not_saturate(run, place, sign, shift):
    """All but that code are as large as the tiles for 7 bits can take."""
    a_type, b_type = (np.int8, np.uint8) if shift else (np.uint8, np.int8)
    for side, a_code, b_code in ((0, 127, 127 if sign > 0 else -128), (1, 255, 64 * sign)):
        a, b = np.full((13, 4100), a_code), np.full((4100, 19), b_code)
        if place and side == 0:
            a[place] = 255
        elif place:
            b.T[place] += sign
        given = (a - shift).astype(a_type), dispatch.pack((b + shift).astype(b_type))
        assert (run("gemm_int8", Arguments(*given, -shift, shift)) == a @ b).all()


def test_seven_bits_in_the_first_product_say_nothing_of_the_batch(run):
    a, b = np.full((2, 8, 64), 255, np.uint8), np.full((2, 64, 16), 127, np.int8)
    a[0] = 127
    assert (run("gemm_int8", Arguments(a, b)) == a.astype(int) @ b).all()


@pytest.mark.parametrize("shape", [(5, 301, 700), (230, 21, 270), (3, 40, 70, 130)])
def test_no_configuration_or_thread_count_changes_a_bit(run, rng, shape):
    *batch, m, n, k = shape
    a, b = (rng.standard_normal((*batch, *axes), np.float32) for axes in ((m, k), (k, n)))
    first = run("gemm", Arguments(a, b))
    np.testing.assert_allclose(first, np.einsum("...mk,...kn->...mn", a, b, dtype=float), atol=1e-3)
    for threads, config in (
        (2, {"strategy": "native"}),
        (3, {"strategy": "reshaped", "kc": 100, "nc": 48, "mc": 7}),
        (7, {"strategy": "reshaped_only_rhs", "n0": 32}),
    ):
        assert run("gemm", Arguments(a, b), threads, **config).tobytes() == first.tobytes()


def test_explain_shows_the_configuration(cpu_backend, rng):
    a, b = whole(rng, 16, 64), dispatch.pack(whole(rng, 64, 64))
    choice = dispatch.explain("gemm", a, b, backend=cpu_backend)
    m0, n0 = {"avx512": (6, 64), "plain": (4, 16)}.get(cpu_backend, (6, 16))
    assert choice.kernel == f"gemm_reshaped_only_rhs_{cpu_backend}_{m0}x{n0}"
    assert f"strategy=reshaped_only_rhs m0={m0} n0={n0} k0=4 mc=" in str(choice)


def test_the_tuner_is_offered_every_strategy(run, cpu_backend, rng):
    arguments = Arguments(whole(rng, 9, 20), whole(rng, 20, 70))
    signature, (a, b, _) = registry.find_op("gemm", ()).examine(arguments)
    (kernel,) = (k for k in registry.started(cpu_backend, ()).kernels if k.op == "gemm")
    configs = kernel.configs(signature, 1)
    assert {config["strategy"] for config in configs} == {"native", "reshaped_only_rhs", "reshaped"}
    assert all((run("gemm", arguments, **config) == a.astype(int) @ b).all() for config in configs)


def test_int8_uses_the_dot_product_where_the_probe_found_it(cpu_backend):
    codes = np.ones((4, 4), np.int8)
    kernel = dispatch.explain("gemm_int8", codes, codes, backend=cpu_backend).kernel
    features = registry.started(cpu_backend, ()).start().features
    for feature in ("dotprod", "vnni"):
        assert (feature in kernel) == (feature in features)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"strategy": "fastest"}, "one of native"),
        ({"strategy": "native"}, "`b` is packed"),
        ({"m0": 7, "n0": 64}, "no tile m0 x n0 of 7 x 64"),
        ({"m0": 9}, "no tile"),
        ({"n0": 4}, "no tile"),
        ({"m0": 0}, "m0 must be from 1"),
        ({"kc": "64"}, "kc must be from 1"),
        ({"k0": 3}, "k0 can only be 4"),
        ({"nc": 24}, "multiple of 16"),
        ({"h0": 2}, "h0 can only be 1"),
        ({"export_to_cl_image_rhs": True}, "export_to_cl_image_rhs can only be False"),
        ({"prefetch": 1}, "no parameter 'prefetch'"),
    ],
)
def test_a_configuration_that_cannot_run_is_refused(run, rng, config, reason):
    with pytest.raises(BackendError, match=reason):
        run("gemm", Arguments(whole(rng, 4, 4), dispatch.pack(whole(rng, 4, 4))), **config)
