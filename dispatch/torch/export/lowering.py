"""A trace as a graph of steps."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import sympy
import torch
from torch import Tensor

from ...arrays.reading import as_array, bfloat16
from ...program.files import TYPES
from ...program.functions import Record
from ...tables.table import as_table
from ..calls import HALVES, type_name
from ..private import argument_defaults
from .aten import LOWERINGS, Result, Unsupported
from .building import FLOAT32, cast
from .conditions import Place, bind_sizes, save_conditions, size_names, traced_sizes
from .graph import Graph, Node, constant
from .sizes import Shape, as_size
from .tracing import MODEL, Trace

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    name = type_name(dtype)
    if name not in TYPES:
        raise NotImplementedError(f"a program cannot hold {name} values")
    return bfloat16() if name == "bfloat16" else np.dtype(name)


def computed_type(dtype: torch.dtype) -> np.dtype[Any]:
    return FLOAT32 if dtype in HALVES else numpy_type(dtype)


class Lowering:
    """Makes `graph`. `shapes` has each leaf's, in which named bags have just their batch.

    `names` names the free sizes. Without it, they get names here.
    """

    def __init__(self, trace: Trace, names: Mapping[Place, str] | None = None) -> None:
        self.graph, self.has_halves = Graph(), False
        self._trace, self._values = trace, dict[Any, Any]()
        self._constants: dict[Any, Node] = {}
        exported = trace.exported
        held = reversed(exported.state_dict.items())
        self._first_names = {_memory_of(x): name for name, x in held if isinstance(x, Tensor)}
        nodes = list(exported.graph.nodes)
        specs = exported.graph_signature.input_specs
        given = []
        for node, spec in zip(nodes, specs, strict=False):
            if spec.kind.name == "USER_INPUT":
                given.append(node)
            elif node.users:
                self._values[node] = self._constant(spec.target)
        remaining = iter(given)
        by_leaf = [list(itertools.islice(remaining, count)) for count in trace.counts]
        self.shapes: list[Shape] = [_shape(own[0])[len(own) > 1 :] for own in by_leaf]
        self.names = size_names(trace.leaves, self.shapes) if names is None else names
        self.traced = traced_sizes(trace.leaves, self.shapes)
        bind_sizes(self.graph, self.shapes, self.names)
        for leaf, own in zip(trace.leaves, by_leaf, strict=True):
            self._bind_input(leaf.name, leaf.value, own)
        fakes = (node.meta["val"] for node in given)
        self.environment: Any = next((fake.fake_mode.shape_env for fake in fakes), None)
        if self.environment is not None:
            save_conditions(self.graph, self.environment, trace.leaves, self.shapes, self.names)
        for node in nodes[len(specs) : -1]:
            self._bind(node, self._lowered(node))
        self.graph.result = self._result(nodes[-1].args[0], exported.graph_signature.output_specs)

    def _constant(self, name: str) -> Node:
        exported = self._trace.exported
        tensor = exported.state_dict.get(name, exported.constants.get(name))
        if not isinstance(tensor, Tensor):
            raise NotImplementedError(
                f"a program cannot hold {_in_model(name)}, which is no tensor"
            )
        key = _memory_of(tensor)
        if key not in self._constants:
            self.has_halves |= tensor.dtype in HALVES
            table = self._trace.tables.get(tensor.data_ptr())
            # Tied weights go by the first of their names, as in `named_parameters`.
            module = _in_model(self._first_names.get(key, name).rpartition(".")[0])
            self._constants[key] = constant(_on_host(tensor) if table is None else table, module)
        return self._constants[key]

    def _bind_input(self, name: str, value: Any, placeholders: list[Any]) -> None:
        if isinstance(value, Tensor):
            source = Node(
                "input", name, shape=_shape(placeholders[0]), dtype=numpy_type(value.dtype)
            )
            nodes = [cast(source, computed_type(value.dtype))]
        else:
            nodes = value.nodes(Node("input", name), list(map(_shape, placeholders)))
        for placeholder, node in zip(placeholders, nodes, strict=True):
            self._bind(placeholder, node)

    def _bind(self, node: Any, value: Any) -> None:
        """A size that depends on the data is read from the first value that has it."""
        self._values[node], fake = value, node.meta.get("val")
        if isinstance(fake, SYMBOLIC) and isinstance(value, Node):
            self._values[node] = as_size(fake)
            self.graph.sizes.setdefault(as_size(fake), value)
        elif isinstance(fake, Tensor):
            self.has_halves |= fake.dtype in HALVES
            source = value.args[0] if value.kind == "cast" else value
            for axis, size in enumerate(value.shape):
                if isinstance(size, sympy.Symbol) and size not in self.graph.sizes:
                    self.graph.sizes[size] = Node("size", source, axis)

    def _lowered(self, node: Any) -> Any:
        fake = node.meta.get("val")
        stack = list(node.meta.get("nn_module_stack", {}).values())
        module = _in_model(stack[-1][0]) if stack else ""
        op = getattr(node.target, "__name__", str(node.target))
        if isinstance(fake, (*SYMBOLIC, int, float)) and not op.startswith("_local_scalar_dense"):
            return as_size(fake)
        if node.op == "get_attr":  # A branch of an op that is refused below.
            return None
        try:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
            if node.target is operator.getitem:
                if args[1] < len(args[0]):
                    return args[0][args[1]]
                if node.users:
                    raise Unsupported(f"its result {args[1]} is for training")
                node.meta.pop("val", None)
                return None
            namespace = getattr(node.target, "namespace", "aten")
            name = op if namespace == "aten" else f"{namespace}::{op}"
            lower = LOWERINGS.get(name) or LOWERINGS.get(name.partition(".")[0])
            if lower is None:
                raise Unsupported("no step computes it")
            value = lower(self._described(fake), *_in_order(node.target, args, kwargs))
        except (Unsupported, NotImplementedError) as reason:
            where = f"the module {module}" if module else "the model's own forward"
            raise NotImplementedError(
                f"cannot export {node.target}, in {where}: {reason}"
            ) from None
        for made in value if isinstance(value, list | tuple) else [value]:
            if made is not None:
                made.comes_from(module)
        return value

    def _described(self, fake: Any) -> Result:
        first = fake[0] if isinstance(fake, list | tuple) and fake else fake
        if not isinstance(first, Tensor):
            return Result((), None, None, self.graph)
        shape = tuple(map(as_size, first.shape))
        return Result(shape, computed_type(first.dtype), numpy_type(first.dtype), self.graph)

    def _result(self, outputs: Any, specs: Any) -> Node:
        leaves = []
        for output, spec in zip(outputs, specs, strict=True):
            if spec.kind.name == "USER_OUTPUT":
                value = self._values[output] if isinstance(output, torch.fx.Node) else output
                is_array = isinstance(value, Node)
                leaves.append(
                    cast(value, numpy_type(output.meta["val"].dtype)) if is_array else value
                )
            elif spec.kind.name != "USER_INPUT_MUTATION":
                raise NotImplementedError(
                    f"the model changes its own {_in_model(spec.target)} on each call,"
                    " and a program has no state"
                )
        return Node("same", _structured(self._trace.structure, iter(leaves)))


def _memory_of(tensor: Tensor) -> Any:
    if tensor.layout is not torch.strided:
        return tensor
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _on_host(tensor: Tensor) -> Any:
    """A 16-bit matrix may be a large table, so it is not widened."""
    array = as_array(tensor.detach().cpu(), "a weight")
    if tensor.dtype in HALVES and tensor.ndim == 2:
        return as_table(array, "a weight")
    return array.astype(computed_type(tensor.dtype), copy=False)


def _shape(node: Any) -> Shape:
    return tuple(map(as_size, node.meta["val"].shape))


def _in_model(name: str) -> str:
    return name.removeprefix(MODEL).removeprefix(".") if name.startswith(MODEL) else ""


def _in_order(op: Any, args: Any, kwargs: Mapping[str, Any]) -> Iterator[Any]:
    yield from args
    yield from list((argument_defaults(op) | dict(kwargs)).values())[len(args) :]


def _structured(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    is_dict = isinstance(structure, dict)
    parts = [_structured(part, leaves) for part in (structure.values() if is_dict else structure)]
    if is_dict:
        return Node("dict", tuple(structure), *parts)
    if isinstance(structure, Record):
        return Node("record", structure._fields, *parts)
    return Node(type(structure).__name__, *parts)
