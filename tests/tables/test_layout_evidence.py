import itertools

import numpy as np
import pytest

from dispatch import Table, ops
from dispatch.plugin import row_format
from dispatch.tables.layout_evidence import likeliest_format

KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "small": lambda rng, shape: rng.uniform(-0.003, 0.003, shape),
    "positive": lambda rng, shape: rng.random(shape),
    "skewed": lambda rng, shape: rng.exponential(1, shape),
    "half zeros": lambda rng, shape: np.maximum(rng.standard_normal(shape), 0),
    "many sizes": lambda rng, shape: rng.normal(0, rng.lognormal(0, 1.5, (shape[0], 1)), shape),
}


def packed(values, bits, layout):
    """Padded as TorchRec pads its rows, which gives the two layouts one width at 8 bits."""
    rows = ops.quantize_rowwise(values, bits, layout=layout)
    return np.pad(rows, [(0, 0), (0, -rows.shape[1] % 16 * (layout == "tbe" and bits == 8))])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bits", [8, 4, 2])
def test_the_scales_tell_the_layout(rng, kind, bits):
    formats = {layout: row_format(f"int{bits}", layout) for layout in ("fused", "tbe")}
    for dim in (16 if bits == 2 else 8, 24, 56, 120):  # The two places must not overlap.
        values = KINDS[kind](rng, (200, dim))
        values[3], values[5] = 0, 0.5
        for layout, other in (("fused", "tbe"), ("tbe", "fused")):
            rows = packed(values, bits, layout)
            assert likeliest_format(rows, formats.values(), dim) is formats[layout], (dim, layout)
            assert Table.from_packed(rows, bits, dim, layout).shape == (200, dim)
            with pytest.raises(ValueError, match=f'not in the "{other}".* layout="{layout}"'):
                Table.from_packed(rows, bits, dim if other == "tbe" else None, other)


def test_other_places_of_the_scales_are_named(rng):
    values = rng.standard_normal((50, 16))
    halves_last = np.roll(ops.quantize_rowwise(values, 8, layout="tbe"), -4, axis=1)
    with pytest.raises(ValueError, match="end with a float16 scale.*np.roll"):
        Table.from_packed(halves_last, 8)
    with pytest.raises(ValueError, match="end with a float32 scale.*bits=8"):
        Table.from_packed(ops.quantize_rowwise(values, 8), 4)


@pytest.mark.parametrize("rows", [1, 2, 7, 8, 20, 500])
def test_negative_scales_are_no_evidence_by_themselves(rng, rows):
    row = row_format("int4", "fused")
    for _ in range(30):
        (data,) = row.joined(rng.integers(0, 256, (rows, 8), np.uint8), rng.normal(size=(rows, 2)))
        assert Table.from_packed(data, 4).shape == (rows, 16)


def test_true_tables_of_odd_values_are_not_refused(rng):
    for rows, dim, bits, layout in itertools.product(
        (8, 200), (1, 3, 5, 8, 16), (8, 4, 2), ("fused", "tbe")
    ):
        values = rng.standard_normal((rows, dim))
        for odd in (
            values * 10 ** rng.uniform(-9, 1, (rows, 1)),
            np.abs(values) * 10 ** rng.uniform(-3, 4, (rows, 1)),
            values / 1000 + rng.normal(0, 100, (rows, 1)),
            values > 1,
        ):
            data = ops.quantize_rowwise(odd, bits, layout=layout)
            assert Table.from_packed(data, bits, dim, layout).shape == (rows, dim)


def test_doubt_is_none_and_zeros_fit_any_layout(rng):
    formats = [row_format("int4", "tbe"), row_format("int4", "fused")]
    assert likeliest_format(rng.integers(0, 256, (99, 16), np.uint8), formats, 8) is None
    both = np.tile(np.float16([0.5, -1]).view(np.uint8), (99, 4))
    assert likeliest_format(both, formats, 8) is None
    assert likeliest_format(np.zeros((99, 16), np.uint8), formats, 8) is formats[0]
    assert likeliest_format(np.zeros((0, 16), np.uint8), formats, 8) is formats[0]
