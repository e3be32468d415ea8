"""What `dispatch.plugin` offers to outside plugins."""

import ast

import numpy as np
import pytest

import dispatch
import support
from dispatch.plugin import BagOperands, Kernel, Signature, bags_of, checked_bags, requires
from dispatch.runtime import registry
from dispatch.runtime.errors import PluginWarning
from support import W

SIGNATURE = Signature("op", dtype="float32", mode="max", padded=False)


def test_requires_accepts_a_value_or_any_of_a_tuple():
    assert requires(dtype="float32", mode=("sum", "max"), padded=False)(SIGNATURE, 1) is None


def test_requires_says_what_is_wrong():
    refuse = requires(dtype="float32", mode=("sum", "mean"))
    assert refuse(SIGNATURE, 1) == "it needs mode='sum' or 'mean', not 'max'"
    assert requires(mode="maximum")(SIGNATURE, 1) == "it needs mode='maximum', not 'max'"


def test_requires_lists_the_facts_when_one_is_misspelt():
    with pytest.raises(ValueError, match="no fact 'type'; its facts are dtype, mode, padded"):
        requires(type="float32")(SIGNATURE, 1)


def test_a_kernel_checks_its_fields():
    with pytest.raises(TypeError, match="k: cost must be a function, not 1.5"):
        Kernel(op="op", name="k", bind=print, cost=1.5)
    with pytest.raises(ValueError, match="k: out is True, not one of"):
        Kernel(op="op", name="k", bind=print, cost=print, out=True)


def test_two_kernels_of_one_name_leave_the_plugin_out(add_plugin):
    source = """
        from dispatch.plugin import Kernel, hookimpl

        @hookimpl
        def dispatch_kernels():
            return [Kernel(op="embedding_bag", name="k", bind=print, cost=print)] * 2
    """
    add_plugin("twins", source)
    with pytest.warns(PluginWarning, match="two kernels of embedding_bag named 'k'"):
        assert not registry.installed()["twins"].start().available


def test_bag_operands_name_what_embedding_bag_passes():
    _, operands = registry.find_op("embedding_bag", ()).prepare(
        W,
        [3, 1, 2],
        [0, 1],
        per_sample_weights=[5, 6, 7],
        positional_weights=[8, 9],
        padding_idx=-1,
        bounds="skip",
    )
    call = BagOperands(*operands)
    assert (call.table.rows, call.bag_count, call.padding, call.skip) == (4, 2, 3, True)
    arrays = (call.bags.indices, call.bags.offsets, call.bags.weights, call.positional)
    assert [array.tolist() for array in arrays] == [[3, 1, 2], [0, 1], [5, 6, 7], [8, 9]]


@pytest.mark.parametrize(
    "bags",
    [
        bags_of([[3], [], [1, 2]]),
        bags_of(np.array([3, 1, 2], np.int32), [0, 1, 1]),
        bags_of([3, 1, 2], [0, 1, 1, 3], include_last_offset=True),
        bags_of([3, 1, 2], lengths=[1, 0, 2]),
    ],
)
def test_checked_bags_are_closed_int64_copies(bags):
    indices, offsets, count, _ = checked_bags(bags, 4)
    assert (indices.tolist(), offsets.tolist(), count) == ([3, 1, 2], [0, 1, 1, 3], 3)
    assert indices.dtype == offsets.dtype == np.int64
    assert not np.shares_memory(indices, bags.indices)
    assert not np.shares_memory(offsets, bags.offsets)


@pytest.mark.parametrize(
    "arguments",
    [
        ([[0], [1, 4]],),
        ([[-1]],),
        (np.array([[2**63 + 1]], np.uint64),),
        ([0, 1], [0, 3]),
        ([0, 1], [1]),
        ([0, 1], [0, 2, 1]),
    ],
)
def test_checked_bags_raise_as_embedding_bag_does(arguments):
    with pytest.raises((IndexError, ValueError)) as expected:
        dispatch.call("embedding_bag", W, *arguments, backend="numpy")
    with pytest.raises(expected.type) as raised:
        checked_bags(bags_of(*arguments), len(W))
    assert str(raised.value) == str(expected.value)


def test_the_example_imports_only_dispatch_plugin():
    modules = set()
    for path in (support.ROOT / "examples/plugin/dispatch_scipy").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    assert {name for name in modules if name.startswith("dispatch")} == {"dispatch.plugin"}
