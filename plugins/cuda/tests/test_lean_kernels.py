"""All 30 lean kernels, on a GPU or on the stand-in.

Only the stand-in can tell which kernel ran. With an H100's multiprocessors, it shows that these
same calls reach every one there.
"""

import numpy as np
import pytest

from dispatch import Table, ops, to_host

LEAN, SMALL, WITH_OPTIONS = (f"pool_lean<{form}>" for form in ("2, false", "16, false", "2, true"))
GENERAL = "pool_bags<false>"
H100, SMALL_THREADS_EACH = 132, 512


@pytest.fixture
def ran(cuda, library, request, monkeypatch):
    """Asserts which kernel has pooled, where that can be known."""
    if cuda == "cuda":
        yield lambda kernel: None
        return
    launched, (usual,) = request.getfixturevalue("launched"), library.Survey().gpus
    monkeypatch.setenv("STAND_IN_MULTIPROCESSORS", str(H100))
    library.start(*library.Survey().gpus)

    def check(kernel):
        assert launched("pool") == {kernel}

    yield check
    library.start(usual)


def bags(rng, rows, lengths, dtype=np.int64):
    return rng.integers(0, rows, sum(lengths), dtype), np.cumsum([0, *lengths[:-1]])


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "int4"])
def test_lean_and_general_kernels_agree_in_bits(ran, shifted, rng, dtype, index):
    table = Table.from_array(rng.standard_normal((50, 24)), dtype)
    # Bags of two ids on average are no small call, whatever the GPU.
    few, many = bags(rng, 50, [0, 1, 16, 37], index), bags(rng, 50, [0, 1, 2, 5] * 50, index)
    # Tiny weights make products that underflow to a signed zero.
    weights = rng.standard_normal(400, np.float32) * rng.choice(np.float32([1, 1e-45]), 400)
    wild = (rng.integers(-60, 60, 400, index), many[1])
    for kernel, batch, options in (
        (SMALL, few, {"mode": "mean"}),
        (LEAN, many, {}),
        (LEAN, many, {"mode": "mean", "out_dtype": "bfloat16"}),
        (WITH_OPTIONS, many, {"per_sample_weights": weights, "padding_idx": int(many[0][2])}),
        (WITH_OPTIONS, wild, {"bounds": "skip", "mode": "mean"}),
        (WITH_OPTIONS, wild, {"bounds": "wrap", "out_dtype": "float16"}),
    ):
        lean = ops.embedding_bag(table, *batch, **options)
        ran(kernel)
        general = to_host(ops.embedding_bag(shifted(table, 1), *batch, **options))
        ran(GENERAL)
        assert lean.tobytes() == general.tobytes(), options
        expected = ops.embedding_bag(table, *batch, **options, backend="numpy")
        np.testing.assert_allclose(*(np.float32(x) for x in (lean, expected)), 0.01, 1e-5)


@pytest.mark.parametrize(("spare", "kernel"), [(0, SMALL), (1, LEAN)])
def test_long_bags_are_a_small_call_until_they_fill_the_gpu(ran, library, rng, spare, kernel):
    threads = SMALL_THREADS_EACH * library.Survey().gpus[library.current_ordinal()].multiprocessors
    table = rng.integers(-9, 9, (50, 128)).astype(np.float32)
    ids = rng.integers(0, 50, (threads // 32 + spare, 5))
    assert (ops.embedding_bag(table, ids) == table[ids].sum(1)).all()
    ran(kernel)
