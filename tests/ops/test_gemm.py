"""`gemm`, `gemm_int8` and `pack`, as a user calls them."""

import copy
import itertools
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
import threadpoolctl

import dispatch
import support
from dispatch.arrays.reading import bfloat16
from dispatch.ops import gemm, gemm_int8
from dispatch.ops.products import blas as _blas
from dispatch.ops.products import gemm as _gemm
from dispatch.plugin import Arguments, product_of


def whole(rng, *shape, dtype=np.float32):
    """Small integers, whose sums are exact in any order."""
    return rng.integers(-8, 9, shape).astype(dtype)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((37, 131), (131, 53)),
        ((1, 300), (300, 257)),
        ((70, 19), (19, 1)),
        ((4, 0), (0, 5)),
        ((0, 3), (3, 5)),
        ((3, 1, 7, 9), (4, 9, 18)),
        ((1, 1, 7, 9), (1, 9, 18)),
        ((5, 1, 9), (9, 18)),
        ((9,), (2, 9, 18)),
        ((2, 7, 9), (9,)),
        ((9,), (9,)),
    ],
)
def test_shapes_and_views_follow_matmul(backend, rng, a_shape, b_shape):
    views = (lambda x: x, np.asfortranarray, lambda x: np.flip(np.flip(x).copy()))
    for op, dtype in ((gemm, np.float32), (gemm_int8, np.int8)):
        a, b = whole(rng, *a_shape, dtype=dtype), whole(rng, *b_shape, dtype=dtype)
        wanted = np.asarray(a.astype(int) @ b, np.float32 if op is gemm else np.int32)
        rights = [view(b) for view in views] + ([dispatch.pack(b)] if b.ndim == 2 else [])
        for left in (view(a) for view in views):
            for right in rights:
                np.testing.assert_array_equal(op(left, right), wanted, strict=True)


def test_bias_and_relu_fill_a_column_slice(backend, rng):
    a, b, bias = whole(rng, 9, 2100), whole(rng, 2100, 21), whole(rng, 21, dtype=np.float64)
    for right in (b, dispatch.pack(b)):
        wide = np.full((9, 30), -1, np.float32)
        gemm(a, right, bias=bias, activation="relu", out=wide[:, 4:25])
        np.testing.assert_array_equal(wide[:, 4:25], np.maximum(a @ b + bias, 0))
        assert (np.delete(wide, np.s_[4:25], axis=1) == -1).all()


def test_overflow_gives_infinity_without_a_warning(backend):
    large = np.full((2, 2), 3e38, np.float32)
    with np.errstate(all="raise"):
        assert np.isinf(gemm(large, large)).all()
        assert np.isinf(gemm(large, np.eye(2, dtype=np.float32), bias=large[0])).all()
        assert np.geterr()["over"] == "raise"


def test_result_types(rng):
    a, b = whole(rng, 3, 4), whole(rng, 4, 5)
    for left, right, dtype in (
        (a.astype(np.float16), b.astype(np.float16), np.float32),
        (a.astype(bfloat16()), dispatch.pack(b.astype(bfloat16())), np.float32),
        (a.astype(">f4"), b, np.float32),
        (a.tolist(), b.tolist(), np.float32),
        (a.tolist(), b.astype(np.float64), np.float64),
        (a.astype(np.float64), dispatch.pack(b.astype(np.float64)), np.float64),
    ):
        np.testing.assert_array_equal(gemm(left, right), (a @ b).astype(dtype), strict=True)


def test_int8_is_exact_for_every_pair_of_codes(backend):
    codes = np.arange(256, dtype=np.uint8)
    b = np.tile(codes.view(np.int8), (5, 1))
    for a, a_zero, b_zero in ((codes, 0, 0), (codes, 255, -128), (codes.view(np.int8), -128, 127)):
        wanted = 5 * np.outer(a.astype(int) - a_zero, b[0].astype(int) - b_zero)
        np.testing.assert_array_equal(gemm_int8(np.tile(a, (5, 1)).T, b, a_zero, b_zero), wanted)


@pytest.mark.parametrize("a_shape", [(3, 4, 9), (3, 1, 9), (1, 4, 9), (4, 9)])
@pytest.mark.parametrize("b_batch", [(), (1,), (3,)])
def test_zero_points_follow_their_matrices_through_a_batch(cpu_backend, rng, a_shape, b_batch):
    a = rng.integers(0, 256, a_shape, np.uint8)
    b = np.broadcast_to(rng.integers(0, 256, (9, 5), np.uint8), (*b_batch, 9, 5))
    by_row = [(*a_shape[:-1], 1), (a_shape[-2], 1), (*a_shape[:-2], 1, 1)]
    for rows, columns in itertools.product(by_row, [(5,), (*b_batch, 1, 5), (1,)]):
        for _ in range(20):  # The later calls pass the guard.
            a_zero, b_zero = (rng.integers(0, 256, shape, np.uint8) for shape in (rows, columns))
            wanted = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
            assert (gemm_int8(a, b, a_zero, b_zero, backend=cpu_backend) == wanted).all()
        assert (gemm_int8(a, b, a_zero, b_zero, backend="numpy") == wanted).all()


def test_int8_is_exact_at_the_largest_depth(backend):
    a, b = np.full((1, 33_025), 255, np.uint8), np.full((33_025, 1), -128, np.int8)
    assert gemm_int8(a, dispatch.pack(b), 0, 127).item() == -255 * 255 * 33_025


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "uint8"])
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (7, 16), (9, 35)])
def test_a_packed_matrix_keeps_its_values_through_pickling(rng, dtype, shape):
    b = whole(rng, *shape, dtype=dtype)
    packed = dispatch.pack(np.asfortranarray(b))
    for again in (packed, pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed)):
        np.testing.assert_array_equal(again.to_array(), b, strict=True)
        assert again.data.ctypes.data % 64 == 0 or not again.nbytes


def test_the_packed_layout_is_the_documented_one():
    """Pickles and GPU kernels depend on it, so it is the same on every machine."""
    b = np.arange(5 * 18).reshape(5, 18)
    floats, codes = dispatch.pack(b.astype(np.float32)).data, dispatch.pack(b.astype(np.int8)).data
    assert (floats.shape, codes.shape) == ((2, 5, 16), (2, 2, 16, 4))
    for (k, n), value in np.ndenumerate(b):
        assert floats[n // 16, k, n % 16] == codes[n // 16, k // 4, n % 16, k % 4] == value
    assert floats.sum() == codes.sum() == b.sum()
    assert dispatch.pack((b + 128).astype(np.uint8)).data.tobytes() == codes.tobytes()


def test_packing_copies(rng):
    b = whole(rng, 4, 16)
    packed, before = dispatch.pack(b), b.copy()
    b += 1
    packed.to_array()[...] = 0
    np.testing.assert_array_equal(packed.to_array(), before)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda b: dispatch.pack(b[None]), ValueError, r"2-D.*\(1, 2, 2\)"),
        (lambda b: dispatch.pack(b.astype(np.int16)), TypeError, "int8.*not int16"),
        (lambda b: gemm(dispatch.pack(b), b), TypeError, "can only be `b`"),
        (lambda b: gemm(b, dispatch.pack(b.astype(np.int8))), TypeError, "float32.*int8"),
        (lambda b: gemm_int8(b.astype(np.int8), dispatch.pack(b)), TypeError, "int8.*float32"),
        (lambda b: gemm_int8([[300]], [[1]]), TypeError, "a is int64"),
        (lambda b: gemm(b, b, out=b), ValueError, "shares memory"),
        (lambda b: gemm(b, b, bias=b), ValueError, r"bias has shape \(2, 2\)"),
        (lambda b: dispatch.PackedMatrix(b), TypeError, "dispatch.pack"),
    ],
)
def test_misuse_is_named(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(np.ones((2, 2), np.float32))


def test_transposed_views_are_not_copied(backend, rng):
    a, b = whole(rng, 1000, 8).T, whole(rng, 500, 1000).T
    gemm(a, b)
    tracemalloc.start()
    gemm(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes


def test_a_plugin_learns_which_matrices_each_product_takes(rng):
    a, b = whole(rng, 2, 1, 5, 3).mT, whole(rng, 3, 5, 4)
    signature, (left, right, _) = _gemm.SPEC.examine(Arguments(a, b))
    product = product_of(signature, left, right)
    assert signature["a_transposed"] and left.flags.c_contiguous
    assert product[:5] == (3, 4, 5, 6, (2, 3, 3, 4))
    assert product.pairs().tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]


def test_the_untuned_choice(cpu_backend, monkeypatch):
    width = 2 if cpu_backend == "avx512" else 1
    monkeypatch.setattr("dispatch.ops.products.blas._width", lambda: width)

    def chosen(m, n, k, prepare=np.asarray):
        a, b = np.zeros((m, k), np.float32), np.zeros((k, n), np.float32)
        return dispatch.explain("gemm", a, prepare(b)).backend

    with threadpoolctl.threadpool_limits(1, "blas"), dispatch.using(threads=1, tuning="off"):
        assert chosen(1024, 1024, 1024) == chosen(1, 512, 512) == chosen(999, 1, 99) == "numpy"
        assert chosen(3, 512, 512) == chosen(6, 768, 768) == chosen(4, 8, 4) == cpu_backend
        assert chosen(1, 512, 512, dispatch.pack) == cpu_backend
        monkeypatch.setattr("dispatch.ops.products.blas._threads", lambda: 16)
        assert chosen(3, 512, 512) == "numpy"
        assert chosen(1, 1024, 1024, dispatch.pack) == cpu_backend


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_scratch_memory_does_not_grow_with_the_matrices(cpu_backend):
    """Each large operand would take at least 64 MB if it were packed whole."""
    grown = support.run_script(f"""
        import re
        import numpy as np
        import dispatch

        def peak_after(m, n, k):
            for op, one in (("gemm", np.float16(1)), ("gemm_int8", np.int8(1))):
                a, b = (np.broadcast_to(one, shape) for shape in ((m, k), (k, n)))
                assert (dispatch.call(op, a, b, backend={cpu_backend!r}) == k).all()
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

        dispatch.set_num_threads(1)
        before = peak_after(1, 1, 1)
        peak_after(8192, 1, 8192)
        print(peak_after(1, 8192, 8192) - before)
    """)
    assert int(grown.stdout) < 16 * 1024


@pytest.mark.parametrize("as_b", [np.asarray, np.asfortranarray, dispatch.pack])
def test_a_call_after_many_alike_is_still_checked(backend, rng, as_b):
    """Repeated calls skip `prepare`."""
    a, b = whole(rng, 4, 6), whole(rng, 6, 6)
    taller = np.vstack([a, a[:1]])
    unlike = (a[:3], taller, a[:, ::-1], a.astype(">f4"), a.astype(np.float16), a[None], a.tolist())
    others = [(left, b) for left in unlike] + [(a, b[:, :5]), (a, b.astype(np.float16))]
    for left, right in [*others, (-a, 2 * b), (a.view(np.int32), b), (a, b[:5])]:
        for _ in range(40):
            np.testing.assert_array_equal(gemm(a, as_b(b)), a @ b)
        if np.asarray(left).dtype == np.int32 or len(right) == 5:
            with pytest.raises((TypeError, ValueError), match="b (is|of shape)"):
                gemm(left, as_b(right))
        else:
            wanted = np.asarray(np.matmul(left, right), np.float32)
            np.testing.assert_array_equal(gemm(left, as_b(right)), wanted, strict=True)


@pytest.mark.parametrize("threads", [1, 2, 16])
def test_int8_is_not_left_to_a_wider_blas_in_float64(cpu_backend, monkeypatch, threads):
    monkeypatch.setattr(_blas, "_width", lambda: 2)
    monkeypatch.setattr(_blas, "_threads", lambda: threads)
    with dispatch.using(threads=threads):
        for side in (64, 256, 1024):
            square = np.ones((side, side), np.int8)
            assert dispatch.explain("gemm_int8", square, square).backend == cpu_backend


def test_rows_more_than_two_gigabytes_apart(backend, rng):
    far = np.zeros((2, 2**29 + 8), np.float32)[:, -8:]  # Untouched pages take no memory.
    far[...] = near = whole(rng, 2, 8)
    np.testing.assert_array_equal(gemm(far, far.T), near @ near.T)
    np.testing.assert_array_equal(gemm(near[:, :2], far), near[:, :2] @ near)
    np.testing.assert_array_equal(gemm(near.T, far), near.T @ near)


def test_a_plan_keeps_its_activation_however_often_it_runs(backend, rng):
    a, b = whole(rng, 4, 6), whole(rng, 6, 6)
    run = dispatch.plan("gemm", a, b, activation="relu")
    for _ in range(40):
        np.testing.assert_array_equal(run(a, b), np.maximum(a @ b, 0))
        np.testing.assert_array_equal(run(a, b, activation=None), a @ b)
