import pickle
import sys

import ml_dtypes
import numpy as np
import pytest

import dispatch
import support
from dispatch import Table, TableGroup
from dispatch.arrays import overlap
from dispatch.plugin import row_bytes
from dispatch.workloads.samples import STORAGES, random_table
from support import W


@pytest.mark.parametrize(
    ("dtype", "size", "error"),
    [
        ("float32", 132, 0),
        ("float16", 66, 5e-4),
        ("bfloat16", 66, 4e-3),
        ("int8", 41, 2e-3),
        ("int4", 21, 0.034),
        ("int2", 13, 0.17),
    ],
)
def test_from_array_makes_aligned_own_storage(rng, dtype, size, error):
    values = rng.random((50, 33), np.float32)
    table = Table.from_array(values, dtype, method="minmax" if "int" in dtype else None)
    assert (table.rows, table.dim, table.dtype, table.nbytes) == (50, 33, dtype, 50 * size)
    assert table.data.ctypes.data % 64 == 0
    assert not np.shares_memory(table.data, values)
    assert table.to_array().dtype == np.float32
    assert np.abs(table.to_array() - values).max() <= error


def test_large_storage_starts_on_a_huge_page():
    assert Table.from_array(np.ones((9000, 64))).data.ctypes.data % (2 << 20) == 0


def test_the_default_type_keeps_16_bits_and_makes_the_rest_float32():
    kinds = (np.float16, ml_dtypes.bfloat16, np.float64, np.int16, ">f4")
    assert [Table.from_array(W.astype(kind)).dtype for kind in kinds] == [
        "float16",
        "bfloat16",
        *["float32"] * 3,
    ]
    assert Table.from_array(W.tolist(), np.float16).dtype == "float16"


@pytest.mark.parametrize(("dtype", "layout"), STORAGES)
def test_from_array_makes_every_row_format(backend, dtype, layout):
    table = Table.from_array([[-3, -2, 0], [7, 7, 7]], dtype, layout)
    assert (table.dtype, table.layout, table.data.ctypes.data % 64) == (dtype, layout, 0)
    assert table.nbytes == 2 * row_bytes(dtype, 3, layout)
    assert table.to_array() == pytest.approx(np.array([[-3, -2, 0], [7, 7, 7]]), abs=0.01)


def test_an_odd_width_survives_4_bits():
    assert Table.from_array([[0, 5, 15]], "int4").to_array().tolist() == [[0, 5, 15]]


def test_packed_layouts_are_read_in_place():
    half = np.array([0.5, -1], np.float16).view(np.uint8).tolist()
    fused = np.array([[0x21, 0x0F, *half]], np.uint8)
    tbe = np.array([[*half, 0b11100100, 0xFF, 0xFF]], np.uint8)
    floats = np.array([[1, 2, 99]], np.float16).view(np.uint8)
    codes, scale_bias = np.array([[0, 255]], np.uint8), np.array([[-2, 1]], np.float32)
    for data, table, values in (
        (fused, Table.from_packed(fused, 4, 3), [-0.5, 0, 6.5]),
        (tbe, Table.from_packed(tbe, 2, 4, "tbe"), [-1, -0.5, 0, 0.5]),
        (floats, Table.from_packed(floats, 16, 2, "tbe"), [1, 2]),
        (codes, Table.from_codes(codes, scale_bias), [1, -509]),
    ):
        assert table.to_array().tolist() == [values]
        assert np.shares_memory(table.data, data)


BYTES = np.zeros((2, 6), np.uint8)


@pytest.mark.parametrize(
    ("make", "error", "match"),
    [
        (lambda: Table(W), TypeError, "from_array"),
        (lambda: Table.from_array(W[0]), ValueError, "2-D"),
        (lambda: Table.from_array(W, "int3"), ValueError, "dtype must be one of"),
        (
            lambda: Table.from_array(W * 1e3, "float16"),
            ValueError,
            r"weight\[3, 1\] is 80000.*float16",
        ),
        (lambda: Table.from_array([[1, np.nan]], "int8"), ValueError, "row 0 has nan"),
        (lambda: Table.from_array(W, "float16", "tbe"), ValueError, "no table has the type"),
        (lambda: Table.from_array(W, "int8", "tbd"), ValueError, "layout must be one of"),
        (lambda: Table.from_array(2 * W, "int8", "plain"), ValueError, r"\[3, 1\] is 160.*large"),
        (lambda: Table.from_array(W / 80, "int8", "plain"), ValueError, r"\[0, 0\].*not whole"),
        (lambda: Table.from_packed(W, 8), TypeError, "uint8"),
        (lambda: Table.from_packed(BYTES, 8), ValueError, "takes 8 bytes"),
        (lambda: Table.from_packed(BYTES, 4, 2), ValueError, "takes 5 bytes"),
        (lambda: Table.from_packed(BYTES, 4, layout="tbe"), ValueError, "needs dim"),
        (lambda: Table.from_packed(BYTES, 8, 3, "tbe"), ValueError, "takes 7 bytes"),
        (lambda: Table.from_packed(BYTES, 16), ValueError, "bits must be"),
        (lambda: Table.from_codes(BYTES, W), ValueError, r"shape \(2, 2\)"),
        (lambda: TableGroup([]), ValueError, "empty"),
        (lambda: TableGroup([W, BYTES]), TypeError, r"tables\[1\]"),
        (lambda: TableGroup([W], [0, 1]), IndexError, "1 at position 1"),
        (lambda: TableGroup([W, W], None, [None]), ValueError, "1 entries for 2"),
        (lambda: TableGroup([W], None, [[0, -2]]), IndexError, "-2 at position 1"),
    ],
)
def test_bad_tables_are_refused(make, error, match):
    with pytest.raises(error, match=match):
        make()


def test_a_group_shares_its_tables_memory():
    weights = W.copy()
    group = TableGroup([weights, Table.from_array(W, "int8")], [1, 0, 0])
    weights[0] = 7
    assert group.dims == (2, 2, 2)
    assert dispatch.ops.table_batched_embedding_bag(group, [0], [0, 0, 0, 1]).tolist() == [
        [0, 0, 0, 0, 7, 7]
    ]


def test_tables_and_groups_pickle_by_value(rng):
    tables = [random_table(rng, 4, 11, *storage) for storage in STORAGES]
    group = TableGroup(tables, [3, 3, 0], [[3, -1], *[None] * (len(tables) - 1)])
    copy = pickle.loads(pickle.dumps(group))
    assert (copy.feature_table_map, copy.index_remapping[0].tolist()) == ((3, 3, 0), [3, -1])
    for before, after in zip(tables, copy.tables, strict=True):
        assert (after.dtype, after.layout, after.data.ctypes.data % 64) == (
            before.dtype,
            before.layout,
            0,
        )
        assert (after.to_array() == before.to_array()).all()


def test_rows_that_end_with_a_float16_scale_and_bias_are_rolled_into_tbe():
    rows = np.uint8([[0, 2, 255, *np.float16([0.5, -1]).view(np.uint8)]])
    table = Table.from_packed(np.roll(rows, 4, axis=1), 8, 3, "tbe")
    assert table.to_array().tolist() == [[-1, 0, 126.5]]


def test_parts_cannot_be_assigned():
    table, group = Table.from_array(W), TableGroup([W])
    for value, names in (
        (table, ("data", "scale_bias", "format", "dim", "dtype", "rows", "device")),
        (group, ("tables", "feature_table_map", "index_remapping", "held_arrays", "dims")),
        (dispatch.pack(W), ("data", "shape", "dtype")),
        (table.format, ("dim",)),
        (group.format, ("dims",)),
    ):
        for name in names:
            with pytest.raises(AttributeError):
                setattr(value, name, (2 * W,))
            with pytest.raises(AttributeError):
                delattr(value, name)
    table.data *= 2
    assert (table.to_array() == 2 * W).all()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_tail_takes_no_huge_page():
    script = """
        import numpy as np, dispatch
        resident = lambda: int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])
        values = np.ones((8300, 64), np.float32)
        before = resident()
        tables = [dispatch.Table.from_array(values) for _ in range(30)]
        print((resident() - before) * 1024 / (30 * values.nbytes))
    """
    assert 0.95 < float(support.run_script(script).stdout) < 1.1


@pytest.mark.parametrize("cut", ["apart", "rows", "columns"])
def test_tables_that_share_no_memory_are_not_compared_in_pairs(monkeypatch, cut):
    whole = np.zeros((400, 400), np.float32)
    tables = {
        "apart": [W.copy()[:, :1] for _ in range(200)],
        "rows": np.vsplit(whole, 200),
        "columns": np.hsplit(whole, 200),
    }[cut]
    with pytest.raises(ValueError, match="tables 150 and 200 share memory"):
        TableGroup([*tables, tables[150][1:]]).check_updatable()
    compared = []
    monkeypatch.setattr(overlap, "share_bytes", lambda *pair: compared.append(pair))
    TableGroup(tables).check_updatable()
    assert not compared
