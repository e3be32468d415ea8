"""Summing codes as subnormal floats must give the bits of converting them, on any CPU."""

import ctypes
import ctypes.util
import importlib
import sys

import numpy as np
import pytest

import dispatch
import support
from dispatch.plugin import Arguments
from dispatch.testing import arrangements

ROWS = 9
# A narrower row may not fill a run of the ISA's decoder, and is then converted.
ALWAYS_FAST_WIDTH = 64


@pytest.fixture
def pool(run, cpu_backend, paths_taken):
    """Gives the sums, and how many of this thread's look-ups were summed as subnormals."""
    if not importlib.import_module(f"dispatch_{cpu_backend}.manifest").SUMS_SUBNORMALS:
        pytest.skip(f"{cpu_backend} always converts codes")

    def counted(arguments, subnormals, threads=1):
        paths_taken()
        sums = run("embedding_bag", arguments, threads, prefetch=4, subnormals=subnormals)
        return sums, paths_taken().subnormal_lookups

    return counted


def both_ways(pool, table, indices, offsets, is_fast=True, **options):
    """`is_fast` says whether the subnormal sums must stand or be done again. None allows both."""
    arguments = Arguments(table, indices, offsets, **options)
    (sums, count), (plain, plain_count) = pool(arguments, True), pool(arguments, False)
    np.testing.assert_array_equal(sums, plain)
    assert plain_count == 0
    if is_fast is not None and table.dim >= ALWAYS_FAST_WIDTH:
        assert count == (len(indices) if is_fast else 0)
    return sums


def split_table(rng, dim, scales):
    codes = rng.integers(0, 256, (ROWS, dim), np.uint8)
    scale_bias = np.stack([np.broadcast_to(scales, ROWS), np.zeros(ROWS)], 1).astype(np.float32)
    return dispatch.Table.from_codes(codes, scale_bias)


def tables_of(rng, dim):
    values = rng.standard_normal((ROWS, dim))
    yield dispatch.Table.from_array(values, "int8")
    yield dispatch.Table.from_array(values, "int4")
    yield split_table(rng, dim, rng.standard_normal(ROWS))
    for bits in (8, 4):
        rows = rng.integers(0, 256, (ROWS, 4 + -(-dim * bits // 8)), np.uint8)
        rows[:, :4] = rng.standard_normal((ROWS, 2)).astype(np.float16).view(np.uint8)
        yield dispatch.Table.from_packed(rows, bits, dim, "tbe")


@pytest.mark.parametrize(
    "dim", [31, 32, 33, 39, 40, 41, 63, 64, 65, 72, 73, 96, 100, 128, 135, 200, 261]
)
def test_every_storage_at_every_edge(pool, rng, dim):
    indices, offsets = rng.integers(0, ROWS, 40), np.array([0, 0, 1, 12])
    weights = rng.standard_normal(40).astype(np.float32)
    for table in tables_of(rng, dim):
        guarded = table.map_arrays(arrangements.before_a_guard_page)
        rows = table.to_array().astype(np.float64)[indices]
        sums = both_ways(pool, guarded, indices, offsets)
        np.testing.assert_allclose(sums[3], rows[12:].sum(0), atol=1e-5 * np.abs(rows).sum(0).max())
        both_ways(pool, guarded, indices.astype(np.int32), offsets, mode="mean")
        both_ways(pool, guarded, indices, offsets, per_sample_weights=weights)


@pytest.mark.parametrize(
    ("exponent", "is_fast"),
    [
        *((exponent, False) for exponent in (-149, -140, -126, 28, 29, 100, 110)),
        *((exponent, None) for exponent in (-100, -80, 27)),
        *((exponent, True) for exponent in (-60, 21)),
    ],
)
def test_scales_and_weights_at_the_ends_of_the_range(pool, rng, exponent, is_fast):
    """Converted codes stay in range here, so sums that are done again were truly subnormal."""
    indices, offsets = rng.integers(0, ROWS, 32), np.array([0])
    size = 2.0**exponent
    table = split_table(rng, 72, size * rng.integers(1, 64, ROWS))
    wanted = (table.data * table.scale_bias[:, :1].astype(np.float64))[indices].sum(0)
    sums = both_ways(pool, table, indices, offsets, is_fast)
    np.testing.assert_allclose(sums[0], wanted, rtol=1e-6)
    weights = (size * rng.uniform(1, 2, 32)).astype(np.float32)
    for other in tables_of(rng, 64):
        both_ways(pool, other, indices, offsets, None, per_sample_weights=weights)


@pytest.mark.parametrize("scale", [np.inf, -np.inf, np.nan, 0.0, 3e38])
def test_scales_that_are_not_numbers_or_overflow(pool, rng, scale):
    table = split_table(rng, 64, [scale, *[1] * (ROWS - 1)])
    table.data[0, ::2] = 0
    sums = both_ways(pool, table, np.arange(36) % ROWS, np.array([0]), scale != 3e38)
    assert np.isfinite(sums).all() == (scale == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it knows glibc's fenv_t")
@pytest.mark.parametrize("threads", [1, 3])
def test_a_process_that_reads_subnormals_as_zero(pool, rng, threads):
    """Loading a library that was built with -ffast-math can turn that on."""
    libm = ctypes.CDLL(ctypes.util.find_library("m") or "libm.so.6")
    table = dispatch.Table.from_array(rng.standard_normal((ROWS, 64)), "int8")
    arguments = Arguments(table, rng.integers(0, ROWS, (500, 40)))
    wanted, count = pool(arguments, True)
    assert count == 500 * 40
    before, flushing = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before), libm.fegetenv(flushing)
    word, bits = (7, 0x8040) if support.MACHINE == "x86_64" else (0, 1 << 24)
    flushing[word] |= bits
    smallest = np.array([1], np.int32).view(np.float32)
    try:
        libm.fesetenv(flushing)
        assert smallest * np.float32(2**100) == 0
        sums, count = pool(arguments, True, threads)
    finally:
        libm.fesetenv(before)
    np.testing.assert_array_equal(sums, wanted)
    assert count == 0
