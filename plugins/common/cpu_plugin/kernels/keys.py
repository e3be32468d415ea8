"""The hash table behind a keyed table."""

from collections.abc import Collection

from dispatch.plugin import Kernel

from ..native import native_kernel


def kernels(features: Collection[str]) -> list[Kernel]:
    return [
        native_kernel("find_ids", lambda s: s["ids"] / 100, out="contiguous"),
        native_kernel("assign_ids", lambda s: s["ids"] / 100),
    ]
