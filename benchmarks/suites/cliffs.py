"""Sweeps of `embedding_bag` over width, bag size and batch, against PyTorch, to find cliffs."""

from collections.abc import Iterator

from dispatch.tuning.timing import race

from ..harness import Cost, on_threads
from .embedding_bag import SMALL, Shape, contest

LOOKUPS = 20_000
WIDTHS = (
    *(1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 56, 72, 96, 104, 112, 120, 136, 160),
    *(200, 256, 300, 512, 768, 1000, 1024),
)
LENGTHS = (1, 2, 3, 5, 10, 100, 1000, 5000)
BATCHES = (1, 2, 8, 64, 512, 4096, 65_536)


def costs() -> Iterator[Cost]:
    """Our time over PyTorch's, on one thread, at each sweep's worst point."""
    for dtype in ("float32", "float16", "int8", "int4"):
        base = Shape(SMALL, 64, dtype, LOOKUPS // 40)
        # PyTorch has no odd widths at 4 bits.
        widths = [dim for dim in WIDTHS if dtype != "int4" or dim % 2 == 0]
        sweeps = {
            "width": {dim: base._replace(dim=dim) for dim in widths},
            "bag size": {n: base._replace(length=n, bags=LOOKUPS // n) for n in LENGTHS},
            "batch": {n: base._replace(bags=n, length=8) for n in BATCHES},
        }
        for name, shapes in sweeps.items():
            # The worst of many short races is partly noise, so the suspects race again.
            suspects = sorted(shapes, key=lambda point: share_of_peer(shapes[point], 9))[-3:]
            shares = {point: share_of_peer(shapes[point], 61) for point in suspects}
            worst = max(shares, key=shares.__getitem__)
            yield Cost(
                f"{dtype}, time over PyTorch's at the worst {name}, {worst}",
                shares[worst],
                1.1,
                "x",
            )


def share_of_peer(shape: Shape, rounds: int) -> float:
    ours, peers, agree, *_ = contest(shape, 1)
    with on_threads(1):
        agree(ours[0](), peers["torch"][0]())
        timings = race({"ours": ours, **peers}, rounds=rounds, turn_seconds=0.002)
    return timings["ours"].median / min(timings[name].median for name in peers)
