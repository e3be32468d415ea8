"""Files of keyed tables, whole and damaged, and the commands that read them."""

import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import support
from dispatch import KeyedTable, Table, TableGroup, ops, optim
from dispatch.cli import main
from support import W
from support.examples import EFFORT

STORED = support.ROOT / "tests/stored"
TABLE = STORED / "keyed-table-v3.safetensors"


def made():
    """What the stored files hold. Id 9 has been used once, and 5 and 6 have gone."""
    table, rule = KeyedTable(2, 6, min_count=2, evict=True, std=0.5, seed=3), optim.Adagrad(0)
    table.set_rows([5, -1, 6, 0, 2**63 - 1], [[7, 7], W[0], [7, 7], *W[1:3]])
    ops.table_batched_update(table, [[0, 9]], None, [[3, 3]], rule)
    table.remove([5, 6])
    return table, rule


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    "load",
    [
        lambda: (KeyedTable.load(TABLE), optim.load(STORED / "keyed-optimizer-v3.safetensors")),
        lambda: (TableGroup.load(STORED / "keyed-group-v3.safetensors").tables[1], made()[1]),
        lambda: pickle.loads((STORED / "keyed-v3.pickle").read_bytes()),
    ],
)
def test_stored_files_open_whole(load):
    table, rule = load()
    assert table.ids().tolist() == [-1, 0, 2**63 - 1] and (table.version, table.evict) == (3, True)
    assert [ids.tolist() for ids in table.changes(1)] == [[0], [5, 6]]
    assert_array_equal(table.to_array(), W[:3])
    ops.table_batched_update(table, [[0, 9, 8]], None, [[4, 4]], rule)
    assert 8 not in table and rule.state[0][0][3:5, 0].tolist() == [16, 25]
    assert_allclose(table[9], [0.18307868, 0.39819902], rtol=1e-6)


def test_a_group_keeps_all_its_parts(tmp_path):
    group = TableGroup([W, made()[0]], [1, 0, 1], [[3, -1], None], ["a", "b", "c"])
    group.save(path := tmp_path / "group")
    bags = {"a": [0], "b": [0], "c": [-1]}
    for loaded in (
        TableGroup.load(path),
        TableGroup.load(path, False),
        pickle.loads(pickle.dumps(group)),
    ):
        assert ops.table_batched_embedding_bag(loaded, bags).tolist() == [[2, 20, 8, 80, 1, 10]]


def test_a_write_leaves_a_mapped_file_alone(tmp_path):
    made()[0].save(path := tmp_path / "table")
    before, table = path.read_bytes(), KeyedTable.load(path)
    table.set_rows([0], [[6, 6]])
    assert table[0].tolist() == [6, 6] and path.read_bytes() == before
    with pytest.raises(ValueError, match="cannot change in its file"):
        KeyedTable.load(path, "r+")


def test_no_loader_gives_the_rows_without_their_ids():
    with pytest.raises(ValueError, match="which dispatch.KeyedTable.load opens"):
        Table.load(TABLE)
    with pytest.raises(ValueError, match="which dispatch.TableGroup.load opens"):
        Table.load(STORED / "keyed-group-v3.safetensors", "1.weight")


@pytest.mark.parametrize(
    ("name", "damaged", "match"),
    [
        ("ids", [0, 0, -1, 0, 0, -1], "the id -1 twice"),
        ("ids", [0, 0, -1], "differ in length"),
        ("free", [1, 1], "a free row is wrong"),
        ("free", [1, 2], "a free row is wrong"),
        ("born", [0, 0, 1, 0, 3, 1], "versions are out of order"),
        ("written", [1, 0, 1, 0, 2, 1], "versions are out of order"),
        ("removals", [[3, 5], [2, 6]], "removals is out of order"),
        ("counters", [0, 0, 0], "counters has a wrong length"),
        ("weight", np.ones((6, 2)), "first row"),
        ("weight", np.zeros((5, 2)), "its ids need 6"),
        ("max_rows", "2", "but it has 3 ids"),
        ("version", "1", "versions are out of order"),
        ("std", "-1.0", "std must be finite"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, damaged, match):
    with safetensors.safe_open(TABLE, "np") as file:
        tensors, metadata = safetensors.numpy.load_file(TABLE), file.metadata()
    if name in tensors:
        tensors[name] = np.array(damaged, tensors[name].dtype)
    else:
        metadata[name] = damaged
    safetensors.numpy.save_file(tensors, path := tmp_path / "damaged", metadata)
    with pytest.raises(ValueError, match=f"damaged: .*{match}"):
        KeyedTable.load(path)
    assert match in " ".join(command("quantize", path, tmp_path / "out", status=1).split())


def test_a_changed_byte_gives_an_error_or_a_sound_table(tmp_path, rng):
    content, path, refused = TABLE.read_bytes(), tmp_path / "damaged", 0
    for place in rng.integers(0, len(content) - 4096, 200 * EFFORT):
        path.write_bytes(
            content[:place] + rng.choice([b"9", b"\x01", b"\xff"]) + content[place + 1 :]
        )
        try:
            table = KeyedTable.load(path, False)
        except ValueError:
            refused += 1
        else:
            table.set_rows([11, 12, 13, 14], W)
            assert_array_equal(table[[11, 12, 13, 14]], W)
            assert len(set(table)) == len(table) <= table.max_rows
    assert refused > 50


@pytest.mark.parametrize("options", [["int8"], ["int4", "--layout", "tbe"], ["float16"]])
def test_quantizing_keeps_the_ids(tmp_path, options):
    out = tmp_path / "out"
    assert json.loads(command("quantize", TABLE, out, "--json", "--dtype", *options))["rows"] == 3
    tables = [KeyedTable.load(out)]
    command("quantize", STORED / "keyed-group-v3.safetensors", out, "--dtype", *options)
    for table in (*tables, TableGroup.load(out).tables[1]):
        assert (table.dtype, table.version, table.min_count) == (options[0], 3, 2)
        assert_allclose(table[[-1, 0, 2**63 - 1, 5]], [*W[:3], [0, 0]], rtol=0.01)


def test_info():
    (table,) = json.loads(command("info", TABLE, "--json"))["files"]
    assert table.items() >= {"kind": "keyed table", "rows": 3, "max_rows": 6, "version": 3}.items()
    (group,) = json.loads(command("info", STORED / "keyed-group-v3.safetensors", "--json"))["files"]
    assert [each["ids"] for each in group["tables"]] == [4, "keyed"]
