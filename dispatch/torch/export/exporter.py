"""The steps of an export: trace, lower, rewrite, and compare with the model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import nn

from ...program import Program
from ...program.functions import Refused
from ...program.inputs import BagsInput, Sizes, data_inputs, size_names
from ...program.outline import outline_of
from ...program.routine import Routine
from .arguments import Arguments, Leaf
from .assembly import inputs_of, steps_of
from .batches import Assignment, Batches, grown, traceable
from .comparing import Comparer, relative_error
from .conditions import free_places
from .graph import Graph
from .lowering import Lowering
from .rewrites import optimize
from .storage import LOG, Storage
from .tracing import trace


class Variant(NamedTuple):
    """The graph for calls with the sizes `when`, and those of a call that it has passed."""

    graph: Graph
    when: Sizes
    sample: Sizes


def exported(model: nn.Module, arguments: Arguments, storage: Storage) -> Program:
    with _in_eval_mode(model):
        export = _Export(model, arguments, storage if storage.is_exact else storage.exact())
        exact = export.checked_program()
        program = exact if storage.is_exact else export.program(storage)
        for routine in program.routines:
            outline_of(routine, program.inputs)  # So a program that could not be saved fails now.
        if not storage.is_exact:
            program.quantization_error = error = export.error_of(program, exact)
            LOG.warning("quantization changed the example's results by up to %.2g%%", 100 * error)
    return program


@contextlib.contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Modules may act on a change of mode, as adapters do that merge their weights."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, is_training in modes.items():
            if module.training != is_training:
                module.train(is_training)


class _Export:
    def __init__(self, model: nn.Module, arguments: Arguments, exact: Storage) -> None:
        self._model, self._arguments, self._exact = model, arguments, exact
        self._usual = self._first_lowering()
        self._batches = Batches(arguments.leaves, self._usual)
        ranks = any(node.kind in ("sort", "argmax", "argmin") for node in self._usual.graph.nodes())
        self._comparer = Comparer(model, arguments, self._usual.has_halves, ranks)
        optimize(self._usual.graph)
        self._inputs = inputs_of(arguments, self._usual)
        sample = self._sizes(self._batches.at({}) or [leaf.value for leaf in arguments.leaves])
        # The first that fits a call serves it.
        self._variants = [Variant(self._usual.graph, {}, sample)]
        self._steps: dict[tuple[Graph, Storage], Any] = {}

    def program(self, storage: Storage, *first: Variant) -> Program:
        given, routines = len(data_inputs(self._inputs)) + len(size_names(self._inputs)), []
        for graph, when, sample in (*first, *self._variants):
            if (graph, storage) not in self._steps:
                self._steps[graph, storage] = steps_of(graph, self._inputs, storage)
            routines.append(Routine(self._steps[graph, storage], given, when, sample))
        return Program(self._inputs, routines)

    def checked_program(self) -> Program:
        comparer, program = self._comparer, self.program(self._exact)
        usual = [(what, x, comparer.of_model(x)) for what, x in self._batches.usual()]
        if isinstance(error := usual[0][2], Exception):
            error.add_note("while running the model on the example")
            raise error
        if not self._usual.names:
            self._check_that_no_size_is_free()
        comparer.difference(usual[0][2], usual[0][2])  # It learns the results' usual sizes.
        for assignment in self._batches.small():
            if (values := self._batches.at(assignment)) is not None:
                program = self._right_at(assignment, values, program)
        for position, (what, values, expected) in enumerate(usual):
            found = comparer.of_program(program, values)
            if position and (isinstance(found, Refused) or isinstance(expected, Exception)):
                continue  # A made-up batch need not suit the model.
            if difference := comparer.difference(expected, found):
                cause = found if isinstance(found, Exception) else None
                raise RuntimeError(
                    f"the program differs from the model on {what}: {difference}"
                ) from cause
        return self.program(self._exact)

    def error_of(self, program: Program, exact: Program) -> float:
        example = [leaf.value for leaf in self._arguments.leaves]
        found = self._comparer.of_program(program, example)
        if isinstance(found, Exception):
            raise found
        return relative_error(self._comparer.of_program(exact, example), found)

    def _check_that_no_size_is_free(self) -> None:
        leaves = self._arguments.leaves
        larger = self._comparer.of_model([grown(leaf).value for leaf in leaves])
        if any(leaf.free for leaf in leaves) and not isinstance(larger, Exception):
            raise RuntimeError(
                "the model takes a larger batch, but its trace fixes the size, as a loop over the"
                " batch or int(size) does; change that, or pass dynamic_shapes={} to fix all sizes"
            )

    def _first_lowering(self) -> Lowering:
        *larger, example = traceable(self._arguments.leaves)
        for leaves in larger:
            try:
                traced = trace(self._model, self._arguments, leaves)
            except Exception:  # The model may need a size to stay as it was.
                continue
            lowering = Lowering(traced)
            if self._fits_example(lowering):
                return lowering
        return Lowering(trace(self._model, self._arguments, example))

    def _fits_example(self, lowering: Lowering) -> bool:
        sizes: dict[Any, int] = {}
        return all(
            given == (size if type(size) is int else sizes.setdefault(size, given))
            for leaf, shape in zip(self._arguments.leaves, lowering.shapes, strict=True)
            for size, given in zip(shape, leaf.value.shape, strict=True)
        )

    def _right_at(self, assignment: Assignment, values: Sequence[Any], program: Program) -> Program:
        """A size at which the program differs gets a graph of its own, or else is refused."""
        comparer, sample = self._comparer, self._sizes(values)
        expected, found = comparer.of_model(values), comparer.of_program(program, values)
        if not (difference := comparer.difference(expected, found)):
            usual = self._variants[-1]
            if min(sample.values(), default=0) > 1 and not isinstance(found, Exception):
                smallest = min(usual.sample, sample, key=lambda sizes: sum(sizes.values()))
                self._variants[-1] = usual._replace(sample=smallest)
            return program
        sizes = free_places(self._usual.shapes)
        fixed = [place for place, size in sizes.items() if size.free_symbols <= assignment.keys()]
        if not (names := [self._usual.names[place] for place in fixed]) or set(names) - {*sample}:
            return program  # It does not take the inputs that have these sizes.
        when = {name: sample[name] for name in names}
        variant = None
        if not isinstance(expected, Exception):
            with contextlib.suppress(Exception):
                variant = Variant(self._graph_for(values, fixed), when, sample)
                found = comparer.of_program(self.program(self._exact, variant), values)
                variant = None if comparer.difference(expected, found) else variant
        if variant is None:
            variant = Variant(Graph(), when, sample)
            which = " and ".join(f"{name} is {size}" for name, size in when.items())
            variant.graph.check(False, f"the program cannot run when {which}: {difference}")
        self._variants.insert(0, variant)
        return self.program(self._exact)

    def _graph_for(self, values: Sequence[Any], fixed: Sequence[tuple[int, int]]) -> Graph:
        leaves = []
        for at, (name, _, free) in enumerate(self._arguments.leaves):
            kept = {axis: dim for axis, dim in free.items() if (at, axis) not in fixed}
            leaves.append(Leaf(name, values[at], kept))
        lowering = Lowering(trace(self._model, self._arguments, leaves), self._usual.names)
        optimize(lowering.graph)
        return lowering.graph

    def _sizes(self, values: Sequence[Any]) -> Sizes:
        sizes = {name: values[at].shape[axis] for (at, axis), name in self._usual.names.items()}
        by_name = dict(zip((leaf.name for leaf in self._arguments.leaves), values, strict=True))
        for part in data_inputs(self._inputs):
            if isinstance(part, BagsInput):
                sizes[part.id_count] = len(by_name[part.name].ids)
        return {name: sizes[name] for name in size_names(self._inputs)}
