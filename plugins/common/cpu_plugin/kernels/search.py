"""Searching a table."""

import functools
from collections.abc import Collection
from typing import Any

from dispatch.plugin import (
    Config,
    Kernel,
    Launch,
    Runner,
    Signature,
    reading_in_turns,
    row_bytes,
    row_format,
    takes_turns,
)

from ..manifest import (
    BACKEND,
    BLOCK_BYTES,
    DOT_PRODUCT,
    HAS_SEVEN_BIT_TILES,
    LANES,
    MOST_ROWS,
    RATES,
    microseconds_for,
)
from ..native import ROW_OPTIONS, bind, native_kernel
from .gemm_configs import ENOUGH_ROWS
from .memory_configs import with_cache_level

OPTIONS = ("metric=cosine", "metric=l2", "masked", "excluding", "shortlisted", *ROW_OPTIONS)
PREFETCH_BYTES = (8192, 2048, 32768)
LEAST_AHEAD, MOST_AHEAD = 4, 64
# Below these, rounding a row to bytes costs more than it saves.
NARROWEST_AS_BYTES, LEAST_WORK_AS_BYTES = 48, 1024
LEAST_BLOCK, MOST_BLOCK = 64, 1024
# On 8-bit codes, more queries are as fast in the tiles of `gemm_int8`, and one query on wider rows
# is as fast in floats.
MOST_QUERIES_FOR_BYTE_CODES, WIDEST_FOR_ONE_QUERY = 31, 256
# A shorter search costs less to repeat after a write, now and then, than to take turns each time.
LEAST_MICROSECONDS_IN_TURNS = 400


def _configs(signature: Signature, threads: int, features: Collection[str]) -> list[Config]:
    """The default, then the others that are worth racing. All give the same result."""
    dim, queries = max(1, signature["dim"]), signature["queries"]
    has_byte_tiles = DOT_PRODUCT in features or HAS_SEVEN_BIT_TILES
    tiles = {
        n0: min(LANES, rows, MOST_ROWS["gemm"].get(n0, 0))
        for n0, rows in MOST_ROWS["gemm_int8"].items()
    }
    # As wide a tile as the queries fill, with enough rows to hide loading them.
    n0 = max((n0 for n0, m0 in tiles.items() if m0 >= ENOUGH_ROWS and n0 <= queries), default=LANES)
    row = row_format(signature["dtype"], signature["layout"])
    has_codes = bool(row.params) and (row.bits < 8 or signature["metric"] == "dot")
    least_queries = 1 if dim <= WIDEST_FOR_ONE_QUERY else 2
    suits_byte_codes = least_queries <= queries <= MOST_QUERIES_FOR_BYTE_CODES
    as_codes = has_codes and (row.bits < 8 or suits_byte_codes)
    block = BLOCK_BYTES // (dim if as_codes else 4 * dim) // LEAST_BLOCK * LEAST_BLOCK
    size = row_bytes(signature["dtype"], dim, signature["layout"])
    near, *others = (min(MOST_AHEAD, max(LEAST_AHEAD, ahead // size)) for ahead in PREFETCH_BYTES)
    bytes_pay = dim >= NARROWEST_AS_BYTES and dim * queries >= LEAST_WORK_AS_BYTES
    default = {
        "block": min(MOST_BLOCK, max(LEAST_BLOCK, block)),
        "few": _few(signature),
        "m0": tiles[n0],
        "n0": n0,
        "bytes": has_byte_tiles and bytes_pay,
        "codes": as_codes,
        "prefetch": near,
    }
    changes = [{"prefetch": rows} for rows in dict.fromkeys(others) if rows != near]
    if has_codes:
        changes.append({"codes": not as_codes})
    if 4 <= queries <= 8 and not as_codes:
        changes += [{"few": few} for few in (4, 16) if few != default["few"]]
    if has_byte_tiles and queries >= 8 and not as_codes:
        changes.append({"bytes": not default["bytes"]})
    configs: list[Config] = [default, *({**default, **change} for change in changes)]
    # Codes take longer to decode than to arrive, and gain nothing from the second level.
    if row.params:
        return configs
    return with_cache_level(configs, signature["rows"] * size, features)


def _few(signature: Signature) -> int:
    """Each pass of four queries decodes the rows again, which costs most for packed codes."""
    return max(LANES - 4, 8 if row_format(signature["dtype"]).bits >= 8 else 5)


def _microseconds(signature: Signature) -> float:
    rows, queries, dim = signature["rows"], signature["queries"], signature["dim"]
    each = microseconds_for("pooled", dim) + queries * (dim + LANES) / RATES["gemm"] / 2
    if signature["shortlisted"]:
        each = queries * (microseconds_for("pooled", dim) + 0.02)
    scored = queries * min(rows, 8 * signature["k"])
    return float(1 + rows * (0.002 + each) + scored * (0.03 + dim / 5000))


def _bind(signature: Signature, launch: Launch, dot_product: bool) -> Runner:
    is_long = _microseconds(signature) >= LEAST_MICROSECONDS_IN_TURNS
    run = bind(
        signature, launch, "wanted", "give_way", dot_product=dot_product, takes_turns=is_long
    )

    @takes_turns
    def run_in_turns(
        table: Any, queries: Any, k: int, allowed: Any, exclude: Any = None, candidates: Any = None
    ) -> Any:
        with reading_in_turns((table, queries)) as turn:
            # A copy, since the queries may be rows of the table.
            return run(table, queries.copy(), k, allowed, exclude, candidates, *turn)

    return run_in_turns if is_long else run


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        native_kernel(
            "top_k",
            _microseconds,
            options=OPTIONS,
            bind=functools.partial(_bind, dot_product=DOT_PRODUCT in features),
            configs=functools.partial(_configs, features=features),
            variant=lambda s, _: f"top_k_{s['dtype']}_{s['metric']}_{BACKEND}",
        )
    ]
