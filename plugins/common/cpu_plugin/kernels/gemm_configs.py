"""The configurations of the matrix products: defaults, alternatives to race, and checks."""

from collections.abc import Iterator

from dispatch.plugin import BackendError, Config, Signature

from ..manifest import BACKEND, BLOCK_BYTES, DOT_PRODUCT, LANES, MOST_ROWS

NATIVE, RESHAPED = "native", "reshaped"
STRATEGIES = (NATIVE, "reshaped_only_rhs", RESHAPED)
K0 = 4
ENOUGH_ROWS = 6  # To hide the loads of `b`.
STREAMED_COLUMNS = 64  # Each panel is a stream through memory, and more than four are slower.
BLOCK_STEPS = {"mc": 1, "nc": 16, "kc": 4}
MAX_BLOCK = 1 << 16
SMALL_B = 64 * 64  # Size classes whose `b` stays near the first-level cache, in any layout.
# Arm's other parameters, at the values that describe the one layout here.
FIXED = {
    "v0": 1,
    "h0": 1,
    "interleave_lhs": False,
    "interleave_rhs": False,
    "transpose_rhs": False,
    "export_to_cl_image_rhs": False,
}


def configs(signature: Signature, threads: int) -> list[Config]:
    """The default, then the others that are worth racing."""
    default = completed(signature, {})
    found = [default, *(completed(signature, change) for change in _changes(signature, default))]
    return [config for at, config in enumerate(found) if config not in found[:at]]


def completed(signature: Signature, config: Config) -> Config:
    """`config` with defaults for its missing keys, or a BackendError that says what is wrong."""
    for name, value in config.items():
        if name in FIXED:
            if value != FIXED[name]:
                raise _refusal(signature, f"{name} can only be {FIXED[name]}, not {value!r}")
        elif name in ("m0", "n0", "k0", *BLOCK_STEPS):
            if type(value) is not int or not 1 <= value <= MAX_BLOCK:
                raise _refusal(signature, f"{name} must be from 1 to {MAX_BLOCK}, not {value!r}")
        elif name != "strategy":
            raise _refusal(signature, f"it has no parameter {name!r}")
    strategy = str(config.get("strategy", _default_strategy(signature)))
    if obstacle := _obstacle(signature, strategy):
        raise _refusal(signature, obstacle)
    m0, n0 = _tile(signature, config)
    if config.get("k0", K0) != K0:
        raise _refusal(signature, f"k0 can only be {K0}, not {config['k0']}")
    blocks = _default_blocks(signature, strategy)
    for name, step in BLOCK_STEPS.items():
        blocks[name] = int(config.get(name, blocks[name]))
        if blocks[name] % step:
            raise _refusal(signature, f"{name} must be a multiple of {step}, not {blocks[name]}")
    return {"strategy": strategy, "m0": m0, "n0": n0, "k0": K0, **blocks}


def _obstacle(signature: Signature, strategy: str) -> str | None:
    if strategy not in STRATEGIES:
        return f"the strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}"
    if strategy != RESHAPED and (signature["a_dtype"] != "float32" or signature["a_transposed"]):
        kind = "transposed" if signature["a_transposed"] else signature["a_dtype"]
        return f"`a` is {kind} and must be packed, which only the strategy {RESHAPED} does"
    if strategy == NATIVE and (signature["packed"] or signature["b_transposed"]):
        kind = "packed" if signature["packed"] else "transposed"
        return f"the strategy {NATIVE} reads the rows of `b` in place, but `b` is {kind}"
    return None


def _default_strategy(signature: Signature) -> str:
    # Packing `b` pays once enough rows share it, and sooner if it is large.
    is_small = signature["n"] * signature["k"] <= SMALL_B
    first = 0 if signature["m"] < (32 if is_small else 8) else 1
    return next(name for name in STRATEGIES[first:] if not _obstacle(signature, name))


def _tile(signature: Signature, config: Config) -> tuple[int, int]:
    most_rows = MOST_ROWS[signature.op]
    # The widest tile for so many rows, since it keeps the most sums in flight.
    # Dot products multiply one more row, for the sums of `b`'s columns.
    extra = 2 if signature.op == "gemm_int8" and DOT_PRODUCT else 0
    rows = int(config.get("m0", min(signature["m"] + extra, ENOUGH_ROWS)))
    widths = [width for width, most in most_rows.items() if most >= rows]
    if signature["packed"]:
        widths = [width for width in widths if width <= STREAMED_COLUMNS]
    n0 = int(config.get("n0", max(widths, default=LANES)))
    m0 = int(config.get("m0", most_rows.get(n0, 1)))
    if m0 > most_rows.get(n0, 0):
        tiles = ", ".join(f"{most} x {width}" for width, most in most_rows.items())
        raise _refusal(signature, f"it has no tile m0 x n0 of {m0} x {n0}; its largest are {tiles}")
    return m0, n0


def _default_blocks(signature: Signature, strategy: str) -> dict[str, int]:
    m, n, k = signature["m"], signature["n"], signature["k"]
    is_int8 = signature.op == "gemm_int8"
    # Deep blocks pass over the result least often.
    kc = 2048 if is_int8 else 1024
    if not (signature["packed"] or signature["b_transposed"] or n * k <= SMALL_B):
        # With little to compute, reading `b` sets the pace, and it is fastest along its rows. Rows
        # a power of two apart share a cache set, which holds eight.
        if strategy == NATIVE and m < 32:
            kc = 8 if n >= 512 else 32
        elif m < 256:
            kc = (64 if m < 64 else 256) * (4 if is_int8 else 1)
    nc = BLOCK_BYTES // (min(kc, max(1, k)) * (1 if is_int8 else 4))
    is_read_once = signature["packed"] and m < 4
    return {"mc": 1026, "nc": 2048 if is_read_once else min(2048, nc), "kc": kc}


def _changes(signature: Signature, default: Config) -> Iterator[Config]:
    yield from ({"strategy": name} for name in STRATEGIES if not _obstacle(signature, name))
    for n0 in MOST_ROWS[signature.op]:
        yield {"n0": n0, "nc": max(n0, int(default["nc"]))}
    yield {"m0": min(4, MOST_ROWS[signature.op][2 * LANES]), "n0": 2 * LANES}
    for kc, nc in ((128, 256), (256, 128), (256, 512), (1024, 64), (1024, 256)):
        yield {"kc": kc, "nc": nc}
    yield {"mc": 96}


def _refusal(signature: Signature, reason: str) -> BackendError:
    return BackendError(f"{signature.op} on {BACKEND} cannot run this configuration: {reason}")
