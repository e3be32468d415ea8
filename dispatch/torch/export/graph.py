"""A model's steps as a graph with symbolic shapes, in the form that rewrites work on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import sympy

from ...program.steps import KINDS
from ...runtime.calls import call
from ...tables.table import Table
from .sizes import Shape, as_steps

# Constants up to this size are merged if their values are equal.
SMALL_BYTES = 1 << 14


class Node:
    """A step's result, an "input", a "free_size", a "constant", or a "group" of tables.

    Its arguments are Nodes, sympy expressions for sizes, and literals. `shape` is None unless it is
    an array. `module` is where it came from, which for a constant is the module that holds it.
    """

    def __init__(self, kind: str, *args: Any, shape: Shape | None = None, dtype: Any = None):
        self.kind, self._args, self.dtype = kind, args, dtype
        self.shape: Any = shape
        self.module: Any = None
        self.uses = 0
        self.replacement: Node | None = None
        # A constant may be held as a Table. `is_looked_up` says that it serves as one.
        self.table: Table | None = None
        self.is_looked_up = False
        self._value: Any = None
        self.is_constant: bool = kind not in ("input", "free_size", "check") and not any(
            not arg.is_constant if isinstance(arg, Node) else isinstance(arg, sympy.Basic)
            for arg in args
        )

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(arg.latest() if isinstance(arg, Node) else arg for arg in self._args)

    @property
    def form(self) -> tuple[Any, ...]:
        """Its kind and then its arguments, to match against."""
        return self.kind, *self.args

    @property
    def operands(self) -> list[Node]:
        return [arg for arg in self.args if isinstance(arg, Node)]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def value(self) -> Any:
        """Of a constant, or of a step on constants."""
        if self._value is None and self.table is not None:
            self._value = self.table.to_array()
        elif self._value is None:
            kind = KINDS[self.kind]
            args = [x._held(kind.is_op) if isinstance(x, Node) else x for x in self.args]
            with np.errstate(all="ignore"):
                result = kind.run(call, *args) if kind.is_op else kind.run(*args)
            self._value = result if self.shape is None else np.asarray(result)
        return self._value

    def _held(self, by_op: bool) -> Any:
        return self.table if by_op and self.is_looked_up and self.table is not None else self.value

    def latest(self) -> Node:
        node = self
        while node.replacement is not None:
            node = node.replacement
        return node

    def replace_with(self, other: Node) -> None:
        if other is not self:
            self.replacement = other
            other.uses += self.uses
            other.comes_from(self.module)

    def comes_from(self, module: str | None) -> None:
        """Says so of this and of the new nodes that it is made from."""
        if self.module is None and module is not None and self.kind != "constant":
            self.module = module
            for operand in self.operands:
                operand.comes_from(module)

    def with_args(self, *args: Any) -> Node:
        node = Node(self.kind, *args, shape=self.shape, dtype=self.dtype)
        node.module = self.module
        return node

    def depends_on(self, others: Iterable[Node]) -> bool:
        return not set(others).isdisjoint(in_order([self]))


def constant(value: Any, module: str = "") -> Node:
    if isinstance(value, Table):
        node = Node("constant", shape=value.shape, dtype=np.dtype(np.float32))
        node.table = value
    else:
        array = np.asarray(value)
        node = Node("constant", shape=array.shape, dtype=array.dtype)
        node._value = array
    node.module = module
    return node


def in_order(
    roots: Iterable[Node], prepare: Callable[[Node], None] | None = None
) -> Iterator[Node]:
    """Each node after its operands. It is a loop, since an unrolled network can be deep."""
    seen: set[Node] = set()
    stack = [(root.latest(), False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            if prepare:
                prepare(node)
            stack += [(node, True), *((operand, False) for operand in reversed(node.operands))]


class Graph:
    """`sizes` has the node for each symbol. `checks` run before anything else."""

    def __init__(self) -> None:
        self.sizes: dict[Any, Node] = {}
        self.checks: list[Node] = []
        self.result = Node("same", None)

    def check(self, holds: Any, message: str) -> None:
        if holds is not True:
            self.checks.append(Node("check", holds, message))

    def nodes(self) -> list[Node]:
        """Those that are needed, in an order to run them, with equal ones merged."""
        known: dict[Any, Node] = {}
        for node in list(in_order([*self.checks, self.result], self._spell_sizes)):
            node.replace_with(known.setdefault(_identity(node), node))
        nodes = list(in_order([*self.checks, self.result]))
        for node in nodes:
            node.uses = 0
            for operand in set(node.operands):
                operand.uses += 1
        return nodes

    def rewrite(self, rule: Callable[[Node], Node | None]) -> None:
        for node in self.nodes():
            if node.replacement is None and (replacement := rule(node)) is not None:
                node.replace_with(replacement)

    def _spell_sizes(self, node: Node) -> None:
        node._args = tuple(
            as_steps(arg, self.sizes, Node) if isinstance(arg, sympy.Basic) else arg
            for arg in node.args
        )


def _identity(node: Node) -> Any:
    if node.kind != "constant":
        return node.kind, *(arg if isinstance(arg, Node) else repr(arg) for arg in node.args)
    # Equal weights may still be stored in different ways.
    is_weight = node.ndim == 2 and node.dtype.kind == "f"
    if is_weight or node.value.nbytes > SMALL_BYTES:
        return node
    return node.dtype, node.shape, node.value.tobytes()
