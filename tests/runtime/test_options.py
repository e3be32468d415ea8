"""A kernel is never handed an option that it has not declared."""

import numpy as np
import pytest

import dispatch
from dispatch.plugin import API_1_OPTIONS, Option, Signature, spec_of
from dispatch.runtime.options import in_api_1, undeclared
from support import W

# Like a kernel that ignores every option, it gives -1 whatever it is asked.
CARELESS = """
import numpy as np
from dispatch.plugin import API_1_OPTIONS, Kernel, hookimpl

PLUGIN_API = {api}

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
        (1, "", set(USES)),
        (2, "", set()),
        (2, "options=('weighted', 'mode=mean')", {"weighted", "mode=mean"}),
        (1, "options=('padded',)", {"padded"}),
        (2, "options=(API_1_OPTIONS,)", set(USES)),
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


def test_the_options_of_api_1_cover_no_later_value_or_fact():
    options = {"mode": in_api_1("sum", "mean"), "later": Option(False)}

    def missing(mode, later):
        return undeclared(options, Signature("op", mode=mode, later=later), [API_1_OPTIONS])

    assert missing("mean", False) == []
    assert missing("median", True) == ["later", "mode=median"]


def test_each_table_of_a_group_counts():
    spec = spec_of("table_batched_embedding_bag")
    group = dispatch.TableGroup([W, dispatch.Table.from_array(W, "int4")])
    signature = dispatch.explain(spec.name, group, [0, 1], lengths=[1, 1]).signature
    assert undeclared(spec.options, signature, ["dtype=int4"]) == ["layout=fused"]
