"""A graph as a program's inputs and steps."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ...program.inputs import ArrayInput, BagsInput, Input, NestedInput, data_inputs, size_names
from ...program.steps import Step, Value
from ...tables.group import TableGroup
from .arguments import Arguments
from .graph import Graph, Node
from .lowering import Lowering, numpy_type
from .storage import Storage

STRUCTURES = ("same", "tuple", "list", "dict", "record")
VIEWS = ("reshape", "transpose", "slice", "select", "part", "features", "in_range")
# What a result must not share memory with, or is read-only.
NOT_OWN = ("input", "constant", "expand", "windows", "diagonal")


def inputs_of(arguments: Arguments, lowering: Lowering) -> NestedInput:
    nodes = lowering.graph.nodes()
    used = {node.args[0] for node in nodes if node.kind == "input"}
    shapes = {
        leaf.name: tuple(lowering.names.get((at, axis), size) for axis, size in enumerate(shape))
        for at, (leaf, shape) in enumerate(zip(arguments.leaves, lowering.shapes, strict=True))
    }
    # An input may matter only by its size.
    for size in (node.args[0] for node in nodes if node.kind == "free_size"):
        if not any(size in shapes[name] for name in used):
            used.add(next(name for name, shape in shapes.items() if size in shape))
    found: dict[str, Input] = {}
    for name, value, _ in (leaf for leaf in arguments.leaves if leaf.name in used):
        if isinstance(value, Tensor):
            found[name] = ArrayInput(name, numpy_type(value.dtype), shapes[name])
            continue
        reads = [x for x in nodes if x.kind == "features" and x.args[0].args == (name,)]
        # In the order of the first step that reads them, which then need not move them.
        keys = tuple({key: None for x in reads for key in x.args[1]}) or value.keys[:1]
        is_weighted = any(x.kind == "part" and x.args[0] in reads and x.args[1] == 2 for x in nodes)
        found[name] = BagsInput(name, keys, shapes[name][0], is_weighted)
    tree: NestedInput = _filled(arguments.tree, found)
    return tree


def steps_of(graph: Graph, inputs: NestedInput, storage: Storage) -> list[Step]:
    given = [("input", part.name) for part in data_inputs(inputs)]
    given += [("free_size", name) for name in size_names(inputs)]
    nodes, steps, values = graph.nodes(), list[Step](), dict[Node, Any]()
    layers = {node.args[1] for node in nodes if node.kind == "linear"}

    def add(kind: str, args: Any, module: str | None = None) -> Value:
        steps.append(Step(kind, tuple(args), module or ""))
        return Value(len(given) + len(steps) - 1)

    def argument(node: Node, position: int) -> Any:
        arg = node.args[position]
        if not isinstance(arg, Node):
            return arg
        value = values.get(arg)
        if arg.kind == "constant":
            if (node.kind, position) == ("linear", 1):
                return storage.layer(arg)
            if node.kind == "group" or (node.kind in ("embedding_bag", "top_k") and not position):
                return storage.table(arg, arg in layers)
            value = storage.array(arg)
        return add("copy", [value]) if node.kind in STRUCTURES and _is_shared(arg) else value

    for node in nodes:
        if node.kind in ("input", "free_size"):
            if node.form not in given:
                raise NotImplementedError(f"only some sizes of the model use {node.args[0]}")
            values[node] = Value(given.index(node.form))
        elif node.kind != "constant":
            args = [argument(node, position) for position in range(len(node.args))]
            if node.kind == "group":
                tables = list({id(table): table for table in args}.values())
                places = {id(table): place for place, table in enumerate(tables)}
                values[node] = TableGroup(tables, [places[id(table)] for table in args])
            elif not (node.kind == "same" and steps and _is(args[0], len(given) + len(steps) - 1)):
                values[node] = add(node.kind, args, node.module)
            if node.shape == () and node.kind != "array":  # NumPy may have given a scalar.
                values[node] = add("array", [values[node], node.dtype], node.module)
    return steps


def _is(arg: Any, number: int) -> bool:
    return isinstance(arg, Value) and arg.number == number


def _is_shared(node: Node) -> bool:
    if node.shape is None:
        return False
    while node.kind in VIEWS:
        node = node.args[0]
    return node.kind in NOT_OWN


def _filled(part: Input, found: Mapping[str, Input]) -> Any:
    if isinstance(part, NestedInput):
        return dataclasses.replace(part, parts=tuple(_filled(inner, found) for inner in part.parts))
    return found.get(part.name, part)
