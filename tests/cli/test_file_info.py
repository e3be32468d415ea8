"""`dispatch info FILE`."""

import json

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import dispatch
import support
from dispatch.cli import file_facts, main
from dispatch.tables.saved import LOADERS, save
from support import W

STORED = support.ROOT / "tests/stored"


def info(path, *options, status=0):
    result = CliRunner().invoke(main, ["info", str(path), *options], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def facts(path):
    (file,) = json.loads(info(path, "--json"))["files"]
    assert f"{path}: {file['kind']}" in info(path)
    return file


def test_every_kind_that_loads_is_described():
    assert file_facts.KINDS.keys() == LOADERS.keys()


@pytest.mark.parametrize("path", sorted(STORED.glob("*.safetensors")), ids=lambda path: path.name)
def test_every_stored_file_is_described(path):
    assert facts(path)["bytes"] == path.stat().st_size


def test_our_own_files(tmp_path):
    path = tmp_path / "file"
    table = dispatch.Table.from_array(W, "int4", "tbe")
    group = dispatch.TableGroup([W, table], [1, 0, 1], [None, [3, -1, 0, 0, 1]], list("abc"))
    second = {"name": "1.weight", "dtype": "int4", "layout": "tbe", "rows": 4, "dim": 2}
    for value, wanted in (
        (table, {"kind": "table", "dtype": "int4", "layout": "tbe", "rows": 4, "dim": 2}),
        (dispatch.pack(W), {"kind": "packed matrix", "dtype": "float32", "shape": [4, 2]}),
        (dispatch.optim.SGD(2), {"rule": "sgd", "step": 0, "loader": "dispatch.optim.load"}),
        (group, {"kind": "group", "features": 3}),
    ):
        value.save(path)
        assert facts(path).items() >= wanted.items()
    assert facts(path)["tables"][1] == {**second, "bytes": 20, "ids": 5, "features": ["a", "c"]}
    assert "1.weight int4 tbe 4 2 20 5 [a, c]" in " ".join(info(path).split())
    assert (
        facts(STORED / "profile-v1.json").items() >= {"calls": 2, "ops": ["embedding_bag"]}.items()
    )


def test_other_programs_files(tmp_path):
    np.save(tmp_path / "w.npy", W)
    assert facts(tmp_path / "w.npy")["tensors"][0]["table"] == "float32[4, 2]"
    tensors = {"embed": W.astype(np.float16), "\x1b[2J": np.arange(3)}
    safetensors.numpy.save_file(tensors, tmp_path / "a.safetensors", {"head": "embed"})
    dispatch.Table.from_array(W).save(tmp_path / "b.safetensors")
    theirs, ours = json.loads(info(tmp_path, "--json"))["files"]
    tables = {tensor["name"]: tensor["table"] for tensor in theirs["tensors"]}
    assert tables == {"embed": "float16[4, 2]", "head": "float16[4, 2]", "\x1b[2J": None}
    assert ours["kind"] == "table"
    assert r"\x1b[2J" in info(tmp_path)


def test_a_file_that_does_not_load_gets_the_cause(tmp_path):
    (tmp_path / "model").write_bytes(b"GGUF" + bytes(20))
    assert "model: it is a GGUF file" in info(tmp_path / "model", status=1)
    save(tmp_path / "model", "future", {})
    assert "'future', is unknown; upgrade" in info(tmp_path / "model", status=1)
    save(tmp_path / "model", "table", {})
    assert "lacks 'dtype'" in info(tmp_path / "model", status=1)
    assert "does not exist" in info(tmp_path / "absent", status=2)
