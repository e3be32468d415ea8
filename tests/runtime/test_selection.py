"""Choosing kernels: plugins, policies, plans and the cache."""

import asyncio
import inspect
import logging
import shutil
import sys
import threading

import numpy as np
import pytest

import dispatch
import support
from dispatch.runtime import policy, registry, routes
from support import W

# Its result is the number that names it, so a test sees which kernel really ran.
MARKED = """
import numpy as np
from dispatch.plugin import Kernel, Probe, hookimpl

launches = []

def bind(signature, launch):
    launches.append(launch)
    return lambda table, indices, offsets, bags, *_: np.full((bags, table.dim), {mark}, np.float32)

@hookimpl
def dispatch_kernels():
    refuse = lambda signature, threads: "no max here" if signature["mode"] == "max" else None
    return [Kernel(op="embedding_bag", name="marked", bind=bind, cost=lambda *_: {cost},
                   refuse=refuse, options=("mode=mean", "mode=max"))]
"""

NEW_OP = """
import numpy as np
from dispatch.plugin import OpSpec, Signature, as_floats, hookimpl

def prepare(x, *, factor=2):
    return Signature("{name}"), (as_floats(x, "x"), factor)

@hookimpl
def dispatch_ops():
    return [OpSpec(name="{name}", prepare=prepare, reference=lambda s, x, factor: x * factor)]
"""

IDS, STARTS = np.array([1, 3]), np.array([0])


def first(**options):
    return dispatch.call("embedding_bag", W, IDS, STARTS, **options)[0, 0]


@pytest.fixture
def rivals(add_plugin):
    add_plugin("quick", MARKED.format(mark=-1, cost=0))
    add_plugin("slow", MARKED.format(mark=-2, cost=1e9))


def test_order_is_named_then_preferred_then_estimated(rivals):
    assert first() == -1
    with dispatch.using(prefer=["absent", "slow"]):
        assert first() == -2
        assert first(backend="numpy") == 10
        assert first(mode="max") == 8
        with dispatch.using(backend="quick"):
            assert first() == -1
            assert first(backend="auto") == -2
    assert first() == -1


def test_a_kernel_that_loses_to_the_reference_is_not_used(rivals):
    with dispatch.using(disable=["quick", *filter(None, support.CPU_BACKENDS)]):
        assert first() == 10
        assert dispatch.explain("embedding_bag", W, IDS, STARTS).backend == "numpy"


def test_a_named_backend_runs_or_raises(rivals):
    with pytest.raises(
        dispatch.BackendError, match="'quick' cannot run embedding_bag: no max here"
    ):
        first(backend="quick", mode="max")
    with pytest.raises(dispatch.BackendError, match="no kernel for quantize_rowwise"):
        dispatch.call("quantize_rowwise", W, backend="quick")
    with pytest.raises(dispatch.BackendError, match="did you mean 'quick'"):
        first(backend="quack")
    with dispatch.using(disable="quick"), pytest.raises(dispatch.BackendError, match="turned off"):
        first(backend="quick")


def test_inner_steps_ignore_a_named_backend(rivals):
    with dispatch.using(backend="slow"):
        assert dispatch.Table.from_array(W, "int8").to_array().shape == (4, 2)
        assert dispatch.call("embedding_bag", W, IDS, lengths=[2])[0, 0] == -2


def test_explain_and_the_log_say_why_each_lost_and_run_nothing(rivals, caplog):
    with caplog.at_level(logging.DEBUG, "dispatch"):
        choice = dispatch.explain("embedding_bag", W, [[99]])
    reasons = {candidate.backend: candidate.reason for candidate in choice.candidates}
    assert (choice.backend, choice.kernel, choice.reason) == ("quick", "marked", "lowest estimate")
    assert "estimated at 1e+09 us" in reasons["slow"]
    assert reasons["slow"] in caplog.text
    assert sys.modules["plugin_quick"].launches == []
    assert "no max here" in str(dispatch.explain("embedding_bag", W, [[0]], mode="max"))


def test_using_stays_in_its_thread_and_task(rivals):
    seen = []

    async def task(backend):
        with dispatch.using(backend=backend):
            await asyncio.sleep(0)
            return first()

    async def both():
        return await asyncio.gather(task("slow"), task("numpy"))

    with dispatch.using(backend="slow"):
        thread = threading.Thread(target=lambda: seen.append(first()))
        thread.start()
        thread.join()
    assert seen == [-1]
    assert asyncio.run(both()) == [-2, 10]


def test_kernels_are_bound_once_and_again_when_threads_change(rivals):
    dispatch.set_num_threads(5)
    for _ in range(3):
        first()
    dispatch.set_num_threads(7)
    first()
    for _ in range(3):
        with dispatch.using(threads=3):
            first()
    assert [launch.threads for launch in sys.modules["plugin_quick"].launches] == [5, 7, 3]


def test_the_cache_is_bounded(rivals, monkeypatch):
    monkeypatch.setattr(routes, "MAX_CACHED_KEYS", 8)
    for dim in range(1, 30):
        assert dispatch.call("embedding_bag", np.ones((4, dim), "f"), IDS, STARTS).shape == (1, dim)
    assert len(policy.current_policy().route("embedding_bag").bindings) <= 8


def test_a_plan_keeps_its_policy(rivals):
    with dispatch.using(backend="slow"):
        run = dispatch.plan("embedding_bag", W, IDS, STARTS)
    with dispatch.using(backend="numpy"):
        assert run(W, IDS, STARTS)[0, 0] == -2


def test_a_plan_binds_options_but_never_arrays(backend):
    out = np.zeros((1, 2), np.float32)
    run = dispatch.plan(
        "embedding_bag", W, IDS, STARTS, mode="mean", per_sample_weights=[9, 9], out=out
    )
    plain = {"per_sample_weights": None}
    assert run(W, IDS, STARTS, **plain).tolist() == [[5, 50]]
    assert run(W.astype(np.float16), [[0], [2]], **plain).tolist() == [[1, 10], [4, 40]]
    assert run(W, IDS, STARTS, mode="sum", **plain).tolist() == [[10, 100]]
    assert not out.any()
    assert dispatch.plan("quantize_per_tensor", W, 2.0, 1)(W[2]).tolist() == [3, 21]
    with pytest.raises(IndexError, match="4 at position 0"):
        run(W, IDS + 3, STARTS, **plain)


@pytest.mark.parametrize("planned", [False, True])
def test_a_long_run_of_like_calls_still_checks_every_one(backend, planned):
    table, options = dispatch.Table.from_array(W), {"padding_idx": -1} if planned else {}
    run = (
        dispatch.plan("embedding_bag", table, IDS, STARTS, **options)
        if planned
        else dispatch.ops.embedding_bag
    )

    def after_many(*args):
        for _ in range(3):
            assert run(table, IDS, STARTS)[0, 0] == (2 if planned else 10)
        return run(*args)[:, 0].tolist()

    assert after_many(table, np.array([0, 1, 2]), STARTS) == [7]
    assert after_many(table, np.array([0, 1], ">i8"), STARTS) == [3]
    assert after_many(table, np.array([0, 9, 1])[::2], STARTS) == [3]
    assert after_many(table, np.array([0, 1], np.int32), np.array([0, 1], np.uint8)) == [1, 2]
    assert after_many(dispatch.Table.from_array(W, "float16"), IDS - 1, STARTS) == [5]
    assert after_many(
        dispatch.Table.from_array(np.r_[W, W]).map_arrays(lambda a: a[:5]), IDS, STARTS
    ) == [10]
    assert after_many(-W, IDS - 1, STARTS) == [-5]
    with pytest.raises(IndexError, match="4 at position 1"):
        after_many(table, IDS + 1, STARTS)
    with pytest.raises(ValueError, match="start at 0"):
        after_many(table, IDS, STARTS + 1)
    with pytest.raises(TypeError, match="integers"):
        after_many(table, IDS * 1.0, STARTS)
    with pytest.raises(ValueError, match="offsets or lengths"):
        after_many(table, IDS)


def test_unknown_ops_and_arguments_are_named():
    with pytest.raises(dispatch.UnknownOpError, match="did you mean 'embedding_bag'"):
        dispatch.call("embeding_bag", W)
    with pytest.raises(AttributeError, match="did you mean 'embedding_bag'"):
        dispatch.ops.embedding_bags  # noqa: B018
    with pytest.raises(
        TypeError, match=r"embedding_bag\(\) got an unexpected keyword argument 'mod'"
    ):
        first(mod="sum")
    with pytest.raises(TypeError, match="op's name"):
        dispatch.call(W, IDS)


def test_ops_are_documented_functions():
    assert "mode" in inspect.signature(dispatch.ops.embedding_bag).parameters
    assert "padding_idx" in dispatch.ops.embedding_bag.__doc__
    assert dispatch.ops.embedding_bag(W, [[0, 1]], backend="numpy").tolist() == [[3, 30]]


def test_a_plugin_can_add_an_op(add_plugin):
    add_plugin("extra", NEW_OP.format(name="scaled"))
    assert dispatch.ops.scaled([1, 2], factor=3).tolist() == [3, 6]
    assert dispatch.plan("scaled", [1], factor=5)([2]).tolist() == [10]


HOOK = "from dispatch.plugin import *\n@hookimpl\ndef "


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import a_missing_library", "No module named 'a_missing_library'"),
        ("raise SystemExit('goodbye')", "goodbye"),
        ("def (", "SyntaxError"),
        ("x = 1", "no function marked"),
        ("PLUGIN_API = 99", "needs plugin API 99"),
        ("DEVICE_KIND = 'gpu'", "DEVICE_KIND"),
        (HOOK + "dispatch_kernel(): return []", "dispatch_kernel"),
        (HOOK + "dispatch_kernels(future): return []", "future"),
        (HOOK + "dispatch_probe(): 1 / 0", "ZeroDivisionError"),
        (HOOK + "dispatch_probe(): return True", "not a Probe"),
        (HOOK + "dispatch_kernels(): return ['fast']", "not a Kernel"),
        (NEW_OP.format(name="embedding_bag"), "already exists"),
    ],
)
def test_a_broken_plugin_is_left_out_with_one_warning(add_plugin, source, cause):
    add_plugin("broken", source)
    add_plugin("quick", MARKED.format(mark=-1, cost=0))
    with pytest.warns(dispatch.PluginWarning, match=cause) as caught:
        assert (first(), first(mode="mean")) == (-1, -1)
    assert len(caught) == 1
    with pytest.raises(dispatch.BackendError, match=cause):
        first(backend="broken")


def test_a_kernel_that_cannot_assess_a_call_is_passed_over(add_plugin):
    add_plugin("confused", MARKED.format(mark=-1, cost="1 / 0"))
    with pytest.warns(dispatch.PluginWarning, match="ZeroDivisionError"):
        assert first() == 10


def test_damaged_metadata_hides_no_other_plugin(add_plugin, tmp_path):
    add_plugin("damaged", "")
    add_plugin("quick", MARKED.format(mark=-1, cost=0))
    (tmp_path / "site/plugin_damaged-1.2.dist-info/entry_points.txt").write_text("[dispatch]\n???")
    with pytest.warns(dispatch.PluginWarning, match="plugin_damaged"):
        assert first() == -1


def test_an_extra_named_dispatch_makes_no_plugin(add_plugin, tmp_path):
    add_plugin("tool", "raise RuntimeError")
    scripts = "[console_scripts]\nfirst = plugin_tool:f [dispatch]\nsecond = plugin_tool:g\n"
    (tmp_path / "site/plugin_tool-1.2.dist-info/entry_points.txt").write_text(scripts)
    assert first() == 10 and not {"first", "second"} & set(registry.installed())


def test_a_plugin_in_a_zip_file_is_found(add_plugin, tmp_path, monkeypatch):
    (tmp_path / "packed").mkdir()
    support.write_plugin(tmp_path / "packed", "zipped", MARKED.format(mark=-3, cost=0))
    monkeypatch.syspath_prepend(shutil.make_archive(tmp_path / "app", "zip", tmp_path / "packed"))
    assert first() == -3
    assert registry.installed()["zipped"].version() == "1.2"


def test_a_disabled_plugin_is_never_imported(add_plugin, monkeypatch):
    add_plugin("loud", "raise RuntimeError")
    monkeypatch.setenv("DISPATCH_DISABLE", "loud, other")
    assert first() == 10


def test_import_loads_only_numpy_pluggy_and_the_standard_library():
    loaded = support.run_script("""
        import sys
        before = set(sys.modules)
        import dispatch
        lazy = ("cases", "dispatch.distributed", "dispatch.tuning.")
        assert not [name for name in sys.modules if any(part in name for part in lazy)]
        packages = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*packages - sys.stdlib_module_names)
    """)
    assert {name for name in loaded.stdout.split() if name[0] != "_"} == {
        "dispatch",
        "numpy",
        "pluggy",
    }
