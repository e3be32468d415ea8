"""Rewrites of a graph. Each rule takes a node, and gives a faster one with its values, or None."""

from ..graph import Graph
from . import columns, constants, layers, pooling, search, siblings, sums

RULES = (
    constants.folded,
    constants.without_identities,
    pooling.as_bags,
    layers.fused,
    search.as_top_k,
    siblings.batched,
    columns.merged,
    siblings.into_concatenation,
    sums.as_products,
    constants.without_identities,
    constants.folded,
)


def optimize(graph: Graph) -> None:
    for rule in RULES:
        graph.rewrite(rule)
