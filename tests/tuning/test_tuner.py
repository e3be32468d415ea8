"""Races between plugins whose speeds are far apart, so that the machine's noise cannot matter."""

import json
import sys
import time

import numpy as np
import pytest

import dispatch
import support
from dispatch.runtime import registry, store
from dispatch.runtime.kernel import Launch
from dispatch.runtime.spec import Arguments
from dispatch.tuning import contest, tuner
from dispatch.tuning.cold_batches import cold_batches
from dispatch.tuning.repeatable import RepeatableCall
from dispatch.workloads.call_schema import call_schema
from dispatch.workloads.synthesize import synthesize
from support import W, sleepy

X = np.arange(1.0, 9)
CHOICE = """
import sys, numpy, dispatch
choice = dispatch.explain("double", numpy.ones(8))
print(choice.backend, choice.tuned, getattr(sys.modules.get("plugin_gpu"), "PROBES", None))
"""


@pytest.fixture(autouse=True)
def short_races(own_store, monkeypatch):
    monkeypatch.setattr(contest, "MAX_ROUNDS", 9)
    monkeypatch.setitem(dispatch.tune.__kwdefaults__, "budget", 600)  # For a stalled machine.


def later_choice(**env):
    return support.run_script(CHOICE, env=env).stdout.split()


def faults(outcome):
    return {contender.backend: contender.fault for contender in outcome.contenders}


def test_a_plugin_that_claims_to_be_fastest_loses_once_tuned(add_plugin):
    add_plugin("boaster", sleepy.kernel(0.005, cost=0))
    add_plugin("modest", sleepy.kernel(0, cost=99))
    planned = dispatch.plan("double", X)
    assert dispatch.explain("double", X).backend == "boaster"
    outcome = dispatch.tune("double", X)
    assert (outcome.before.backend, outcome.after.backend) == ("boaster", "modest")
    assert outcome.saved and outcome.speedup > 2
    seen = sys.modules["plugin_boaster"].SEEN
    seen.clear()
    for result in (dispatch.call("double", X), planned(X)):
        np.testing.assert_array_equal(result, 2 * X)
    assert not seen
    assert "boaster: double_boaster: measured at" in str(dispatch.explain("double", X))
    assert later_choice()[:2] == ["modest", "True"]


def test_what_comes_before_a_measurement(add_plugin):
    add_plugin("boaster", sleepy.kernel(0.005, cost=0))
    add_plugin("modest", sleepy.kernel(0, cost=99))
    dispatch.tune("double", X)
    assert dispatch.explain("double", np.zeros(15)).backend == "modest"
    assert dispatch.explain("double", np.zeros(16)).backend == "boaster"
    assert dispatch.explain("double", X, power=2).backend == "boaster"
    for settings in (
        {"tuning": "off"},
        {"prefer": "boaster"},
        {"backend": "boaster"},
        {"threads": 2},
    ):
        with dispatch.using(**settings):
            assert dispatch.explain("double", X).backend == "boaster"
    with dispatch.using(disable="modest"):
        assert dispatch.explain("double", X).tuned


def test_configurations_and_thread_counts_race(add_plugin):
    seconds = "0 if (launch.config['tile'], launch.threads) == (8, 2) else 0.003"
    add_plugin("tiled", sleepy.kernel(seconds, configs=[{"tile": 4}, {"tile": 8}]))
    with dispatch.using(threads=3):
        outcome = dispatch.tune("double", X)
        assert len(outcome.contenders) == 2 * 3 + 1
        for backend in (None, "tiled"):
            dispatch.call("double", X, backend=backend)
            assert sys.modules["plugin_tiled"].SEEN[-1] == (2, {"tile": 8})


def test_a_race_within_one_backend_does_not_rank_it_against_others(add_plugin):
    add_plugin("usual", sleepy.kernel(0.003, cost=0))
    add_plugin("tiled", sleepy.kernel("launch.config['ms'] / 1000", configs=[{"ms": 4}, {"ms": 0}]))
    outcome = dispatch.tune("double", X, backend="tiled")
    assert set(faults(outcome)) == {"tiled"}
    assert dispatch.explain("double", X, backend="tiled").config == {"ms": 0}
    assert dispatch.explain("double", X).backend == "usual"


@pytest.mark.parametrize(
    ("result", "fault"),
    [
        ("2 * x + (x == 5)", "wrong: the result has 11.0 at [4], not 10.0"),
        ("np.full_like(x, np.nan)", "wrong: the result has nan at [0]"),
        ("(2 * x).astype('float32')", "wrong: the result has dtype float32"),
        ("1 / 0", "failed: ZeroDivisionError"),
        ("2 * x if len(SEEN) < 4 else 1 / 0", "failed: ZeroDivisionError"),
    ],
)
@pytest.mark.parametrize("cost", [0, 99])
def test_a_wrong_or_failing_kernel_never_wins(add_plugin, caplog, result, fault, cost):
    add_plugin("bad", sleepy.kernel(0, cost=cost, result=result))
    add_plugin("good", sleepy.kernel(0.0005))
    outcome = dispatch.tune("double", X)
    assert faults(outcome)["bad"].startswith(fault)
    assert "double_bad" in caplog.text
    np.testing.assert_array_equal(dispatch.call("double", X), 2 * X)
    assert dispatch.explain("double", X).backend != "bad"


def test_with_no_right_kernel_nothing_is_stored(add_plugin, tmp_path):
    add_plugin("bad", sleepy.kernel(0, result="x"))
    with pytest.raises(dispatch.BackendError, match="no kernel ran double correctly.*wrong"):
        dispatch.tune("double", X, backend="bad")
    assert not (tmp_path / "cache").exists()


def entrant(samples):
    return contest.Entrant(None, Launch(1, {}), samples=list(samples))


def test_the_choice_changes_only_beyond_the_noise(rng):
    def changes(gain, noise):
        drift = rng.uniform(1, 2, 41)
        holder, *others = (entrant(drift * rng.lognormal(0, noise, 41)) for _ in range(6))
        others[0].samples = [sample / gain for sample in others[0].samples]
        return contest.best(holder, [holder, *others]) is not holder

    assert sum(changes(1, 0.1) for _ in range(100)) <= 8
    assert sum(changes(1.01, 0.001) for _ in range(20)) == 0
    assert sum(changes(1.05, 0.02) for _ in range(20)) == 20


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in `sleep`."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    return now


def test_threads_that_spin_after_a_call_do_not_count_against_a_rival(
    add_plugin, clock, monkeypatch
):
    """As OpenBLAS's do, for 0.11 s. Meanwhile the faster kernel takes twice as long."""
    ends = [0]
    monkeypatch.setattr(sleepy, "ENDS", ends, raising=False)
    monkeypatch.setattr(time, "process_time", lambda: min(clock[0], ends[-1]))
    shared = "from support.sleepy import ENDS\n"
    spinning = "ENDS.append(time.perf_counter() + 0.11) or 0.0015"
    add_plugin("spinner", shared + sleepy.kernel(spinning, cost=0))
    add_plugin("quick", shared + sleepy.kernel("0.001 * (1 + (time.perf_counter() < ENDS[-1]))"))
    with dispatch.using(threads=2):
        outcome = dispatch.tune("double", X)
    assert (outcome.before.backend, outcome.after.backend) == ("spinner", "quick")
    assert outcome.after.us == pytest.approx(1000)


def test_cores_that_are_slow_to_wake_do_not_count_against_a_kernel(add_plugin, clock, monkeypatch):
    """After any pause, the faster kernel takes twice as long for 8 ms."""
    monkeypatch.setattr(time, "process_time", lambda: 0)
    waking = """
LAST_CALL = WOKEN = -1
def seconds():
    global LAST_CALL, WOKEN
    now = time.perf_counter()
    WOKEN, LAST_CALL = now if now - LAST_CALL > 0.005 else WOKEN, now
    return 0.002 if now - WOKEN < 0.008 else 0.001
"""
    add_plugin("steady", sleepy.kernel(0.0015, cost=0))
    add_plugin("quick", sleepy.kernel("seconds()") + waking)
    with dispatch.using(threads=2):
        assert dispatch.tune("double", X).after.backend == "quick"


def test_a_process_that_never_goes_idle_is_still_tuned(add_plugin, clock, monkeypatch):
    monkeypatch.setattr(time, "process_time", lambda: clock[0])
    add_plugin("slow", sleepy.kernel(0.002, cost=0))
    add_plugin("quick", sleepy.kernel(0.001))
    with dispatch.using(threads=2):
        assert dispatch.tune("double", X).after.backend == "quick"
    assert clock[0] <= 5


@pytest.fixture
def lucky_spell(add_plugin, clock, monkeypatch):
    """A plugin whose tile of 8 takes 1 ms in the first race and then 3; its default takes 2."""
    seconds = "0.002 if launch.config['tile'] == 4 else 0.001 if LUCKY else 0.003"
    add_plugin("tiled", sleepy.kernel(seconds, configs=[{"tile": 4}, {"tile": 8}]) + "LUCKY = [1]")

    def first_race(*arguments):
        sys.modules["plugin_tiled"].LUCKY[:] = [1]
        contest.run_rounds(*arguments)
        sys.modules["plugin_tiled"].LUCKY.clear()

    monkeypatch.setattr(tuner, "run_rounds", first_race)


def test_a_winner_that_loses_the_second_race_is_not_stored(lucky_spell):
    outcome = dispatch.tune("double", X)
    assert outcome.contenders[0].config == {"tile": 8}
    assert outcome.after.config == dispatch.explain("double", X).config == {"tile": 4}


def test_nor_is_a_losing_backends_best(lucky_spell, add_plugin):
    add_plugin("quick", sleepy.kernel(0.0009, cost=0))
    assert dispatch.tune("double", X).after.backend == "quick"
    assert dispatch.explain("double", X, backend="tiled").config == {"tile": 4}


@pytest.mark.parametrize(("busy_until", "threads"), [(1, 2), (99, 1)])
def test_fewer_threads_must_still_win_after_a_pause(add_plugin, clock, busy_until, threads):
    """Two threads are the faster, but not while the second core is busy."""
    seconds = (
        f"0.002 if launch.threads == 1 else 0.003 if time.perf_counter() < {busy_until} else 0.001"
    )
    add_plugin("threaded", sleepy.kernel(seconds, cost=0))
    with dispatch.using(threads=2):
        outcome = dispatch.tune("double", X, budget=2.5, backend="threaded")
    assert outcome.contenders[0].threads == 1
    assert outcome.after.threads == threads
    assert clock[0] <= 2.5


def test_a_stored_choice_must_beat_the_default_again(lucky_spell, monkeypatch):
    with monkeypatch.context() as unconfirmed:
        unconfirmed.setattr(tuner, "rematch", lambda challenger, default, **_: challenger)
        dispatch.tune("double", X)
    outcome = dispatch.tune("double", X)
    assert (outcome.before.config, outcome.after.config) == ({"tile": 8}, {"tile": 4})


def test_without_time_for_the_second_race_nothing_is_stored(add_plugin, clock, monkeypatch):
    add_plugin("slow", sleepy.kernel(0.1))
    monkeypatch.setattr(tuner, "SHARE_FOR_FIRST_RACE", 1)
    outcome = dispatch.tune("double", X, budget=0.3)
    assert all(contender.us for contender in outcome.contenders)
    assert outcome.after is None and not outcome.saved


def test_turns_are_interleaved(add_plugin):
    add_plugin("tiled", sleepy.kernel(0.011, configs=[{"tile": 4}, {"tile": 8}]))
    dispatch.tune("double", X, backend="tiled")
    tiles = [config["tile"] for _, config in sys.modules["plugin_tiled"].SEEN]
    assert tiles[:6] == [4, 8, 4, 8, 8, 4]


def test_the_budget_holds(add_plugin, clock):
    add_plugin("slow", sleepy.kernel(0.1, configs=[{"tile": n} for n in range(100)]))
    outcome = dispatch.tune("double", X, budget=2)
    assert 1 < clock[0] <= 2
    assert outcome.after.backend == "numpy"
    assert sum(c.fault == "not timed within the budget" for c in outcome.contenders) > 50
    outcome = dispatch.tune("double", np.ones(99), budget=0.001)
    assert outcome.after is None and not outcome.saved


@pytest.mark.parametrize("budget", [0, -1, float("nan"), "5", None, True])
def test_a_bad_budget_is_named(budget):
    with pytest.raises((TypeError, ValueError), match="budget must be"):
        dispatch.tune("double", X, budget=budget)


def test_bad_arguments_get_the_ops_own_error():
    with pytest.raises(IndexError, match="4 at position 1"):
        dispatch.tune("embedding_bag", W, [[0, 4]])


def test_assigning_ids_is_tuned_unless_they_find_no_slot():
    slots = np.zeros((2, 2), np.int64)
    dispatch.tune("assign_ids", slots, [5, 6], [1, 2], budget=0.05)
    assert not slots.any()
    dispatch.ops.assign_ids(slots, [5, 6], [1, 2])
    dispatch.tune("assign_ids", slots, [6], [3], budget=0.05)
    with pytest.raises(ValueError, match="all 2 slots are in use"):
        dispatch.tune("assign_ids", slots, [7], [3])


def test_out_is_left_alone():
    out = np.full((1, 2), 7, np.float32)
    assert dispatch.tune("embedding_bag", W, [[0, 3]], out=out).saved
    assert (out == 7).all()


def test_a_large_table_is_read_all_over(rng):
    group = dispatch.TableGroup([np.zeros((rows, 64), np.float32) for rows in (50_000, 3)])
    indices = np.concatenate([rng.integers(0, 50_000, 200), rng.integers(0, 3, 200)])
    call = Arguments(group, indices, np.arange(0, 401, 20))
    trial = RepeatableCall(registry.find_op("table_batched_embedding_bag", ()), call)
    batches = cold_batches(trial, deadline=float("inf"))
    rows = np.stack([batch[1] for batch in batches])
    assert len(np.unique(rows[:, :200])) > 15_000
    assert rows[:, :200].mean() > 0.9 * indices[:200].mean()
    assert rows.min() >= 0 and rows[:, :200].max() < 50_000 and rows[:, 200:].max() < 3
    assert all(batch[2] is trial.operands[2] for batch in batches)


def adam_on_every_row(lr):
    return dispatch.optim.Adam(lr, lazy=False)


@pytest.mark.parametrize(
    "rule", [dispatch.optim.SGD, dispatch.optim.Adagrad, dispatch.optim.Adam, adam_on_every_row]
)
def test_an_update_is_raced_on_copies(rng, rule):
    table, optimizer = rng.standard_normal((300, 16), np.float32), rule(0.1)
    call = (table, rng.integers(0, 300, 900), np.arange(0, 901, 9), rng.standard_normal((100, 16)))
    dispatch.call("table_batched_update", *call, optimizer, mode="mean")
    before = [array.copy() for array in (table, *optimizer.arrays())]
    outcome = dispatch.tune("table_batched_update", *call, optimizer, mode="mean", budget=60)
    assert outcome.saved and not any(faults(outcome).values())
    for array, earlier in zip((table, *optimizer.arrays()), before, strict=True):
        np.testing.assert_array_equal(array, earlier)


@pytest.mark.parametrize("kind", ["unpooled", "max", "weights"])
def test_every_kind_of_gradient_is_raced_and_can_be_made_up(rng, kind):
    table, ids = rng.standard_normal((300, 16), np.float32), rng.integers(0, 300, 900)
    bags, grad = (ids, np.arange(0, 900, 9)), rng.standard_normal((900, 16), np.float32)
    adagrad = dispatch.optim.Adagrad([0.1, 0.2], initial_accumulator_value=1)
    op, *args, mode = {
        "unpooled": (
            "table_batched_update",
            [table, table + 1],
            ids,
            np.arange(0, 901, 9),
            grad,
            adagrad,
            "none",
        ),
        "max": ("embedding_bag_backward", table, *bags, grad[:100], "max"),
        "weights": ("per_sample_weights_backward", table, *bags, grad[:100], "mean"),
    }[kind]
    outcome = dispatch.tune(op, *args, mode=mode, budget=60)
    assert outcome.saved and not any(faults(outcome).values()) and adagrad.step == 0
    spec, call = dispatch.plugin.spec_of(op), dispatch.plugin.Arguments(*args, mode=mode)
    recorded = json.loads(
        json.dumps(call_schema(spec, spec.prepare, call, spec.examine(call)[0].facts))
    )
    assert spec.examine(synthesize(spec, recorded))[0] == spec.examine(call)[0]


def test_an_op_that_writes_and_has_no_scratch_is_copied_and_checked(add_plugin):
    source = """
    from dispatch.plugin import *
    def prepare(step, x): return Signature("bump"), (step, x)
    def reference(signature, step, x): x += step
    @hookimpl
    def dispatch_ops():
        return [OpSpec(name="bump", prepare=prepare, reference=reference, writes=("x",))]
    @hookimpl
    def dispatch_kernels():
        idle = lambda step, x: None
        return [Kernel(op="bump", name="idle", bind=lambda s, l: idle, cost=lambda s, t: 0)]
    """
    add_plugin("lazy", source)
    x = np.zeros(4)
    outcome = dispatch.tune("bump", 1, x)
    assert faults(outcome)["lazy"].startswith("wrong: the updated data")
    assert outcome.after.backend == "numpy" and not x.any()


def test_transfers_count(add_plugin):
    add_plugin("gpu", sleepy.accelerator(upload_seconds=0.03))
    assert dispatch.tune("double", X).after.backend == "numpy"
    assert later_choice() == ["numpy", "True", "[]"]


def test_an_accelerator_that_won_gets_host_data_until_its_driver_changes(add_plugin):
    add_plugin("gpu", sleepy.accelerator())
    assert dispatch.explain("double", X).backend == "numpy"
    assert dispatch.tune("double", X).after.backend == "gpu"
    np.testing.assert_array_equal(dispatch.call("double", X), 2 * X)
    assert later_choice() == ["gpu", "True", "[1]"]
    assert later_choice(MOCK_DRIVER="newer")[0] == "numpy"


def test_a_host_table_never_races_on_an_accelerator(add_plugin):
    add_plugin("gpu", sleepy.accelerator().replace("'double'", "'embedding_bag'"))
    with dispatch.using(prefer="gpu"):
        assert "gpu" not in faults(dispatch.tune("embedding_bag", W, [[0, 3]]))
    assert not sys.modules["plugin_gpu"].PROBES


def test_a_new_plugin_or_build_voids_only_what_it_affects(add_plugin, tmp_path):
    add_plugin("quick", sleepy.kernel(0))
    dispatch.tune("double", X)
    dispatch.tune("embedding_bag", W, [[0, 3]])
    script = """
    import numpy, dispatch
    print(dispatch.explain("double", numpy.ones(8)).tuned,
          dispatch.explain("embedding_bag", numpy.ones((4, 2), "float32"), [[0, 3]]).tuned)
    """
    add_plugin("bags", sleepy.kernel(0, cost=1e9, op="embedding_bag"))
    assert support.run_script(script).stdout.split() == ["True", "False"]
    with open(tmp_path / "site" / "plugin_quick.py", "a") as file:
        file.write("# rebuilt\n")
    assert support.run_script(script, env={"DISPATCH_DISABLE": "bags"}).stdout.split() == [
        "False",
        "True",
    ]


def test_another_cpu_has_entries_of_its_own(tmp_path):
    dispatch.tune("double", X)
    path = store.store_path(tmp_path / "cache")
    document = json.loads(path.read_text())
    document["entries"][0]["machine"] = "another"
    path.write_text(json.dumps(document))
    assert not dispatch.explain("double", X).tuned
    dispatch.tune("double", X)
    assert len(json.loads(path.read_text())["entries"]) == 2


def test_a_stored_configuration_that_does_not_bind_is_a_warning(cpu_backend, tmp_path):
    dispatch.tune("embedding_bag", W, [[0, 3]], backend=cpu_backend)
    path = store.store_path(tmp_path / "cache")
    path.write_text(path.read_text().replace("prefetch", "unknown"))
    with pytest.warns(dispatch.TuningWarning, match="is not used"):
        assert dispatch.call("embedding_bag", W, [[0, 3]], backend=cpu_backend).tolist() == [
            [9, 90]
        ]
