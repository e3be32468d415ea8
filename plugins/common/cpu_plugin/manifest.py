"""What the ISA's `isa.toml` said when the plugin was built. Importing this runs no ISA code."""

import json
from pathlib import Path

_manifest = json.loads(Path(__file__).with_name("manifest.json").read_bytes())
_products = _manifest["products"]

BACKEND: str = _manifest["backend"]
LANES: int = _manifest["lanes"]
# The element, the bytes of scale and bias, and whether they lie apart, of rows that it decodes.
STORAGES: list[list[str | int]] = _manifest["storages"]
SUMS_SUBNORMALS = any("subnormal" in sizes for sizes in _manifest["bags"].values())
PREFETCHES_TO_L2 = "to_l2" in _manifest
# For each op and n0, the largest m0 whose sums fit the registers.
MOST_ROWS: dict[str, dict[int, int]] = {
    op: {LANES << at: rows for at, rows in enumerate(_products[op])} for op in ("gemm", "gemm_int8")
}
BLOCK_BYTES: int = _products["block_bytes"]
# The probe's feature that gives `gemm_int8` its faster tiles.
DOT_PRODUCT: str | None = _products.get("dot_product")
BFLOAT16_DOT_PRODUCT: str | None = _products.get("bfloat16_dot_product")
HAS_SEVEN_BIT_TILES = bool(_products.get("seven_bits"))
RATES: dict[str, float] = _manifest["rates"]


def microseconds_for(rate: str, values: int) -> float:
    """For a run of adjacent values, where a partial vector costs as much as a whole one."""
    return -(-values // LANES) * LANES / RATES[rate]
