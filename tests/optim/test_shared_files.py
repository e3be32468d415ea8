"""Two writable maps of one file are the same memory, at different addresses."""

import numpy as np
import pytest

from dispatch import Table, TableGroup, ops, optim

ONES = np.ones((3000, 2), np.float32)


def step(tables, optimizer):
    count = len(tables)
    grad = np.ones((1, 2 * count))
    ops.table_batched_update(tables, [0] * count, range(count + 1), grad, optimizer)


MAPPERS = {
    "ours": lambda path: Table.load(path, mmap="r+").data,
    "numpy's": lambda path: np.load(path, "r+"),
    "numpy's, from an offset": lambda path: np.memmap(path, "f", "r+", 128, ONES.shape),
}


@pytest.mark.parametrize("first", MAPPERS)
@pytest.mark.parametrize("second", MAPPERS)
def test_two_maps_of_one_table_are_refused(tmp_path, first, second):
    np.save(path := tmp_path / "table.npy", ONES)
    (link := tmp_path / "link.npy").hardlink_to(path)
    one, other = MAPPERS[first](path), MAPPERS[second](link)
    with pytest.raises(ValueError, match="tables 0 and 2 share memory"):
        step([one[:2000], ONES.copy(), other[1999:]], optim.SGD(1))
    adagrad = optim.Adagrad(1)
    adagrad.state = [[other]]
    with pytest.raises(ValueError, match="h for table 0 shares memory with table 0"):
        step([one], adagrad)
    assert (np.load(path) == 1).all()
    step([one[:2000], other[2000:]], optim.SGD(1))
    assert np.flatnonzero(np.load(path)[:, 0] == 0).tolist() == [0, 2000]


def test_a_groups_tables_may_come_from_different_maps(tmp_path):
    TableGroup([ONES, ONES]).save(path := tmp_path / "group")
    one, other = (TableGroup.load(path, mmap="r+").tables for _ in range(2))
    step([one[0], other[1]], optim.SGD(1))
    with pytest.raises(ValueError, match="tables 0 and 1 share memory"):
        step([one[1], other[1]], optim.SGD(1))
    assert [table[0].tolist() for table in TableGroup.load(path).tables] == [[0, 0]] * 2
