"""Jagged data and layout."""

from collections.abc import Collection

from dispatch.plugin import Kernel

from ..native import BACKEND, bind, spread


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        Kernel(
            op="lengths_to_offsets",
            name=f"lengths_to_offsets_{BACKEND}",
            bind=bind,
            cost=lambda signature, threads: spread(signature["count"] / 2000, 1),
            out="contiguous",
        )
    ]
