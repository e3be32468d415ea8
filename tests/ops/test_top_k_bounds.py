"""Tables that are made to defeat what the CPU plugins do to score few rows."""

import numpy as np
import pytest

import dispatch
from dispatch.ops import top_k
from dispatch.tables.formats import row_format
from dispatch.testing.compare import compare_bits
from dispatch.workloads.samples import STORAGES, random_table

every_metric = pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
every_width = pytest.mark.parametrize("bits", [2, 4, 8])


@pytest.fixture
def agrees(cpu_backend):
    def check(table, queries, k, **options):
        wanted = top_k(table, queries, k, **options, backend="numpy")
        for threads in (1, 3):
            with dispatch.using(threads=threads):
                found = top_k(table, queries, k, **options, backend=cpu_backend)
            np.testing.assert_array_equal(found[1], wanted[1])
            np.testing.assert_allclose(found[0], wanted[0], rtol=2e-6)

    return check


def table_of(codes, bits, scale, bias):
    rows, dim = codes.shape
    shifts = np.arange(0, 8, bits)
    packed = (codes.reshape(rows, -1, len(shifts)) << shifts).sum(-1).astype(np.uint8)
    params = np.empty((rows, 2), row_format(f"int{bits}").params)
    params[:, 0], params[:, 1] = scale, bias
    return dispatch.Table.from_packed(np.hstack([packed, params.view(np.uint8)]), bits, dim)


@pytest.mark.parametrize("storage", [s for s in STORAGES if row_format(*s).params], ids=" ".join)
def test_codes_of_any_width_by_any_count_of_queries(agrees, rng, storage):
    for turn, count in enumerate([*range(1, 15), 23]):
        dim = int(rng.integers(1, [20, 140, 600][turn % 3]))
        table = random_table(rng, int(rng.integers(300, 340)), dim, *storage)
        metric = str(rng.choice(["dot", "dot", "cosine", "l2"]))
        agrees(table, rng.standard_normal((count, dim)), 3, metric=metric)


@every_metric
@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("size", [64, 97, 159, 1152, 1153])
def test_one_query_on_rows_whose_lengths_decide(agrees, rng, metric, bits, size):
    """Rows of so many bytes end with a vector or inside one, or their squares fill int16."""
    top, dim = 2**bits - 1, size * 8 // bits
    codes = np.where(rng.random((300, dim)) < 0.95, top, rng.integers(0, top, (300, dim)))
    agrees(table_of(codes, bits, 1, -1), rng.standard_normal(dim), 3, metric=metric)


@every_metric
@every_width
@pytest.mark.parametrize("count", [1, 13])
def test_a_winner_by_what_rounding_takes_from_the_query(agrees, metric, bits, count):
    """All but the query's first value round to 0, and the rows differ only there."""
    top, codes = 2**bits - 1, np.zeros((2000, 64), int)
    codes[:, 0], codes[:, 1:60] = top, top
    codes[1000] = top
    query = np.r_[1, np.full(63, 0.0035)] * (1e4 if metric == "l2" else 1)
    codes[:, 1:][np.arange(2000) % 7 == 0] = 0
    codes[np.arange(2000) != 1000, 60:] = 0
    scales = 1 + np.arange(2000) % 3 / 1024 * (np.arange(2000) != 1000) * -1
    table = table_of(codes, bits, scales, -scales * top / 2)
    agrees(table, np.tile(query, (count, 1)), 1, metric=metric)


@every_width
@pytest.mark.parametrize("count", [1, 13])
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_that_would_overflow_int16(agrees, rng, bits, count, sign):
    top = 2**bits - 1
    codes = top - (rng.random((600, 2100)) < np.linspace(0, 0.9, 600)[rng.permutation(600), None])
    queries = sign * (1 + rng.random((count, 2100)) / 100)
    agrees(table_of(codes, bits, sign / top, 0), queries, 2)


@every_metric
@every_width
def test_scales_and_biases_at_their_limits(agrees, rng, metric, bits):
    limits = np.finfo(row_format(f"int{bits}").params)
    codes = rng.integers(0, 2**bits, (900, 24))
    for sizes in (
        [limits.smallest_subnormal, limits.tiny, 0],
        [limits.max / 300, limits.max, 1],
        [1, 1, 1, 1, np.inf, np.nan],
    ):
        scale, bias = rng.choice(sizes, (2, 900)) * rng.choice([-1, 1], (2, 900))
        for size in (1e-38, 1, 1e17):
            queries = size * rng.standard_normal((2, 24))
            agrees(table_of(codes, bits, scale, bias), queries, 4, metric=metric)


@every_metric
@pytest.mark.parametrize("bits", [2, 4])
def test_rows_whose_scale_and_bias_cancel(agrees, rng, metric, bits):
    codes = 2**bits - 1 - (rng.random((700, 800)) < 0.002)
    queries = 1 + rng.standard_normal((3, 800))
    agrees(table_of(codes, bits, 512, -512 * (2**bits - 1)), queries, 5, metric=metric)


@pytest.mark.parametrize("dtype", ["float32", "int4"])
@pytest.mark.parametrize("k", [1, 150])
@pytest.mark.parametrize("patterns", [1, 5])
def test_among_many_equal_rows_the_lowest_win(agrees, rng, dtype, k, patterns):
    values = rng.standard_normal((patterns, 20))[rng.integers(0, patterns, 20_000)]
    values[15_000:15_003, 10] *= -1  # These differ from the rest only in the middle.
    table, queries = dispatch.Table.from_array(values, dtype), rng.standard_normal((4, 20))
    queries[1] = 0
    agrees(table, queries, k)
    agrees(table, queries, k, exclude=[range(2000), range(300), [], range(0, 5000, 2)])


def test_many_queries_with_a_large_k(agrees, rng):
    agrees(random_table(rng, 3000, 8, "int4"), rng.standard_normal((200, 8)), 130)


def test_equal_codes_with_other_scales_are_other_rows(agrees):
    scales = np.ones(9000, np.float32)
    scales[6000] += 2**-22
    codes = np.full((9000, 16), 200, np.uint8)
    agrees(dispatch.Table.from_codes(codes, np.c_[scales, scales]), np.ones((1, 16)), 2)


@pytest.mark.parametrize("k", [3, 700, 20_000])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_sorted_table(cpu_backend, k, direction):
    table = np.float32(np.arange(70_001)[::direction, None] * [1, 0])
    rows = np.arange(70_001)[::-direction][:k]
    compare_bits(top_k(table, [1, 1], k, backend=cpu_backend), (table[rows, 0], rows))
