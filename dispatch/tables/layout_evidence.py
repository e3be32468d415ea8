"""Telling from a sample of packed rows where their scales and biases lie.

Bytes do not name their layout. But a quantizer's scales are finite, positive and of like size,
and codes or padding that are read as scales seldom are.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .formats import ROW_FORMATS
from .rows import RowFormat

SAMPLED_ROWS = 64
# Codes pass for a scale and bias about one time in three, so fewer rows prove little.
FEWEST_ROWS = 8
# The largest share of odd scales that the true layout may have.
TOLERATED = 1 / 8


def likeliest_format(
    data: NDArray[np.uint8], candidates: Collection[RowFormat], dim: int
) -> RowFormat | None:
    """Which of these packed formats the host rows `data` are in, or None if that is in doubt.

    Rows of nothing but zeros read the same in all, and give the first.
    """
    sample = _sample(data)
    if not len(sample):
        return None if data.any() else next(iter(candidates))
    measure = _misfit_of_one_value if dim == 1 else _misfit
    misfit = {row: measure(sample, row) for row in candidates}
    best, *others = sorted(candidates, key=misfit.__getitem__)
    return best if all(_is_clear(misfit[best], misfit[other]) for other in others) else None


def check_layout(data: NDArray[np.uint8], row: RowFormat, name: str) -> None:
    """Raise if a sample shows that the host rows `data` keep their scales elsewhere than `row`.

    Odd scales, such as negative ones, pass unless another place has ordinary ones.
    """
    sample = _sample(data)
    own = _params(sample, row)
    if not len(sample) or (len(sample) < FEWEST_ROWS and np.isfinite(own).all()):
        return
    # In a very short row, a true scale and bias can pass for part of another layout's.
    room = data.shape[1] - row.param_bytes
    rivals = [r for r in ROW_FORMATS.values() if r.is_packed and r.param_bytes <= room]
    rivals.sort(key=lambda rival: rival.bits != row.bits)
    misfit = _misfit(sample, row)
    for other in rivals if misfit else ():
        if _is_clear(_misfit(sample, other), misfit):
            scales = ", ".join(f"{scale:.3g}" for scale in own[_odd(sample, row), 0][:3])
            raise ValueError(
                f'{name} is not in the "{row.layout}" layout at {row.bits} bits, where it would'
                f" have scales such as {scales}. {_advice(other, row.bits)}"
            )


def ends_with_zeros(data: NDArray[np.uint8], row: RowFormat, dim: int) -> bool:
    """Whether, in a sample, the spare bits after each row's last code and any padding are zeros."""
    sample = _sample(data)
    codes = row.decode(row.separated(dim, sample)[0])
    return not (codes[:, dim:].any() or sample[:, row.width(dim) :].any())


def share_of_codes(data: NDArray[np.uint8], row: RowFormat, dim: int) -> float:
    """How much of the codes' range a sample's rows span. A min-max quantizer's span all of it."""
    codes = row.decode(row.separated(dim, _sample(data))[0])[:, :dim]
    return float(np.ptp(codes, axis=1).mean()) / (2**row.bits - 1) if codes.size else 0


def _is_clear(lower: float, higher: float) -> bool:
    """Whether one share of odd scales proves its layout against that of another."""
    return lower <= TOLERATED and higher >= 3 * lower + TOLERATED


def _advice(found: RowFormat, bits: int) -> str:
    place = "start" if found.layout == "tbe" else "end"
    way = f'layout="{found.layout}"' + (" and dim" if found.layout == "tbe" else "")
    if found.layout == "fused" and (found.bits == 8) != (bits == 8):
        rolled = 'bits of 4 or 2, or at 8 bits np.roll(data, 4, axis=1) as "tbe"'
        way = rolled if bits == 8 else f"bits=8 and {way}"
    return f"Its rows {place} with a {found.params} scale and bias, so pass {way}"


def _sample(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Rows from all over, and from the start, where a table with room to grow has its values."""
    spread = np.linspace(0, len(data) - 1, min(len(data), SAMPLED_ROWS)).astype(np.int64)
    rows = data[np.union1d(spread, np.arange(min(len(data), FEWEST_ROWS)))]
    return rows[rows.any(axis=1)]


def _place(row: RowFormat) -> slice:
    return slice(row.param_bytes) if row.layout == "tbe" else slice(-row.param_bytes, None)


def _params(sample: NDArray[np.uint8], row: RowFormat) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(sample[:, _place(row)]).view(str(row.params)).astype(np.float64)


def _odd(sample: NDArray[np.uint8], row: RowFormat) -> NDArray[Any]:
    """For each row, whether a quantizer would hardly have given it this scale and bias."""
    scale, bias = _params(sample, row).T
    is_constant = ~np.delete(sample, _place(row), axis=1).any(axis=1)
    with np.errstate(all="ignore"):
        size, ratio = np.log2(scale), np.log2(np.abs(bias) / scale)
        is_usual = (size > -60) & (size < 12) & ((bias == 0) | ((ratio > -16) & (ratio < 20)))
        if (known := size[is_usual & ~is_constant]).size:
            is_usual &= np.abs(size - np.median(known)) < 8
        is_finite = np.isfinite(scale + bias)
    odd: NDArray[Any] = ~(is_usual | (is_constant & is_finite & (scale >= 0)))
    return odd


def _misfit(sample: NDArray[np.uint8], row: RowFormat) -> float:
    return float(_odd(sample, row).mean())


@np.errstate(all="ignore")
def _misfit_of_one_value(sample: NDArray[np.uint8], row: RowFormat) -> float:
    """There a scale is 1 and unused, or only mends the bias's rounding, with either sign."""
    (scale, bias), code = _params(sample, row).T, row.separated(1, sample)[0][:, 0]
    size = np.abs(scale)
    is_usual = (size == 2.0**-24) | ((size > 0) & (code >= 2**row.bits // 2))
    is_usual &= size * code <= np.abs(bias) / 2**9 + 2.0**-23
    is_usual |= (scale == 1) & (code == 0)
    return 1 - float((is_usual & np.isfinite(bias)).mean())
