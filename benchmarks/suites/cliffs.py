"""Sweeps of `embedding_bag` over width, bag size and batch. Each reports its worst point."""

import functools
from collections.abc import Callable, Iterator

import dispatch
from dispatch.plugin import row_bytes, row_format
from dispatch.runtime.selection import Choice
from dispatch.tuning.timing import race

from ..backends import cpu_plugins, usual_choice
from ..data import SWEPT_BYTES
from ..harness import OURS, Contest, Row, close, on_threads
from .embedding_bag import SMALL, Shape, contest

LOOKUPS = 20_000
USUAL_WIDTHS = range(16, 513, 8)
OTHER_WIDTHS = (1, 2, 3, 4, 6, 8, 10, 12, 20, 100, 300, 768, 1000, 1024)
# Every tail, alone and after a whole vector, since in memory a stray cache line is a second miss.
MEMORY_WIDTHS = sorted({*range(1, 33), 50, 60, *USUAL_WIDTHS, *OTHER_WIDTHS})
LENGTHS = (1, 2, 3, 5, 10, 100, 1000, 5000)
BATCHES = (1, 2, 8, 64, 512, 4096, 65_536)
CLIFF = 0.9
# The chosen kernel may take 1.25 times as long as our best.
WRONG_CHOICE = 1 / 1.25

# A shape, the threads, and whether it is one of a sweep.
Rivals = Callable[[Shape, int, bool], Contest]


def rows() -> Iterator[Row]:
    for dtype in ("float32", "float16", "int8", "int4"):
        base = Shape(SMALL, 64, dtype, LOOKUPS // 40)
        for name, target, shapes in (
            (
                "width from 16 to 512 in steps of 8",
                1.0,
                [Shape(SMALL, dim, dtype) for dim in USUAL_WIDTHS],
            ),
            ("other width", CLIFF, [base._replace(dim=dim) for dim in OTHER_WIDTHS]),
            ("bag size", CLIFF, [base._replace(length=n, bags=LOOKUPS // n) for n in LENGTHS]),
            ("batch", CLIFF, [base._replace(bags=n, length=8) for n in BATCHES]),
        ):
            yield _row(f"{dtype}, worst {name}", target, contest, _for_torch(shapes))
    for dtype in ("float32", "float16", "bfloat16", "int8", "int4", "int2"):
        name = f"{dtype}, 160 MB, worst width against"
        shapes = [
            Shape(SWEPT_BYTES // row_bytes(dtype, dim), dim, dtype, LOOKUPS // 40)
            for dim in MEMORY_WIDTHS
        ]
        target = 1.4 if dtype == "int4" else 1.0
        yield _row(f"{name} PyTorch", target, contest, _for_torch(shapes))
        if len(_usable_plugins()) > 1:
            yield _row(f"{name} our other backends", WRONG_CHOICE, _against_backends, shapes)


def _for_torch(shapes: list[Shape]) -> list[Shape]:
    """Its rows are whole bytes."""
    return [shape for shape in shapes if shape.dim * row_format(shape.dtype).bits % 8 == 0]


def _against_backends(shape: Shape, threads: int, swept: bool) -> Contest:
    """Each CPU plugin that could run the call and is not chosen, or else the reference."""
    calls = [functools.partial(call) for call in contest(shape, threads, swept).ours]
    with on_threads(threads):
        choice = dispatch.explain(*calls[0].args)
    others = (_usable(choice) & _usable_plugins()) - {choice.backend} or {"numpy"}
    peers = {name: [functools.partial(call, backend=name) for call in calls] for name in others}
    return Contest(calls, peers, close(1e-5), detail=f"on {choice.backend}")


@functools.cache
def _usable_plugins() -> set[str]:
    return _usable(usual_choice()) & cpu_plugins().keys()


def _usable(choice: Choice) -> set[str]:
    return {candidate.backend for candidate in choice.candidates if candidate.usable}


def _row(name: str, target: float, rivals: Rivals, shapes: list[Shape]) -> Row:
    def at_worst(threads: int) -> Contest:
        shape = _worst(rivals, tuple(shapes))
        made = rivals(shape, threads, False)
        return made._replace(detail=f"{shape.name} {made.detail}".strip())

    return Row(name, target, at_worst)


@functools.cache
def _worst(rivals: Rivals, shapes: tuple[Shape, ...]) -> Shape:
    """On one thread. The worst of many short races is partly noise, so the suspects race again."""
    suspects = sorted(shapes, key=lambda shape: _ratio(rivals, shape, 9))[:3]
    return min(suspects, key=lambda shape: _ratio(rivals, shape, 61))


def _ratio(rivals: Rivals, shape: Shape, rounds: int) -> float:
    ours, peers, agree, *_ = rivals(shape, 1, shape.rows > SMALL)
    assert agree is not None
    with on_threads(1):
        for calls in peers.values():
            agree(ours[0](), calls[0]())
        timings = race({OURS: ours, **peers}, rounds=rounds, turn_seconds=0.002)
    return min(timings[name].median for name in peers) / timings[OURS].median
