"""The kit on the real backends, and on plugins that are wrong on purpose."""

import json

import pytest

import dispatch
import support
from dispatch.runtime import registry
from dispatch.testing import check

CORE_OPS = sorted(name for name in registry.core_ops)

WRONG_PLUGIN = """
import ctypes, warnings
import numpy as np
import dispatch
from dispatch.plugin import InvalidInput, Kernel, hookimpl

def bind(signature, launch):
    def run(lengths, out=None):
        sums = np.r_[0, np.cumsum(lengths, dtype=np.int64)]
        is_bad = lengths.min(initial=0) < 0 or sums.min() < 0
        {fault}
        if is_bad:
            raise InvalidInput
        if out is None:
            return sums
        out[...] = sums
        {after}
        return out
    return run

@hookimpl
def dispatch_kernels():
    return [Kernel(op="lengths_to_offsets", name="scan", bind=bind, cost=lambda *_: 0,
                   out="contiguous", configs=lambda *_: [dict(tile=1), dict(tile=2)], {details})]
"""

WRONG_BAGS = """
import numpy as np
import dispatch
from dispatch.plugin import InvalidInput, Kernel, hookimpl
from dispatch.ops.bags.embedding_bag import reference

def bind(signature, launch):
    def run(table, indices, *rest):
        {before}
        pooled = reference(signature, table, indices, *rest)
        {after}
        return pooled
    return run

def without_gaps(array):
    has_gaps = array.strides[0] > array[:1].nbytes > 0
    return np.resize(array.base, array.shape) if has_gaps else array

def refuse(signature, threads):
    return "too wide" if signature["dim"] > 9 or signature["lookups"] > 64 else None

@hookimpl
def dispatch_kernels():
    options = ("mode=mean", "mode=max", "weighted", "padded", "direct=False", "dtype=float16")
    return [Kernel(op="embedding_bag", name="bags", bind=bind, cost=lambda *_: 0, refuse=refuse,
                   options=options)]
"""


@pytest.mark.parametrize("op", CORE_OPS)
def test_backend_conforms(backend, op):
    (report,) = check(backend, [op], strict=True)
    assert report.failures == []
    assert report.passed >= 10


def scan_plugin(fault="", after="", details=""):
    return WRONG_PLUGIN.format(fault=fault, after=after, details=details)


def test_a_right_plugin_passes(add_plugin):
    add_plugin("right", scan_plugin())
    (report,) = check("right", strict=True)
    assert (report.ok, report.declined) == (True, [])


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"fault": "sums[-1] += len(lengths) == 257"}, "as given: the result has"),
        ({"fault": "sums = sums.astype(np.int32)"}, "is int32, not int64"),
        ({"fault": "sums = sums if len(lengths) else sums[:0]"}, "has shape (0,)"),
        ({"fault": "is_bad = False"}, "did not raise ValueError"),
        ({"fault": "assert not is_bad"}, "it raised AssertionError"),
        ({"fault": "lengths[:1] = 0"}, "changed its input `lengths`"),
        ({"fault": "sums += not lengths.flags.aligned"}, "misaligned:"),
        ({"fault": "sums += launch.threads > 1"}, "on 3 threads:"),
        ({"fault": "sums += launch.config['tile'] == 2"}, "{'tile': 2}:"),
        ({"fault": "warnings.warn('noise')"}, "it warned ['noise']"),
        ({"after": "ctypes.memset(out.ctypes.data - 1, 0, 1)"}, "wrote outside `out`"),
        ({"after": "out[0] = 1"}, "out before a guard page:"),
        ({"details": "refuse=lambda *_: 'never'"}, "computed no case"),
    ],
)
def test_the_kit_fails_a_wrong_plugin(add_plugin, changes, finding):
    add_plugin("wrong", scan_plugin(**changes))
    (report,) = check("wrong")
    assert any(finding in message for _, message in report.failures), report.failures[:3]


@pytest.mark.parametrize(
    ("before", "after", "finding"),
    [
        ("", "pooled[:, 8:] = 0", "x 9"),
        ("", "pooled = np.nan_to_num(pooled, posinf=np.inf, neginf=-np.inf)", "max of NaN"),
        ("", "pooled = pooled.astype(np.float16).astype(pooled.dtype)", "within"),
        ("", "pooled *= 1 + 2.0**-23 * (launch.threads > 1)", "first run's bits"),
        ("indices = indices % max(table.rows, 1)", "", "index -1"),
        (
            "table = table.map_arrays(without_gaps)",
            "",
            "strided:",
        ),
    ],
)
def test_the_kit_fails_wrong_bags(add_plugin, before, after, finding):
    add_plugin("wrong", WRONG_BAGS.format(before=before, after=after))
    (report,) = check("wrong")
    assert any(finding in " ".join(problem) for problem in report.failures), report.failures[:3]


def test_only_strict_fails_a_partial_plugin(add_plugin):
    add_plugin("partial", scan_plugin(details="refuse=lambda s, _: s['count'] > 9 and 'too long'"))
    (lenient,), (strict,) = check("partial"), check("partial", strict=True)
    assert lenient.ok
    assert "too long" in lenient.declined[0].message
    assert strict.failures == lenient.declined


def test_the_command_names_the_case_that_reads_past_an_array(add_plugin):
    add_plugin(
        "wild",
        scan_plugin(
            "ctypes.string_at(lengths.ctypes.data, lengths.nbytes + 2 * (len(lengths) == 9))"
        ),
    )
    report = json.loads(support.run_dispatch("check", "wild", "--json", status=1).stdout)
    (failure,) = report["results"][0]["failures"]
    assert failure["case"] == "9 int32"
    assert "SIGSEGV" in failure["message"]


def test_no_fallback_passes_for_a_backend(add_plugin):
    add_plugin("narrow", scan_plugin())
    with pytest.raises(dispatch.BackendError, match="no kernel for embedding_bag"):
        check("narrow", ["embedding_bag"])
    with pytest.raises(dispatch.BackendError, match="not installed"):
        check("absent")
