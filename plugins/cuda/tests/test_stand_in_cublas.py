"""When cuBLAS is used, and that our kernel runs when it is absent, wrong or unwilling."""

import ctypes
import re
import types

import numpy as np
import pytest

import dispatch
from dispatch import ops
from dispatch.runtime import routes
from support.pretend_pytorch import Counts


@pytest.fixture
def products(library, plugin):
    """Gives how many products cuBLAS has run since it last did. cuBLAS is tried anew."""
    cublas, count = plugin("kernels.cublas"), ctypes.CDLL(library.__file__).cublas_products

    def forget():
        cublas._load_failure.cache_clear()
        cublas._trial_failure.cache_clear()
        routes.forget_choices()

    def since():
        nonlocal before
        earlier, before = before, count()
        return before - earlier

    before = count()
    forget()
    yield since
    forget()


@pytest.fixture
def eager(plugin, monkeypatch):
    """Small products go to cuBLAS too, since large ones take the stand-in long."""
    monkeypatch.setattr(plugin("kernels.cublas"), "LAUNCH_MICROSECONDS", -1)


def matrices(rng, dtype, a=(9, 21), b=(21, 18)):
    return [rng.integers(-99, 99, shape).astype(dtype) for shape in (a, b)]


def op_for(dtype):
    return "gemm_int8" if dtype == "int8" else "gemm"


def verdict(op, *arguments):
    choice = dispatch.explain(op, *arguments)
    return next(c.reason for c in choice.candidates if c.kernel == f"{op}_cublas")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_large_products_go_to_cublas_and_tiny_ones_do_not(cuda, products, dtype):
    op, large, tiny = op_for(dtype), np.zeros((512, 512), dtype), np.zeros((4, 4), dtype)
    assert dispatch.explain(op, large, large).kernel == f"{op}_cublas"
    assert dispatch.explain(op, tiny, tiny).kernel.startswith(f"{op}_{cuda}")
    assert products() == 1  # Its trial.


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_every_layout_keeps_to_its_rules(cuda, products, eager, shifted, rng, dtype):
    op, (a, b) = op_for(dtype), matrices(rng, dtype)
    options = {"bias": np.arange(18.0), "activation": "relu"}
    if dtype == "int8":
        options = {"a_zero_point": 7, "b_zero_point": -3}
    left, right = matrices(rng, dtype, (3, 32), (18, 32))
    calls = [
        (1, (a, b)),
        (1, (np.asfortranarray(a), np.asfortranarray(b))),
        (1, (a, dispatch.pack(b))),
        (1, (a.view(np.uint8) if dtype == "int8" else a[0], b[:, 0])),
        (1, (left, right.T)),  # Aligned and along K, so nothing is copied.
        (1, matrices(rng, dtype, (2, 3, 4, 5), (2, 3, 5, 18))),
        (2, matrices(rng, dtype, (2, 1, 4, 5), (3, 5, 18))),
    ]
    dispatch.explain(op, a, b)
    products()
    for runs, pair in calls:
        for more in ({}, options) if pair[1].shape[-1] == 18 else ({},):
            expected = dispatch.call(op, *pair, **more, backend="numpy")
            assert (dispatch.call(op, *pair, **more) == expected).all()
            assert products() == runs
    expected = dispatch.call(op, a, b, backend="numpy")
    assert (dispatch.to_host(dispatch.call(op, *shifted((a, b), 1))) == expected).all()
    assert products() == 1


def test_the_environment_cannot_turn_tf32_on(cuda, products, eager, rng, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    fine = np.float32([[1 + 2**-20]])
    assert ops.gemm(fine, np.float32([[1]])) == fine
    assert products() == 2


@pytest.mark.parametrize(
    ("variable", "value", "dtype", "reason"),
    [
        ("STAND_IN_PLANTED", "tf32", "float32", "disagrees with our kernel on a small float32"),
        ("STAND_IN_PLANTED", "short int8 sums", "int8", "disagrees with our kernel"),
        ("STAND_IN_PLANTED", "no float16", "float16", "refused a small float16.*NOT_SUPPORTED"),
        ("DISPATCH_CUDA_CUBLAS", "off", "float32", "DISPATCH_CUDA_CUBLAS is off"),
        ("DISPATCH_CUDA_CUBLAS", "/no/libcublas.so", "int8", "cannot be loaded: /no/libcublas.so"),
        ("DISPATCH_CUDA_CUBLAS", "libm.so.6", "int8", "cannot be loaded: .*cublasCreate_v2"),
    ],
)
def test_an_unfit_cublas_is_left_out(
    cuda, products, eager, rng, monkeypatch, variable, value, dtype, reason
):
    monkeypatch.setenv(variable, value)
    op, (a, b) = op_for(dtype), matrices(rng, dtype)
    assert re.search(reason, verdict(op, a, b))
    products()
    assert (dispatch.call(op, a, b) == a.astype(int) @ b.astype(int)).all()
    assert products() == 0


def test_one_wrong_type_leaves_the_others(cuda, products, eager, rng, monkeypatch):
    monkeypatch.setenv("STAND_IN_PLANTED", "tf32")
    assert "disagrees" in verdict("gemm", *matrices(rng, "float32"))
    assert verdict("gemm", *matrices(rng, "float16")).startswith("chosen")
    mixed = matrices(rng, "float32")[0], matrices(rng, "float16")[1]
    assert verdict("gemm", *mixed) == "it cannot multiply float32 by float16"


def test_only_the_shape_that_it_refuses_runs_on_our_kernel(
    cuda, products, eager, rng, monkeypatch, caplog
):
    monkeypatch.setenv("STAND_IN_PLANTED", "refuses odd rows")
    odd, even = (matrices(rng, "int8", (rows, 21)) for rows in (9, 10))
    assert len({dispatch.explain("gemm_int8", *pair).signature for pair in (odd, even)}) == 1
    products()
    for (a, b), on_cublas in ((odd, 0), (even, 1), (odd, 0)):
        assert (ops.gemm_int8(a, b, 1, 2) == (a.astype(int) - 1) @ (b.astype(int) - 2)).all()
        assert products() == on_cublas
    (warning,) = caplog.messages
    assert "shape (9, 18) (CUBLAS_STATUS_NOT_SUPPORTED)" in warning


@pytest.mark.parametrize("columns", [1, 2, 7, 8])
def test_it_takes_int8_of_any_width(cuda, products, eager, rng, columns):
    a, b = matrices(rng, "int8", (2, 1, 3, 32), (3, columns, 32))
    dispatch.explain("gemm_int8", a, b.mT)
    products()
    for zero in (0, 5):
        assert (ops.gemm_int8(a, b.mT, zero, -zero) == (a - np.int32(zero)) @ (b.mT + zero)).all()
        assert products() == 2


def test_its_sums_are_float32(cuda, products, eager):
    ones = np.ones((1, 3), np.float32)
    assert ops.gemm(ones, np.float32([[1], [1], [2**24]])) == 2**24
    assert products() == 2


def test_a_loaded_copy_goes_before_the_wheels_and_that_before_the_systems(
    plugin, library, monkeypatch, tmp_path
):
    metadata = tmp_path / "nvidia_cublas-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: nvidia-cublas\nVersion: 1\n")
    (metadata / "RECORD").write_text("libcublas.so.13,,\nlibcublas.so.99,,\n")
    for major in (13, 99):
        (tmp_path / f"libcublas.so.{major}").touch()
    monkeypatch.syspath_prepend(tmp_path)
    paths = plugin("kernels.cublas")._paths
    assert paths() == ["libcublas.so.13"]
    monkeypatch.setattr(library, "Survey", lambda: types.SimpleNamespace(runtime_version=99000))
    assert paths() == [str(tmp_path / "libcublas.so.99"), "libcublas.so.99"]


def test_it_runs_on_the_callers_stream_with_no_wait(cuda, pretend_torch, products, eager, rng):
    torch, (a, b) = pretend_torch, matrices(rng, "int8")
    with torch.on(torch.new_stream()):
        left, right, out = map(torch.tensor, (a, b, np.zeros((9, 18), np.int32)))
        ops.gemm_int8(left, right, 1, out=out)
        assert torch.counted(lambda: ops.gemm_int8(left, right, 2, out=out)) == Counts()
        assert out.tolist() == ((a.astype(int) - 2) @ b).tolist()
    assert products() == 3


def test_its_trial_spoils_no_capture(cuda, pretend_torch, products, eager, rng):
    torch, (a, b) = pretend_torch, matrices(rng, "float32")
    left, right, out = map(torch.tensor, (a, b, np.zeros((9, 18), np.float32)))
    with torch.capture() as graph:
        ops.gemm(left, right, out=out)
    torch.replay(graph)
    assert out.tolist() == (a @ b).tolist()
    assert products() == 0


@pytest.mark.parametrize(("planted", "on_cublas"), [("", 1), ("tf32", 0)])
def test_its_trial_follows_a_capture_that_came_first(
    cuda, pretend_torch, products, eager, rng, monkeypatch, planted, on_cublas
):
    monkeypatch.setenv("STAND_IN_PLANTED", planted)
    torch, (a, b) = pretend_torch, matrices(rng, "float32")
    left, right = map(torch.tensor, (a, b))
    with torch.capture():
        ops.gemm(left, right)
    assert (dispatch.to_host(ops.gemm(left, right)) == a @ b).all()
    assert products() == 1 + on_cublas


@pytest.mark.parametrize("uses_cublas", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("form", ["plain", "packed", "batched"])
def test_warm_products_are_short(
    cuda, pretend_torch, products, warm, is_short, rng, request, form, dtype, uses_cublas
):
    if uses_cublas:
        request.getfixturevalue("eager")
    torch, op = pretend_torch, op_for(dtype)

    def random_call(columns=6, zero_point=3):
        batch = (2,) if form == "batched" else ()
        a, b = matrices(rng, dtype, (*batch, 3, 5), (*batch, 5, columns))
        options = {"bias": np.float32(rng.integers(0, 9, columns)), "activation": "relu"}
        if dtype == "int8":
            options = {"a_zero_point": zero_point, "b_zero_point": -1}
        expected = dispatch.call(op, a, b, **options, backend="numpy")
        if "bias" in options:
            options["bias"] = torch.tensor(options["bias"])
        right = dispatch.to_device(dispatch.pack(b), cuda) if form == "packed" else torch.tensor(b)
        left = torch.tensor(a)

        def run():
            result = dispatch.to_host(dispatch.call(op, left, right, **options))
            np.testing.assert_array_equal(result, expected, strict=True)

        return run

    warm(random_call())
    products()
    assert is_short(random_call())
    assert products() == uses_cublas
    # Packed, these columns take the same memory.
    assert not is_short(random_call(columns=7))
    random_call(zero_point=4)()


def test_a_short_product_keeps_its_tile(cuda, plugin, library, warm, rng, monkeypatch):
    gemm, multiply, tiles = plugin("kernels.gemm"), library.gemm, []
    monkeypatch.setattr(gemm, "TILES", (4,))
    monkeypatch.setattr(library, "gemm", lambda *call: tiles.append(call[2]) or multiply(*call))
    routes.forget_choices()
    a, b = dispatch.to_device(tuple(matrices(rng, "float32", (2, 3), (3, 2))), cuda)
    warm(lambda: ops.gemm(a, b))
    routes.forget_choices()
    assert tiles[-1] == 4
    with pytest.raises(ValueError, match="K is 3 in a and 2 in b"):
        ops.gemm(a, a)


def test_a_short_call_that_it_refuses_runs_on_our_kernel(
    cuda, products, eager, warm, is_short, rng, monkeypatch
):
    a, b = matrices(rng, "int8", (3, 3), (3, 7))
    pair = dispatch.to_device((a, b), cuda)

    def call():
        assert (dispatch.to_host(ops.gemm_int8(*pair)) == a.astype(int) @ b).all()

    warm(call)
    monkeypatch.setenv("STAND_IN_PLANTED", "refuses odd rows")
    products()
    call()
    assert is_short(call) and products() == 0
