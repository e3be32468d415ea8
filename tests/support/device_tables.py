"""Checks of tables that every accelerator's tests run."""

import numpy as np
import pytest

from dispatch import Table, TableGroup, ops, to_device, to_host
from dispatch.workloads.samples import STORAGES, random_table


def same_bytes(on_device, on_host):
    pairs = zip(to_host(on_device).arrays(), on_host.arrays(), strict=True)
    return all(a.tobytes() == b.tobytes() for a, b in pairs)


def check_from_array(rng, device):
    for storage in STORAGES:
        values = 9 * rng.standard_normal((5, 13), np.float32)
        values = np.rint(values) if storage == ("int8", "plain") else values
        table = Table.from_array(to_device(values, device), *storage)
        assert table.device == device
        assert same_bytes(table, Table.from_array(values, *storage))
        for rows in ([[4, 0]], to_device(np.array([[4, 0]]), device)):
            expected = to_host(table)[[[4, 0]]]
            np.testing.assert_allclose(to_host(table[rows]), expected, atol=1e-4, strict=True)


def check_set_rows(rng, device):
    group = TableGroup([random_table(rng, 6, 13, *storage) for storage in STORAGES])
    moved = to_device(group, device)
    bags = [5] * len(STORAGES), range(len(STORAGES) + 1)
    ops.table_batched_embedding_bag(moved, *bags)
    for place in ("cpu", device):
        rows, values = np.array([0, 5, 0]), np.rint(9 * rng.standard_normal((3, 13), np.float32))
        for ours, theirs in zip(moved.tables, group.tables, strict=True):
            theirs.set_rows(rows, values)
            ours.set_rows(*to_device((rows, values), place))
            with pytest.raises(IndexError, match="6 at position 2"):
                ours.set_rows(*to_device((np.array([1, 2, 6]), values), place))
        assert same_bytes(moved, group)
    expected = ops.table_batched_embedding_bag(group, *bags, backend="numpy")
    pooled = to_host(ops.table_batched_embedding_bag(moved, *bags))
    np.testing.assert_allclose(pooled, expected, atol=1e-4)
