"""What every op's spec promises the tools that read it."""

import inspect
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import dispatch
import support
from dispatch.plugin import ArrayShape, Role
from dispatch.runtime import registry
from dispatch.testing import arrangements
from dispatch.testing.compare import Mismatch, compare_forms
from support import W

every_op = pytest.mark.parametrize("spec", registry.core_ops.values(), ids=registry.core_ops)
KEYED_GROUP = "tests/stored/keyed-group-v3.safetensors"
SHAPED_BY_VALUES = {"dense_to_jagged"}


def valid_cases(spec, rng):
    return [case for case in spec.cases(rng, False) if not case.raises and not case.as_is]


@every_op
def test_operands_fit_their_names_and_roles(spec, rng):
    for case in valid_cases(spec, rng):
        call = spec.operands(*spec.examine(case.arguments)[1])
        ids = [call[at] for at in spec.positions(Role.IDS)]
        for at in spec.positions(Role.IDS, Role.OFFSETS, Role.LENGTHS, Role.PERMUTATION):
            assert call[at].dtype.kind == "i" or case.arguments.kwargs["bounds"] == "wrap"
        for at in spec.positions(Role.WEIGHTS):
            assert call[at] is None or call[at].shape == ids[0].shape


@every_op
def test_the_typed_function_declares_and_takes_a_backend(spec, rng):
    function = getattr(dispatch.ops, spec.name)
    assert "backend" in inspect.signature(spec.prepare).parameters
    assert "backend" in inspect.signature(function).parameters
    call = valid_cases(spec, rng)[0].arguments
    with pytest.raises(dispatch.BackendError, match="'absent' is not installed"):
        function(*call.args, **call.kwargs, backend="absent")


@every_op
def test_shapes_alone_give_the_results_shape(spec, rng):
    if spec.writes or spec.name in SHAPED_BY_VALUES:
        blank = arrangements.arranged(valid_cases(spec, rng)[-1].arguments, shape_of)
        with pytest.raises(TypeError):
            spec.result_of(*blank.args, **blank.kwargs)
        return
    answered = 0
    for case in valid_cases(spec, rng):
        blank = arrangements.arranged(case.arguments, shape_of)
        try:
            form = spec.result_of(*blank.args, **blank.kwargs)
        except (TypeError, ValueError):  # It needs a conversion, or a list holds its shape.
            continue
        with warnings.catch_warnings(action="ignore"):
            real = dispatch.call(spec.name, *case.arguments.args, **case.arguments.kwargs)
        compare_forms(*((real, form) if spec.results else ((real,), (form,))))
        answered += 1
    assert answered


def test_the_shapes_of_several_results():
    spec = dispatch.plugin.spec_of("permute_sparse_features")
    arrays = np.array([1, 0, 1]), np.ones((2, 5), np.int32), np.zeros(10, np.float16)
    forms = spec.result_of(*map(shape_of, arrays))
    assert forms == (((3, 5), np.int32), ((None,), np.float16), None)
    lengths, values, _ = dispatch.call(spec.name, *arrays)
    for wrong in ((lengths.T, values, None), (lengths, values, values), (lengths, values)):
        with pytest.raises(Mismatch):
            compare_forms(wrong, forms)


def test_type_checkers_see_every_op():
    imports = re.findall(r"(\w+) as \1\b", Path(dispatch.ops.__file__).read_text())
    assert sorted(imports) == sorted(registry.core_ops)


def test_a_call_imports_only_what_it_needs():
    script = f"""
        import sys, dispatch
        dispatch.ops.embedding_bag([[1.0]], [[0]])
        print(*sys.modules)
        print(type(dispatch.TableGroup.load("{KEYED_GROUP}")).__name__)
    """
    *modules, kind = support.run_script(script, cwd=support.ROOT).stdout.split()
    assert "dispatch.ops.bags.embedding_bag" in modules and kind == "KeyedGroup"
    assert not {"dispatch.ops.search", "dispatch.keyed", "dispatch.program"} & set(modules)


def shape_of(array):
    return ArrayShape(array.shape, array.dtype)


def test_the_shape_of_a_result_too_large_to_make():
    table, ids = ArrayShape((10**12, 64), np.float16), ArrayShape((10**13,), np.int64)
    form = dispatch.plugin.spec_of("embedding_bag").result_of(table, ids, lengths=shape_of(ids))
    assert form == ((10**13, 64), np.float32)
    with pytest.raises(TypeError, match="needs the values"):
        dispatch.plugin.spec_of("jagged_to_padded_dense").result_of(shape_of(W), ids)
