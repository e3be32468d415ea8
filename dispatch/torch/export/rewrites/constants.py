"""Steps on constants, and steps that change nothing."""

from __future__ import annotations

from ....program.steps import BINARY
from ..building import broadcast, expand, reshape
from ..graph import Node, constant

# The operand that leaves the other as it is, and the places where it may stand.
IDENTITIES = {"add": (0, [0, 1]), "subtract": (0, [1]), "multiply": (1, [0, 1]), "divide": (1, [1])}


def folded(node: Node) -> Node | None:
    if not node.is_constant or node.kind == "constant" or node.shape is None:
        return None
    result = constant(node.value, next((x.module for x in node.operands if x.module), ""))
    result.is_looked_up = node.is_looked_up
    return result


def without_identities(node: Node) -> Node | None:
    """Also leaves broadcasting to NumPy, so that `zeros(batch, 1) + x` is `x`."""
    if node.kind == "reshape" and node.args[0].kind == "reshape":
        return reshape(node.args[0], node.shape)
    if node.kind not in (*BINARY, "where"):
        return None
    args = [x.args[0] if x.kind == "expand" else x for x in node.args]
    if broadcast(*(x.shape for x in args)) != node.shape:
        args = list(node.args)
    identity, places = IDENTITIES.get(node.kind, (None, []))
    for place in places:
        if args[place].is_constant and (args[place].value == identity).all():
            return expand(args[1 - place], node.shape)
    return None if args == list(node.args) else node.with_args(*args)
