"""A kernel is never handed an option that it has not declared."""

import numpy as np
import pytest

import dispatch
from dispatch.plugin import Role, spec_of
from dispatch.runtime import registry
from dispatch.runtime.options import undeclared
from support import W

# Like a kernel that ignores every option, it gives -1 whatever it is asked.
CARELESS = """
import numpy as np
from dispatch.plugin import Kernel, hookimpl

{api}

def bind(signature, launch):
    return lambda table, ids, offsets, bags, *_: np.full((bags, table.dim), -1, np.float32)

@hookimpl
def dispatch_kernels():
    return [Kernel(op="embedding_bag", name="careless", bind=bind, cost=lambda *_: 0, {options})]
"""
USES = {
    "weighted": (W, {"per_sample_weights": [[2, 2]]}),
    "positional": (W, {"positional_weights": [2, 2]}),
    "padded": (W, {"padding_idx": 1}),
    "l2_normalize": (W, {"l2_normalize": True}),
    "mode=mean": (W, {"mode": "mean"}),
    "bounds=skip": (W, {"bounds": "skip"}),
    "dtype=float16": (W.astype(np.float16), {}),
    "direct=False": (np.asfortranarray(W), {}),
}


@pytest.mark.parametrize(
    ("api", "options", "taken"),
    [
        ("", "", set()),
        ("PLUGIN_API = 2", "", set()),
        ("PLUGIN_API = 2", "options=('weighted', 'mode=mean')", {"weighted", "mode=mean"}),
        ("", "options=('padded',)", {"padded"}),
    ],
)
def test_only_declared_options_reach_a_kernel(add_plugin, api, options, taken):
    add_plugin("careless", CARELESS.format(api=api, options=options))
    assert dispatch.call("embedding_bag", W, [[1, 3]])[0, 0] == -1
    for name, (table, given) in USES.items():
        result = dispatch.call("embedding_bag", table, [[1, 3]], **given)
        assert (result[0, 0] == -1) == (name in taken), name
        if name not in taken:
            with pytest.raises(dispatch.BackendError, match=f"does not declare {name}"):
                dispatch.call("embedding_bag", table, [[1, 3]], **given, backend="careless")


@pytest.mark.parametrize("spec", registry.core_ops.values(), ids=lambda spec: spec.name)
def test_a_kernel_that_lists_no_options_meets_one_value_of_each_fact(spec, rng):
    """But for sizes, and for the width of ids, which every kernel must take."""
    sizes = {"dim", "itemsize", "item_bytes", "tables", "features", "index"}
    sizes |= {"dtype"} if spec.positions(Role.LENGTHS) == (0,) else set()
    signatures = [spec.examine(c.arguments)[0] for c in spec.cases(rng, False) if not c.raises]
    plain = [s for s in signatures if not undeclared(spec.options, s, ())]
    facts = {fact for s in plain for fact in s.facts.items() if fact[0] not in sizes}
    assert plain and len(facts) == len(dict(facts)), facts


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("from dispatch.plugin import API_1_OPTIONS", "API_1_OPTIONS"),
        (CARELESS.format(api="", options="shortcut=print"), "shortcut"),
    ],
)
def test_a_plugin_that_uses_a_removed_name_is_left_out(add_plugin, source, cause):
    add_plugin("old", source)
    with pytest.warns(dispatch.PluginWarning, match=f"'old' is left out: .*{cause}"):
        assert dispatch.call("embedding_bag", W, [[1, 3]])[0, 0] == 10


def test_each_table_of_a_group_counts():
    spec = spec_of("table_batched_embedding_bag")
    group = dispatch.TableGroup([W, dispatch.Table.from_array(W, "int4")])
    signature = dispatch.explain(spec.name, group, [0, 1], lengths=[1, 1]).signature
    assert list(undeclared(spec.options, signature, ["dtype=int4"])) == ["layout=fused"]
