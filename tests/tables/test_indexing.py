import numpy as np
import pytest

from dispatch import Table
from dispatch.workloads.samples import STORAGES, random_table
from support import W

KEYS = [
    2,
    np.int8(0),
    [],
    [4, 4, 0],
    [[1], [3]],
    slice(1, None),
    slice(None, None, -2),
    slice(9, 9),
]


@pytest.mark.parametrize("storage", STORAGES, ids=" ".join)
def test_indexing_decodes_those_rows(rng, storage):
    table = random_table(rng, 5, 7, *storage)
    values = table.to_array()
    assert (table.shape, len(table)) == ((5, 7), 5)
    for key in (*KEYS, values[:, 0] > 0, range(3)):
        np.testing.assert_array_equal(table[key], values[key], strict=True)
    assert not np.shares_memory(table[:], table.data)


def test_only_the_rows_named_are_read():
    codes = np.broadcast_to(np.uint8([1, 2]), (2**40, 2))
    table = Table.from_codes(codes, np.broadcast_to(np.float32([2, 1]), (2**40, 2)))
    assert table[2**39].tolist() == [3, 5]


def test_a_table_iterates_over_its_rows():
    assert [row.tolist() for row in Table.from_array(W)] == W.tolist()


@pytest.mark.parametrize(
    ("key", "error", "match"),
    [
        (4, IndexError, r"rows has 4 at position 0, outside the range \[0, 4\)"),
        ([0, -1], IndexError, "-1 at position 1"),
        (np.uint64([2**63]), IndexError, str(2**63)),
        ([True, False], IndexError, r"must have shape \(4,\)"),
        ((0, 1), TypeError, "rows alone"),
        (1.0, TypeError, "must hold integers"),
    ],
)
def test_bad_rows_are_refused(key, error, match):
    with pytest.raises(error, match=match):
        Table.from_array(W)[key]
