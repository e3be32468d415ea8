"""Assigning an optimizer's settings and state."""

import copy
import pickle
import weakref

import numpy as np
import pytest

from dispatch import TableGroup, ops, optim
from dispatch.arrays.reading import bfloat16
from support import ROOT, W


def stepped(optimizer):
    weights = W.astype(np.float16)
    for _ in range(2):
        ops.table_batched_update(weights, [0, 3], [0, 1, 2], [[0.3, 1e-3], [-2, 7]], optimizer)
    return weights.tolist()


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adagrad, optim.RowwiseAdagrad, optim.Adam])
def test_an_assigned_setting_applies_or_is_refused(backend, kind):
    changes = {"lr": 0.3, "eps": 0.5, "weight_decay": 0.5, "betas": (0.1, 0.2), "momentum": 0.9}
    changes |= {"lazy": False, "decoupled_weight_decay": False}
    for name, value in {**changes, "seed": 5}.items():
        optimizer = kind(0.1)
        if name not in optimizer.settings():
            with pytest.raises(AttributeError, match=f"no setting '{name}'"):
                setattr(optimizer, name, value)
            continue
        with pytest.raises((TypeError, ValueError), match=name):
            setattr(optimizer, name, -1)
        setattr(optimizer, name, value)
        assert getattr(optimizer, name) == optimizer.settings()[name] == value
        assert stepped(optimizer) == stepped(kind(**{"lr": 0.1, name: value}))


@pytest.mark.parametrize("kind", [optim.Adagrad, optim.RowwiseAdagrad, optim.Adam])
def test_a_divisor_of_0_moves_nothing(backend, kind):
    weights = np.ones((2, 2), np.float32)
    ops.table_batched_update(weights, [0, 1], [0, 1, 2], [[2, -2], [0, 0]], kind(0.5, eps=0))
    assert weights == pytest.approx(np.array([[0.5, 1.5], [1, 1]]))


def test_step_and_state_can_be_assigned(backend):
    trained, resumed = optim.Adam(0.1), optim.Adam(0.1)
    stepped(trained)
    resumed.step, resumed.state = trained.step, [[array.copy() for array in trained.state[0]]]
    assert stepped(resumed) == stepped(trained) != stepped(optim.Adam(0.1))
    with pytest.raises(ValueError, match="step must be"):
        resumed.step = -1
    resumed.state = [trained.state[0][:1]]
    with pytest.raises(ValueError, match=r"needs \(4, 2\) for m and v"):
        stepped(resumed)


def test_state_that_has_one_array_twice_is_refused(backend):
    adam, zeros = optim.Adam(0.1), np.zeros((4, 2), np.float32)
    adam.state = [[zeros, zeros]]
    with pytest.raises(ValueError, match="m for table 0 shares memory with .* v for table 0"):
        stepped(adam)
    assert adam.step == 0 and not zeros.any()
    adam.state = [[zeros.astype(np.float64)] * 2]  # Each is replaced by a copy.
    assert stepped(adam) == stepped(optim.Adam(0.1))


def test_what_a_step_remembers_of_its_state_is_checked_again_when_it_changes(backend):
    tables = np.ones((8, 4, 2), np.float32)
    group, adam = TableGroup(tables), optim.Adam(0.1)

    def step(group, grad=None):
        grad = np.ones((8, 2), np.float32) if grad is None else grad
        ops.table_batched_update(group, [0] * 8, range(9), grad, adam, mode="none")

    memory = np.zeros((8, 2, 4, 2), np.float32)
    adam.state = memory
    step(group), step(group)
    with pytest.raises(ValueError, match="grad shares memory with table 6"):
        step(group, tables[6:].reshape(8, 2))
    with pytest.raises(ValueError, match=r"grad shares memory with .* state for table 5"):
        step(group, memory[5].reshape(8, 2))
    with pytest.raises(ValueError, match="v for table 3 shares memory with table 7"):
        step(TableGroup([*tables[:7], memory[3, 1]]))
    step(group)
    kept = memory.copy()
    adam.state[2][1].flags.writeable = False
    step(group)
    assert (memory[2, 1] == kept[2, 1]).all() and (adam.state[2][1] == memory[3, 1]).all()
    group.tables[4].data.flags.writeable = False
    with pytest.raises(ValueError, match="table 4 is read-only"):
        step(group)
    assert adam.step == 4


def test_replaced_state_is_freed(backend):
    adam = optim.Adam(0.1)
    stepped(adam)
    old = weakref.ref(adam.state[0][0])
    adam.state = ()
    assert old() is None


@pytest.mark.parametrize("state", [None, 5, [5], [[[[0, 0]]]]])
def test_state_must_hold_arrays(state):
    with pytest.raises(TypeError, match="state must hold a list of arrays for each table"):
        optim.Adagrad(0.1).state = state


@pytest.mark.parametrize("dtype", ["float64", "float16", ">f4", "int32", bfloat16()])
def test_assigned_state_of_any_type_is_saved_as_float32(tmp_path, dtype):
    adagrad = optim.Adagrad(0.1)
    adagrad.state = [[W.astype(dtype)]]
    adagrad.save(tmp_path / "optimizer")
    ((loaded,),) = optim.load(tmp_path / "optimizer").state
    assert loaded.dtype == np.float32 and loaded.tolist() == W.tolist()


@pytest.mark.parametrize(
    ("rule", "needs"),
    [(optim.SGD, "none"), (optim.RowwiseAdagrad, "a 1-D array for h"), (optim.Adam, ".* m and v")],
)
def test_state_that_could_not_be_loaded_is_not_saved(tmp_path, rule, needs):
    optimizer = rule(0.1)
    optimizer.state = [[W]]
    with pytest.raises(ValueError, match=rf"table 0 has the shapes \[\(4, 2\)\].* needs {needs}"):
        optimizer.save(tmp_path / "optimizer")
    assert not (tmp_path / "optimizer").exists()


@pytest.mark.parametrize(
    ("lr", "error", "match"),
    [
        ([], ValueError, "lr is empty"),
        ([0.1, -1], ValueError, r"lr\[1\] must be finite"),
        (np.array([0.1, np.nan]), ValueError, r"lr\[1\] must be finite"),
        ([[0.1]], TypeError, r"lr\[0\] must be a number"),
        ({0: 0.1}, TypeError, "lr must be a number"),
    ],
)
def test_bad_rates_are_refused(lr, error, match):
    with pytest.raises(error, match=match):
        optim.SGD(lr)


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.RowwiseAdagrad(np.array([0.5]), initial_accumulator_value=3),
        optim.Adam(0.1, weight_decay=0.5, lazy=False, decoupled_weight_decay=False),
    ],
)
def test_files_and_pickles_keep_every_setting(tmp_path, optimizer):
    optimizer.save(tmp_path / "optimizer")
    copies = optim.load(tmp_path / "optimizer"), pickle.loads(pickle.dumps(optimizer))
    assert copies[0].settings() == copies[1].settings() == optimizer.settings()
    assert stepped(copies[0]) == stepped(copies[1]) == stepped(copy.copy(optimizer))


def test_what_format_3_stored_still_opens():
    adam = optim.load(ROOT / "tests/stored/optimizer-v3.safetensors")
    assert (adam.lazy, adam.decoupled_weight_decay, adam.weight_decay) == (False, False, 0.5)
    assert [moment.tolist() for moment in adam.state[0]] == [[[2], [1]], [[4], [1]]]


def test_what_format_2_stored_still_opens():
    adagrad = optim.load(ROOT / "tests/stored/optimizer-v2.safetensors")
    assert (adagrad.lr, adagrad.initial_accumulator_value, adagrad.step) == ((0.5, 0.25), 7, 1)
    assert [h.tolist() for (h,) in adagrad.state] == [[7, 16], [11]]
