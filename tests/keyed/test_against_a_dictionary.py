"""Seeded sequences of everything that changes a keyed table, beside a plain dictionary."""

import collections
import copy
import pickle

import numpy as np
import pytest

import dispatch
from dispatch import KeyedTable, ops, optim
from dispatch.keyed import directory
from dispatch.keyed.admission import first_values
from support.examples import EFFORT

DIM, MAX_ROWS, RATE, START = 3, 24, 0.5, 0.25
POOL = np.array([0, -1, 1, -(2**63), 2**63 - 1, *(np.arange(1, 56) << 32)])


class Dictionary:
    """With a state for each of two Adagrads."""

    def __init__(self, min_count, evict):
        self.rows, self.ages, self.states, self.clock = {}, {}, ({}, {}), 0
        self.min_count, self.evict, self.uses = min_count, evict, collections.Counter()

    def fits(self, ids):
        return len({*ids} if self.evict else {*ids, *self.rows}) <= MAX_ROWS

    def write(self, ids, table):
        """Among ids of one age, the table chooses."""
        gone = self.rows.keys() - set(table)
        assert len(gone) == max(0, len({*ids, *self.rows}) - MAX_ROWS) and gone.isdisjoint(ids)
        youngest = max(map(self.ages.get, gone), default=0)
        self.remove(gone)
        assert all(age >= youngest for key, age in self.ages.items() if key not in ids)
        self.clock += 1
        self.ages |= dict.fromkeys(ids, self.clock)

    def remove(self, ids):
        for key in ids:
            for held in (self.rows, self.ages, *self.states):
                held.pop(key, None)

    def admitted(self, ids):
        uses = self.uses + collections.Counter(ids)
        return {key for key in ids if key in self.rows or uses[key] >= self.min_count}

    def update(self, ids, offsets, grad, which, table):
        admitted, sums = self.admitted(ids), collections.defaultdict(float)
        self.uses.update(key for key in ids if key not in self.rows)
        self.write(admitted, table)
        for bag, row in zip(np.split(ids, offsets[1:-1]), grad, strict=True):
            for key in bag.tolist():
                sums[key] += row / len(bag)
        for key in admitted:
            self.rows.setdefault(key, first_values(np.array([key]), DIM, 0.1, 5)[0])
            h = self.states[which][key] = self.states[which].get(key, START) + sums[key] ** 2
            self.rows[key] = self.rows[key] - RATE * sums[key] / np.sqrt(h)


def snapshot(table, optimizers, path):
    table.save(path)
    used = table.directory.used_rows()
    states = [
        (o.step, [x[used[used < len(x)]] for own in o.state for x in own]) for o in optimizers
    ]
    return path.read_bytes(), [(step, [x.tobytes() for x in own]) for step, own in states]


def run(seed, min_count, evict, path, reloads):
    rng, model = np.random.default_rng(seed), Dictionary(min_count, evict)
    table = KeyedTable(DIM, MAX_ROWS, min_count=min_count, evict=evict, std=0.1, seed=5)
    optimizers = [optim.Adagrad(RATE, 0, initial_accumulator_value=START) for _ in "ab"]
    served, seen = {}, 0
    for _ in range(70):
        ids = rng.choice(POOL, rng.choice([0, 1, 5, 12, 40], p=[0.05, 0.2, 0.4, 0.3, 0.05]))
        action, listed = (
            rng.choice(["set", "remove", "update", "update", "copy", "serve"]),
            ids.tolist(),
        )
        offsets, which = np.sort([0, *rng.integers(0, len(ids) + 1, 2), len(ids)]), rng.integers(2)
        values = rng.standard_normal((len(ids) if action == "set" else 3, DIM), np.float32)
        step = table, ids, offsets, values, optimizers[which]
        if action == "set" and model.fits(listed):
            table.set_rows(ids, values)
            model.write(listed, table)
            model.rows |= dict(zip(listed, values, strict=True))
        elif action == "update" and model.fits(model.admitted(listed)):
            ops.table_batched_update(*step, mode="mean")
            model.update(listed, offsets, values, which, table)
        elif action in ("set", "update"):
            before = snapshot(table, optimizers, path)
            with pytest.raises(ValueError, match="the table is full"):
                table.set_rows(ids, values) if action == "set" else ops.table_batched_update(*step)
            assert snapshot(table, optimizers, path) == before
        elif action == "remove":
            table.remove(ids)
            model.remove(listed)
        elif action == "copy" and reloads and which:
            table.save(path)
            table = KeyedTable.load(path, mmap=len(ids) > 1)
            optimizers[0].save(path)
            optimizers[0] = optim.load(path)
        elif action == "copy" and reloads:
            table, optimizers = pickle.loads(pickle.dumps(copy.deepcopy((table, optimizers))))
        elif action == "serve":
            if seen < table.directory.horizon:
                with pytest.raises(ValueError, match="copy the whole table"):
                    table.changes(seen)
                written, removed = table.ids(), np.array([*served])
            else:
                written, removed = table.changes(seen)
                assert {*written}.isdisjoint(removed)
            served = {key: row for key, row in served.items() if key not in removed}
            served |= dict(zip(written.tolist(), table[written].tolist(), strict=True))
            assert served == dict(zip(table, table.to_array().tolist(), strict=True))
            seen = table.version
        assert sorted(table) == sorted(model.rows) and len(table) == len(model.rows)
        wanted = [model.rows.get(key, np.zeros(DIM)) for key in POOL.tolist()]
        np.testing.assert_allclose(table[POOL], wanted, atol=1e-5)
    return snapshot(table, optimizers, path)[0]


@pytest.mark.parametrize(("min_count", "evict"), [(1, False), (1, True), (3, True)])
def test_it_is_a_dictionary_and_saving_changes_nothing(tmp_path, monkeypatch, min_count, evict):
    monkeypatch.setattr(directory, "FEWEST_REMEMBERED", 2)
    for seed in range(2 * EFFORT):
        straight = run(seed, min_count, evict, tmp_path / "file", reloads=False)
        with dispatch.using(threads=3):
            assert run(seed, min_count, evict, tmp_path / "file", reloads=True) == straight
