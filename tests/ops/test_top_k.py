"""`top_k`, as a user calls it, and the comparison that the kit holds it to."""

import sys
import tracemalloc

import numpy as np
import pytest

import dispatch
import support
from dispatch.ops import top_k
from dispatch.plugin import Arguments, spec_of
from dispatch.testing.compare import Mismatch, compare, compare_bits, expected_result
from dispatch.workloads.samples import STORAGES, random_table
from support import W

every_metric = pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])


def by_sorting(values, queries, k, metric, allowed=None):
    x, q = values.astype(np.float64)[None], queries.astype(np.float64)[:, None]
    losses = ((x - q) ** 2 if metric == "l2" else -x * q).sum(-1)
    if metric == "cosine":
        losses /= np.maximum(1e-300, np.linalg.norm(x, axis=-1) * np.linalg.norm(q, axis=-1))
    losses = np.where(True if allowed is None else allowed, losses.astype(np.float32), np.nan)
    rows = np.argsort(losses, kind="stable")[:, :k]
    return np.take_along_axis(losses, rows, 1) * (1 if metric == "l2" else -1), rows


def assert_found(found, wanted):
    np.testing.assert_array_equal(found[1], wanted[1], strict=True)
    np.testing.assert_allclose(found[0], wanted[0], rtol=2e-6, strict=True)


@every_metric
@pytest.mark.parametrize("storage", STORAGES, ids=" ".join)
def test_a_mapped_table_gives_what_sorting_every_score_does(
    backend, rng, tmp_path, storage, metric
):
    random_table(rng, 900, 37, *storage).save(tmp_path / "table")
    table, allowed = dispatch.Table.load(tmp_path / "table"), rng.random(900) < 0.3
    for count, mask in ((1, None), (6, allowed), (19, None), (19, allowed)):
        queries = rng.standard_normal((count, 37), np.float32)
        found = top_k(table, queries, 7, metric=metric, allowed=mask)
        assert_found(found, by_sorting(table.to_array(), queries, 7, metric, mask))


@every_metric
@pytest.mark.parametrize("k", [1, 30, 900])
def test_neither_threads_nor_the_batch_change_a_bit(cpu_backend, rng, metric, k):
    # Every row comes 40 times, so each range of rows ties with the others.
    values = np.tile(rng.standard_normal((300, 64), np.float32), (40, 1))
    table, queries = dispatch.Table.from_array(values, "int8"), values[:21].copy()
    queries[3] = 0
    first = top_k(table, queries, k, metric=metric, backend="numpy")
    for threads in (1, 2, 7):
        with dispatch.using(threads=threads, backend=cpu_backend):
            for part in (slice(None), slice(2, 6), 3, 20):
                found = top_k(table, queries[part], k, metric=metric)
                compare_bits(found, (first[0][part], first[1][part]))


@every_metric
@pytest.mark.parametrize("count", [1, 4, 17])
@pytest.mark.parametrize("scale", [1e-42, 1e-22, 1, 3e18, 1e37])
def test_rows_that_float32_sums_cannot_tell_apart(backend, rng, metric, count, scale):
    """They differ by a few last bits, at sizes where products vanish or overflow."""
    centre = rng.standard_normal(70)
    values = (scale * centre * (1 + 3e-7 * rng.standard_normal((400, 70)))).astype(np.float32)
    for size in (scale, 1):
        queries = (size * (centre + rng.standard_normal((count, 70)) * 0.7)).astype(np.float32)
        with np.errstate(over="ignore"):
            wanted = by_sorting(values, queries, 5, metric)
        assert_found(top_k(values, queries, 5, metric=metric), wanted)


@every_metric
@pytest.mark.parametrize("scale", [1e-40, 1e-29, 1, 1e19])
@pytest.mark.parametrize("top", [127, 64], ids=["8-bit queries", "7-bit queries"])
def test_rows_that_bytes_cannot_tell_apart(cpu_backend, rng, metric, scale, top):
    """Far into a long table, where many queries are multiplied as bytes, come narrow winners."""

    def vector(first, rest):
        return np.r_[first, np.full(76, rest)]

    values, queries = rng.standard_normal((5000, 77)), rng.standard_normal((16, 77))
    # Rounding takes almost half a step from each value of a row, and then of a query.
    queries[0], values[0], values[3000] = vector(top, 50), vector(127, 99.4), vector(127, 99.49)
    queries[1], values[1], values[3500] = vector(top, -0.49), vector(0, -5000), vector(0, -5050)
    queries[2] = 0
    for at, query in enumerate(queries[3:], 3):
        values[[at, 4000 + 8 * at]] = query * (1 + 1e-5 * rng.standard_normal((2, 77)))
    values[4500], values[4700, 0], values[4900, 6] = 0, -np.inf, np.nan
    values, queries = ((scale * x).astype(np.float32) for x in (values, queries))
    with dispatch.using(threads=1):
        found = top_k(values, queries, 1, metric=metric, backend=cpu_backend)
    assert_found(found, top_k(values, queries, 1, metric=metric, backend="numpy"))


def test_codes_whose_scale_and_bias_cancel(backend, rng):
    codes = rng.integers(199, 202, (600, 64), np.uint8)
    table = dispatch.Table.from_codes(codes, np.tile(np.float32([1024, -204_800]), (600, 1)))
    queries = 1 + 1e-6 * rng.standard_normal((4, 64), np.float32)
    assert_found(top_k(table, queries, 9), by_sorting(table.to_array(), queries, 9, "dot"))


def test_the_reference_holds_no_score_matrix(rng):
    table, queries = random_table(rng, 150_000, 8, "int4"), rng.standard_normal((32, 8))
    tracemalloc.start()
    top_k(table, queries, 10, backend="numpy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_a_kernels_memory_does_not_grow_with_the_table(cpu_backend):
    grown = support.run_script(f"""
        import re, numpy as np, dispatch

        def peak_after(rows):
            table = np.zeros((rows, 2), np.float32)  # Untouched pages take no memory.
            table[:3], table[-1] = 1, 2
            allowed = np.broadcast_to(True, rows)
            for queries in (np.ones((1, 2)), np.ones((16, 2))):
                _, found = dispatch.ops.top_k(table, queries, 2, allowed=allowed)
                assert (found == [rows - 1, 0]).all()
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

        with dispatch.using(backend={cpu_backend!r}):
            before = peak_after(100_000)
            print(peak_after(4_000_000) - before)
    """)
    assert int(grown.stdout) < 8 * 1024


def test_a_bad_query_is_named_after_many_good_ones(backend):
    query = np.ones(2, np.float32)
    for _ in range(40):
        assert top_k(W, query, 1)[1] == [3]
    query[1] = np.inf
    with pytest.raises(ValueError, match=r"queries\[1\] is inf"):
        top_k(W, query, 1)


def test_a_table_on_a_device_is_refused():
    table = dispatch.to_device(dispatch.Table.from_array(W), support.usable("opencl"))
    with pytest.raises(dispatch.BackendError, match="'opencl' cannot run top_k.*to_host"):
        top_k(table, W, 1)


NEAR = np.float32([[3], [1], [1 + 2**-22], [0], [5]])
INF = np.inf


@pytest.mark.parametrize(
    ("k", "scores", "rows", "fault"),
    [
        (2, [3, 1 + 2**-22], [0, 2], None),
        (2, [3, 1], [0, 1], None),
        (3, [3, 1, 1], [0, 1, 2], None),
        (3, [3, 1, 1], [0, 2, 1], "order of their rows"),
        (2, [1, 3], [1, 0], "not best first"),
        (2, [3, 0], [0, 3], "leaves out row 2, which beats its row 3"),
        (2, [3, 1.001], [0, 2], "scores row 2 as 1.001"),
        (2, [3, np.nan], [0, 2], "scores row 2 as nan"),
        (2, [3, 3], [0, 0], "2 different rows"),
        (2, [3, -INF], [0, -1], "2 different rows"),
        (2, [5, 3], [4, 0], "row 4, which is not allowed"),
        (5, [3, 1, 1, 0, -INF], [0, 1, 2, 3, -1], None),
        (5, [3, 1, 1, 0, INF], [0, 1, 2, 3, -1], "worst infinity from place 4"),
        (2, [3], [0], r"shape \(2,\)"),
    ],
)
def test_the_comparison_allows_near_ties_and_nothing_else(k, scores, rows, fault):
    spec, arguments = spec_of("top_k"), Arguments(NEAR, [1], k, allowed=NEAR[:, 0] < 5)
    result = np.float32(scores), np.int64(rows)
    expected = expected_result(spec, *spec.examine(arguments))
    if fault is None:
        compare(result, expected)
    else:
        with pytest.raises(Mismatch, match=fault):
            compare(result, expected)
