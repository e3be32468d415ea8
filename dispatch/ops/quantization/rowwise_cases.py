"""Cases and workloads of `quantize_rowwise` and `dequantize_rowwise`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ...arrays.reading import bfloat16
from ...runtime.spec import Arguments, Case, Workload
from ...tables.formats import PACKED_LAYOUTS, QUANTIZED_BITS
from ...tables.table import as_table
from ...workloads.samples import STORAGES, failing, random_table, widths

BITS = tuple(QUANTIZED_BITS.values())


def quantize_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    row = np.array([[-1, -0.25, 0.1, 2]], np.float32)
    for bits, text in ((8, "00 40 5e ff c1 c0 40 3c 00 00 80 bf"), (4, "40 f6 66 32 00 bc")):
        yield Case(
            f"known bytes, {bits} bits", Arguments(row, bits), result=[list(bytes.fromhex(text))]
        )
    ties = np.array([[0, 0.5, 1.5, 2.5, 3]], np.float32)
    yield Case("ties to even", Arguments(ties, 2), result=[[0b10100000, 0b11, 0, 0x3C, 0, 0]])
    types = (np.dtype(np.float32), np.dtype(np.float16), bfloat16())
    for bits in BITS:
        for turn, dim in enumerate(widths(full)):
            for dtype in types if full else [types[turn % 3]]:
                x = rng.standard_normal((11, dim)) * 10.0 ** rng.integers(-6, 4, (11, 1))
                yield Case(f"{dtype} x {dim}, {bits} bits", Arguments(x.astype(dtype), bits))
        for shape in ((0, 5), (3, 0), (1, 9), (8, 9), (16, 9), (20_000 if full else 2500, 48)):
            yield Case(
                f"{shape}, {bits} bits", Arguments(rng.standard_normal(shape, np.float32), bits)
            )
        yield Case(f"float64, {bits} bits", Arguments(rng.standard_normal((5, 19)), bits))
        yield Case(f"a list, {bits} bits", Arguments([[1, 2, 4]], bits))
        yield Case(
            f"column-major, {bits} bits",
            Arguments(rng.standard_normal((19, 5), np.float32).T, bits),
        )
        yield Case(f"awkward rows, {bits} bits", Arguments(_awkward_rows(rng, bits), bits))
        yield from _bad_rows(bits)
        for turn, dim in enumerate((0, *widths(full))):
            x = rng.standard_normal((19, dim)).astype((*types, np.float64)[turn % 4])
            yield Case(f"tbe, {x.dtype} x {dim}, {bits} bits", Arguments(x, bits, layout="tbe"))
        awkward = Arguments(_awkward_rows(rng, bits), bits, layout="tbe")
        yield Case(f"tbe, awkward rows, {bits} bits", awkward)
        for layout in PACKED_LAYOUTS:
            narrow = Arguments(_narrow_rows(rng, 1500 if full else 150), bits, layout=layout)
            yield Case(f"{layout}, narrow rows, {bits} bits", narrow)
    # A backend need not fit.
    yield from (case._replace(optional=True) for case in _fitted_rows(rng, full))
    tiny = Arguments(np.array([[0, 100, 1657]], np.float32) * 2.0**-24, layout="tbe")
    yield Case("tbe, a subnormal scale is rounded up", tiny, result=[[7, 0, 0, 0, 0, 14, 237]])
    tiny = Arguments(np.array([[0, 100, 255]], np.float32) * 2.0**-31)
    yield Case("a range of 1e-7", tiny, result=[[0, 100, 255, 0, 0, 0, 0x30, 0, 0, 0, 0]])
    tbe = Arguments(np.array([[-1, 0, 126.5]], np.float32), layout="tbe")
    yield Case("tbe, known bytes", tbe, result=[[0, 0x38, 0, 0xBC, 0, 2, 255]])
    wide = Arguments(np.array([[0, 1], [-70000, 0]], np.float32), layout="tbe")
    yield Case("tbe, past float16", wide, raises=ValueError, match="row 1 .*use the fused layout")
    for values in ([-70000, 0, 1, 2], [0, 1e6, 0, 0]):
        x = np.array([[0, 1, 2, 3], values], np.float32)
        yield failing(f"{values} at 4 bits", ValueError, "row 1 .*8 bits", x, 4)
    yield failing("range past float32", ValueError, "row 0", np.array([[-3e38, 3e38]], np.float32))
    yield failing("3 bits", ValueError, "bits must be", row, 3)
    yield failing("1-D", ValueError, "2-D", row[0])


def _awkward_rows(rng: np.random.Generator, bits: int) -> np.ndarray:
    ramp = np.linspace(0, 1, 35)
    rows = [
        *(np.full(35, value) for value in (0.0, -0.0, 7, 0.1, 2049.5, 2051.5, -65504)),
        rng.choice([0.0, -0.0], 35),
        np.where(ramp < 0.5, rng.choice([0.0, -0.0], 35), ramp),
        *(ramp * span for span in (1e-42, 1e-9, 1e-7, 1e-4, 60000)),
        1000.3 + ramp * 0.01,  # The float16 bias lies above the whole row.
        np.r_[0, 2**bits - 1, np.arange(33) % (2**bits - 1) + 0.5],
    ]
    return np.array(rows, np.float32)


def _narrow_rows(rng: np.random.Generator, rows: int) -> np.ndarray:
    """Whose range is small in itself, or beside their values."""
    powers = np.r_[rng.uniform(-10, -2, rows), rng.uniform(-6, -5, rows // 3), -45:-30]
    spans = 10.0 ** powers[:, None]
    centres = spans * rng.choice([0, 0, -1, 30, -1000, 1e4], spans.shape)
    return np.array(centres + spans * rng.random((len(spans), 21)), np.float32)


def _fitted_rows(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    # The codes stay 0, 0, 1, 2, 3, 3, and the line through them is 8 * code + 1.
    row = np.array([[0, 2, 9, 17, 24, 26]], np.float32)
    known = [[0b10010000, 0b1111, 0, 0x48, 0, 0x3C]]
    yield Case("fit, known bytes", Arguments(row, 2, method="fit"), result=known)
    yield failing("an unknown method", ValueError, "method must be", row, method="mse")
    types = (np.float32, np.float16, bfloat16(), np.float64)
    for bits, layout in itertools.product(BITS, PACKED_LAYOUTS):
        dims = (0, 2, *widths(full))[layout == "tbe" :: 1 if full else 2]
        inputs = {
            f"width {dim}": rng.standard_t(4, (19, dim)).astype(types[turn % 4])
            for turn, dim in enumerate(dims)
        }
        inputs |= {"awkward rows": _awkward_rows(rng, bits), "narrow rows": _narrow_rows(rng, 30)}
        if layout == "fused":
            inputs["many rows"] = rng.standard_normal((5000 if full else 300, 48), np.float32)
            largest = 38 if bits == 8 else 4
            inputs["all sizes"] = rng.random((90, 7)) * np.logspace(-46, largest, 90)[:, None]
        for name, x in inputs.items():
            arguments = Arguments(x, bits, layout=layout, method="fit")
            yield Case(f"fit, {layout}, {name}, {bits} bits", arguments)
        bad = np.array([[1, 2, 4], [1, np.inf, 4]], np.float32), bits
        name = f"fit, {layout}, a bad row, {bits} bits"
        yield failing(name, ValueError, "row 1 has inf", *bad, layout=layout, method="fit")


def _bad_rows(bits: int) -> Iterator[Case]:
    places = ((1, 0, 0), (5, 2, 4), (35, 9, 3), (35, 7, 34), (64, 2999, 40))
    for value, (dim, row, column) in itertools.product((np.nan, np.inf, -np.inf), places):
        x = np.ones((row + 2, dim), np.float32)
        x[row:, column] = value
        name = f"{value} at {row}, {column}, {bits} bits"
        yield failing(name, ValueError, f"row {row} has {value}", x, bits)


def dequantize_cases(rng: np.random.Generator, full: bool) -> Iterator[Case]:
    odd = np.array([[0x50, 0x0F, 0, 0x3C, 0, 0]], np.uint8)
    yield Case("odd width", Arguments(odd, 4, 3), result=[[0, 5, 15]])
    yield Case("every code counts", Arguments(odd, 4), result=[[0, 5, 15, 0]])
    for (dtype, layout), dim in itertools.product(STORAGES, widths(full)):
        table = random_table(rng, 5, dim, dtype, layout)
        is_fused = layout == "fused" and dtype in QUANTIZED_BITS
        arguments = (
            Arguments(table.data, table.format.row.bits, dim) if is_fused else Arguments(table)
        )
        yield Case(f"{dtype} {layout} x {dim}", arguments)
    for bits, shape in itertools.product(BITS, ((0, 8), (3, 0), (20_000 if full else 4000, 48))):
        yield Case(
            f"{shape}, {bits} bits", Arguments(random_table(rng, *shape, f"int{bits}").data, bits)
        )
    every_half = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 64)
    yield Case("every float16", Arguments(as_table(every_half, "table")))
    yield failing("rows too short", ValueError, "8 bytes.* 6", odd, 8)
    yield failing("wrong dim", ValueError, "9 bytes.* 6", odd, 4, 9)
    yield failing("floats", TypeError, "uint8", odd.astype(np.float32), 4)


def _quantizing(rows: int, bits: int) -> Workload:
    return Workload(
        f"float32[{rows:,}, 64] to {bits} bits",
        lambda rng: [Arguments(rng.standard_normal((rows, 64), np.float32), bits)],
    )


def _dequantizing(rows: int, bits: int) -> Workload:
    return Workload(
        f"int{bits}[{rows:,}, 64]",
        lambda rng: [Arguments(random_table(rng, rows, 64, f"int{bits}").data, bits)],
    )


_SIZES = ((1000, 8), (200_000, 8), (200_000, 4))
QUANTIZE_WORKLOADS = tuple(itertools.starmap(_quantizing, _SIZES))
DEQUANTIZE_WORKLOADS = tuple(itertools.starmap(_dequantizing, _SIZES))
