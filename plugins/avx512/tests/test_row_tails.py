"""No access reaches past the last cache line of a row, even with lanes that it does not use.

Each array here ends at an unreadable page. Masked instructions would not fault on it, but their
emulation in the portable AVX-512 build does. The calls run in a child, which a fault ends.
"""

import importlib

import numpy as np
import pytest

import dispatch
import support
from dispatch.plugin import ROW_FORMATS, Arguments
from dispatch.testing import arrangements

ROWS = 5
# Every tail, alone and after a whole vector, and the widths at which the loss was found.
WIDTHS = (*range(1, 33), 56, 120)
FLOATS = ("float32", "float16", "bfloat16")
TABLES = [key for key in ROW_FORMATS if key[0] != "float64" and key != ("int8", "plain")]
# The last row and the last gradient are those beside the page.
IDS, OFFSETS = np.array([0, 4, 2, 4, 3]), np.array([0, 2, 4, 5])


def values(rows, dim):
    return np.random.default_rng(dim).standard_normal((rows, dim), np.float32)


def look_ups(dim):
    codes = dispatch.Table.from_array((20 * values(ROWS, dim)).astype(np.int8), "int8", "plain")
    for table in (codes, *(dispatch.Table.from_array(values(ROWS, dim), *key) for key in TABLES)):
        for mode in ("sum", "max"):
            yield "embedding_bag", Arguments(table, IDS, OFFSETS[:-1], mode=mode)
        yield "embedding_bag", Arguments(table, IDS[:4].reshape(4, 1), out_dtype="float16")
        yield "table_batched_embedding_bag", Arguments(dispatch.TableGroup([table]), IDS, OFFSETS)
        yield "per_sample_weights_backward", Arguments(table, IDS, OFFSETS[:-1], values(3, dim))
        yield "top_k", Arguments(table, values(2, dim), 2)


def updates(dim):
    for dtype in FLOATS:
        for rule in (dispatch.optim.SGD, dispatch.optim.Adagrad, dispatch.optim.RowwiseAdagrad):
            group = dispatch.TableGroup([dispatch.Table.from_array(values(ROWS, dim), dtype)])
            yield "table_batched_update", Arguments(group, IDS, OFFSETS, values(3, dim), rule(0.1))


def conversions(dim):
    for bits in (8, 4, 2):
        for dtype in (np.float32, np.float16):
            yield "quantize_rowwise", Arguments(values(ROWS, dim).astype(dtype), bits)
        yield (
            "dequantize_rowwise",
            Arguments(dispatch.Table.from_array(values(ROWS, dim), f"int{bits}")),
        )
    yield "choose_qparams", Arguments(values(1, dim))
    yield "quantize_per_tensor", Arguments(values(1, dim), 0.1, 3)
    yield "dequantize_per_tensor", Arguments(np.ones(dim, np.uint8), 0.1, 3)


def products(dim):
    """A float16 `a` is converted first, with partial vectors."""
    yield "gemm", Arguments(values(3, dim).astype(np.float16), values(dim, dim))
    weight, bias = values(dim, dim), values(1, dim)[0]
    for given in (weight, dispatch.pack(weight.T), dispatch.pack(weight.T, "int8")):
        yield "linear", Arguments(values(3, dim), given, bias)


FAMILIES = {family.__name__: family for family in (look_ups, updates, conversions, products)}


def run_beside_pages(family):
    for dim in WIDTHS:
        for op, arguments in FAMILIES[family](dim):
            print(op, dim, flush=True)
            fenced = arrangements.arranged(arguments, arrangements.before_a_guard_page)
            result = dispatch.call(op, *fenced.args, **fenced.kwargs, backend="avx512")
            if isinstance(result, np.ndarray):
                out = arrangements.before_a_guard_page(np.zeros_like(result))
                dispatch.call(op, *fenced.args, **fenced.kwargs, out=out, backend="avx512")
                assert out.tobytes() == result.tobytes()


@pytest.mark.skipif("avx512" not in support.CPU_BACKENDS, reason="`make test-avx512` runs this")
@pytest.mark.parametrize("family", FAMILIES)
def test_no_access_reaches_past_the_last_line(family):
    if "portable-build" not in importlib.import_module("dispatch_avx512").dispatch_probe().features:
        pytest.skip("real masked accesses do not fault, and the kit finds any other")
    script = f"""
        import runpy, sys
        sys.path.append({str(support.ROOT / "tests")!r})
        runpy.run_path({__file__!r})["run_beside_pages"]({family!r})
    """
    assert support.run_script(script).stdout.split()[-1] == str(WIDTHS[-1])
