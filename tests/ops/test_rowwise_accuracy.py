"""How close quantized rows come to their values, by either method."""

import numpy as np
import pytest

import support
from dispatch import Table, ops
from dispatch.tables.table import packed_table

FORMATS = [(bits, layout) for bits in (8, 4, 2) for layout in ("fused", "tbe")]


def decoded(packed, bits, dim, layout="fused"):
    return packed_table(np.asarray(packed), "packed", bits, dim, layout).to_array().astype(float)


def squared_errors(x, bits, layout, method):
    packed = ops.quantize_rowwise(x, bits, layout=layout, method=method)
    return ((decoded(packed, bits, x.shape[1], layout) - x) ** 2).sum(axis=1)


def narrow_rows(rng):
    spans = np.logspace(-12, 0, 1200)[:, None]
    return (spans * (rng.random((1200, 24)) - rng.random((1200, 1)))).astype(np.float32)


@pytest.mark.parametrize(("bits", "layout"), FORMATS)
def test_a_row_of_any_range_is_within_a_step(backend, rng, bits, layout):
    x = narrow_rows(rng)
    misses = np.abs(decoded(ops.quantize_rowwise(x, bits, layout=layout), bits, 24, layout) - x)
    smallest = 2.0**-126 if (bits, layout) == (8, "fused") else 2.0**-24
    # The codes start at the bias, which is rounded too.
    steps = np.maximum((np.ptp(x, axis=1) + smallest / 2) / (2**bits - 1), smallest)
    assert (misses.max(axis=1) <= 1.01 * steps).all()


def test_a_float16_bias_does_not_cut_off_the_lowest_values(backend):
    x = np.linspace(0.4999, 0.51, 50, dtype=np.float32)[None]  # The nearest float16 is 0.5.
    packed = ops.quantize_rowwise(x, layout="tbe")
    assert np.abs(decoded(packed, 8, 50, "tbe") - x).max() < np.ptp(x) / 255


@pytest.mark.parametrize(("bits", "name"), [(8, "byte"), (4, "4bit"), (2, "2bit")])
def test_pytorchs_bytes_stay_wherever_they_are_within_a_step(backend, rng, bits, name):
    torch, x = support.optional_module("torch"), narrow_rows(rng)
    theirs = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(torch.tensor(x))
    steps = np.ptp(x, axis=1) / (2**bits - 1)
    are_close = np.abs(decoded(theirs, bits, 24) - x).max(axis=1) < 0.98 * steps
    are_same = (ops.quantize_rowwise(x, bits) == theirs.numpy()).all(axis=1)
    assert are_same[are_close].all() and are_close.sum() > 400 and not are_same.all()


@pytest.mark.parametrize(("bits", "layout"), FORMATS)
@pytest.mark.parametrize("dim", [2, 5, 70])
def test_a_fitted_row_is_never_worse(backend, rng, bits, layout, dim):
    shape = 100, dim
    kinds = rng.normal(size=shape), rng.standard_t(2, shape), rng.integers(0, 4, shape)
    x = np.vstack([*kinds, rng.exponential(size=shape), rng.random(shape) + 300])
    x = (x * 10.0 ** rng.uniform(-9, 1, (len(x), 1))).astype(np.float32)
    minmax, fit = (squared_errors(x, bits, layout, method) for method in ("minmax", "fit"))
    assert (fit <= minmax).all() and (fit < minmax).any()


@pytest.mark.parametrize(("bits", "best"), [(2, 0.3447), (4, 0.1074)])
def test_normal_rows_get_the_error_of_the_best_even_grid(backend, rng, bits, best):
    x = rng.standard_normal((40, 1000), np.float32)
    assert np.sqrt(squared_errors(x, bits, "fused", "fit").sum() / (x * x).sum()) < best


@pytest.mark.parametrize(
    ("dtype", "layout", "default"),
    [("int8", "split", "minmax"), ("int4", "fused", "fit"), ("int2", "tbe", "fit")],
)
def test_tables_are_fitted_below_8_bits_unless_told_otherwise(rng, dtype, layout, default):
    x, made = rng.standard_normal((30, 40), np.float32), {}
    for method in (None, "minmax", "fit"):
        table = Table.from_array(np.zeros_like(x), dtype, layout)
        table.set_rows(range(30), x, method=method)
        made[method] = table.to_array().tolist()
        assert made[method] == Table.from_array(x, dtype, layout, method=method).to_array().tolist()
    assert made[None] == made[default] and made["fit"] != made["minmax"]


def test_a_method_that_cannot_apply_is_refused():
    with pytest.raises(ValueError, match="method must be"):
        Table.from_array(support.W, "int4", method="mse")
    with pytest.raises(ValueError, match="float16 plain rows have none"):
        Table.from_array(support.W, "float16", method="fit")
