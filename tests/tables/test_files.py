"""Tables, groups and optimizers in files."""

import gzip
import json
import os
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import dispatch
import support
from dispatch import Table, TableGroup, ops, optim
from dispatch.tables.saved import FORMAT_VERSIONS
from dispatch.workloads.samples import STORAGES, random_table
from support import W

STORED = support.ROOT / "tests/stored"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.safetensors"


def rewrite_header(path, change):
    content = path.read_bytes()
    length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + length])
    change(header)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[8 + length :])


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("shape", [(5, 11), (0, 3), (2, 0)])
def test_a_table_comes_back_whole(rng, path, storage, shape):
    table = random_table(rng, *shape, *storage)
    table.save(path)
    for mmap in (True, False):
        loaded = Table.load(path, mmap=mmap)
        assert (loaded.dtype, loaded.layout, loaded.rows, loaded.dim) == (*storage, *shape)
        assert loaded.to_array().tobytes() == table.to_array().tobytes()
        assert loaded.data.flags.writeable != mmap
        assert not loaded.nbytes or loaded.data.ctypes.data % 64 == 0
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["dispatch_format"] == FORMAT_VERSIONS[-1]
        assert file.get_slice("weight").get_shape() == list(table.data.shape)


def test_every_table_of_a_saved_group_starts_on_a_cache_line(rng, path):
    tables = [random_table(rng, 3, 5, *storage) for storage in STORAGES[::-1]]
    TableGroup(tables, None, [[0]] * len(tables)).save(path)
    assert {array.ctypes.data % 64 for array in TableGroup.load(path).arrays()} == {0}


def test_maps_hold_no_file_open(tmp_path):
    script = f"""
        import resource, numpy as np, dispatch
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        paths = [f"{tmp_path}/{{n}}.npy" for n in range(100)]
        for n, path in enumerate(paths):
            np.save(path, np.float32([[n]]))
        tables = [dispatch.Table.load(path) for path in paths * 6]
        print(sum(table.data[0, 0] for table in tables))
    """
    assert float(support.run_script(script).stdout) == 6 * sum(range(100))


def test_a_header_may_start_with_white_space(path):
    header = b" \n" * 9 + b'{"w": {"dtype": "F32", "shape": [4, 2], "data_offsets": [0, 32]}}'
    path.write_bytes(len(header).to_bytes(8, "little") + header + W.tobytes())
    assert (Table.load(path).to_array() == W).all()
    path.write_bytes((12).to_bytes(8, "little") + b" " * 10 + b"[]")
    with pytest.raises(ValueError, match="not a valid JSON object"):
        Table.load(path)


@pytest.mark.parametrize(
    ("value", "load"),
    [
        (Table.from_array(W), Table.load),
        (TableGroup([W]), TableGroup.load),
        (optim.SGD(1), optim.load),
    ],
)
def test_paths(tmp_path, monkeypatch, value, load):
    monkeypatch.setenv("HOME", str(tmp_path))
    value.save("~/saved")
    assert repr(load("~/saved")) == repr(load(tmp_path / "saved")) == repr(value)
    for name in ("x.npy", "x.GGUF", "x.pt", "x.parquet"):
        with pytest.raises(ValueError, match=f"{name} would be a safetensors file"):
            value.save(tmp_path / name)
    assert os.listdir(tmp_path) == ["saved"]


def test_an_unknown_kind_of_map_is_refused():
    for load, kind in ((Table.load, "table"), (TableGroup.load, "group")):
        with pytest.raises(ValueError, match="mmap must be.*'c'"):
            load(STORED / f"{kind}-v1.safetensors", mmap="c")


def test_a_mapped_table_pools_but_is_never_written(backend, path):
    Table.from_array(W).save(path)
    table = Table.load(path)
    assert dispatch.ops.embedding_bag(table, [[0, 3]]).tolist() == [[9, 90]]
    with pytest.raises(ValueError, match="read-only"):
        dispatch.ops.table_batched_update(table, [0], [0, 1], W[:1], optim.SGD(1))


def test_a_writable_map_keeps_patches_and_training(backend, path, tmp_path):
    TableGroup([Table.from_array(W, "int8"), W]).save(path)
    group = TableGroup.load(path, mmap="r+")
    group.tables[0].set_rows([1], [[0, 255]])
    ops.table_batched_update(group.tables[1], [3], [0, 1], [[1, 2]], optim.SGD(1))
    group.flush()
    loaded = TableGroup.load(path, mmap=False)
    assert ops.table_batched_embedding_bag(loaded, [1, 3], [0, 1, 2]).tolist() == [[0, 255, 7, 78]]
    np.save(tmp_path / "w.npy", np.asfortranarray(W))
    table = Table.load(tmp_path / "w.npy", mmap="r+")
    table.set_rows([0], [[5, 6]])
    table.flush()
    assert np.load(tmp_path / "w.npy").tolist() == [[5, 6], *W[1:].tolist()]


def test_flush_says_when_changes_cannot_reach_the_file(path):
    Table.from_array(W).save(path)
    for mmap in (True, False):
        with pytest.raises(ValueError, match="no file to flush"):
            Table.load(path, mmap=mmap).flush()
    with pytest.raises(ValueError, match=r'mmap="r\+".* is read-only'):
        Table.load(path).set_rows([0], W[:1])


def test_a_signed_int8_matrix_is_mapped_as_it_is(backend, path, tmp_path):
    values = np.int8([[-128, 127, -1], [-128, 1, 0]])
    safetensors.numpy.save_file({"codes": values, "weights": W[0]}, path)
    np.save(tmp_path / "w.npy", values)
    for source in (path, tmp_path / "w.npy", STORED / "table-v2.safetensors"):
        table = Table.load(source)
        assert (table.dtype, table.layout, table.nbytes) == ("int8", "plain", 6)
        assert ops.embedding_bag(table, [[0, 1]]).tolist() == [[-256, 128, -1]]
    safetensors.numpy.save_file({"codes": values, "floats": W}, path)
    assert Table.load(path).dtype == "float32"


def test_saving_over_a_mapped_file_spares_its_readers(path):
    Table.from_array(W).save(path)
    path.chmod(0o600)
    mapped = Table.load(path)
    mapped.map_arrays(lambda data: data[::-2]).save(path)
    assert (mapped.to_array() == W).all()
    assert Table.load(path).to_array().tolist() == [[8, 80], [2, 20]]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Table.from_array(W).save(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space.*table.safetensors"):
        Table.from_array(-W).save(path)
    assert (Table.load(path).to_array() == W).all()
    assert list(path.parent.iterdir()) == [path]


def test_other_programs_files(path, tmp_path):
    safetensors.numpy.save_file({"a": W.astype(np.float16), "b": W[:2], "ids": np.arange(3)}, path)
    assert Table.load(path, "a").dtype == "float16"
    assert (Table.load(path, "b").to_array() == W[:2]).all()
    for name, match in (
        (None, r"2 matrices.*'a' F16\[4, 2\]"),
        ("idz", "did you mean 'ids'"),
        ("ids", r"I64\[3\]"),
    ):
        with pytest.raises(ValueError, match=match):
            Table.load(path, name)
    for array in (W, W.astype(">f2"), np.asfortranarray(W), W.astype(np.float64)):
        np.save(tmp_path / "w.npy", array)
        for mmap in (True, False):
            table = Table.load(tmp_path / "w.npy", mmap=mmap)
            assert dispatch.ops.embedding_bag(table, [[1, 2]]).tolist() == [[6, 60]]


@pytest.mark.parametrize("suffix", ["safetensors", "npy"])
def test_every_truncation_is_refused(tmp_path, suffix):
    path = tmp_path / f"w.{suffix}"
    np.save(path, W) if suffix == "npy" else Table.from_array(W, "int4").save(path)
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(
            ValueError, match=f"w.{suffix}: (it is truncated|it has only|its .npy header)"
        ):
            Table.load(path, mmap=False)


@pytest.mark.parametrize(
    ("part", "key", "value", "match"),
    [
        ("weight", "shape", [2**40, 5], "needs 5,497,558,138,880 bytes and has 20"),
        ("weight", "shape", [-4, -5], "malformed"),
        ("weight", "shape", [20], "not 2-D"),
        ("weight", "data_offsets", [0, 2**50], "truncated"),
        ("weight", "dtype", "F8_E4M3", "not 2-D U8"),
        ("__metadata__", "dim", "99999999999", "takes 50000000004 bytes"),
        ("__metadata__", "dim", "two", "dim as 'two'"),
        ("__metadata__", "dim", 2, "map of strings"),
        ("__metadata__", "dtype", "int3", "'int3'"),
        ("__metadata__", "layout", "split", "'int4' in the layout 'split'"),
        ("__metadata__", "dispatch_format", "99", "version is '99'.*upgrade"),
    ],
)
def test_a_lying_header_is_refused(path, part, key, value, match):
    Table.from_array(W, "int4").save(path)
    rewrite_header(path, lambda header: header[part].update({key: value}))
    with pytest.raises(ValueError, match=match):
        Table.load(path, mmap=False)


def test_files_of_other_kinds_are_named_and_never_run(path, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[print]], object))
    np.save(tmp_path / "w.npy", W)
    for content, match in (
        (pickle.dumps(W), "pickle"),
        (gzip.compress(b"x" * 99), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"GGUF" + bytes(20), "a GGUF file"),
        *((np.int32([dim, *[7] * dim]).tobytes(), "neither") for dim in (128, 384, 640)),
        (b"1,2,3\n4,5,6\n", "neither"),
        ((2**62).to_bytes(8, "little") + b"{}", "header claims"),
        ((tmp_path / "objects.npy").read_bytes(), "is object"),
        (
            (tmp_path / "w.npy").read_bytes().replace(b"(4, 2), }      ", b"(9999999, 2), }"),
            "needs 79,999,992",
        ),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=match):
            Table.load(path)


def test_a_group_comes_back_whole(rng, path):
    tables = [random_table(rng, 3, 5, *storage) for storage in STORAGES]
    group = TableGroup(tables, [9, 1, 1], [None, [2, -1, 0, 1], *[None] * (len(tables) - 2)])
    group.save(path)
    bags = ([2, 1, 3, 0], [0, 1, 3, 4])
    for mmap in (True, False):
        loaded = TableGroup.load(path, mmap)
        assert [a.tobytes() for a in loaded.arrays()] == [a.tobytes() for a in group.arrays()]
        assert (
            dispatch.ops.table_batched_embedding_bag(loaded, *bags)
            == dispatch.ops.table_batched_embedding_bag(group, *bags)
        ).all()
    assert Table.load(path, "4.weight").dtype == "int4"
    assert (safetensors.numpy.load_file(path)["0.weight"] == tables[0].data).all()
    with pytest.raises(ValueError, match="TableGroup.load opens"):
        Table.load(path)
    rewrite_header(path, lambda header: header["__metadata__"].update(feature_table_map="[99]"))
    with pytest.raises(ValueError, match="99 at position 0"):
        TableGroup.load(path)


@pytest.mark.parametrize(
    ("key", "value", "match"),
    [
        ("rule", "lion", "unknown optimizer"),
        ("settings", '{"lr": -1}', "lr must be"),
        ("settings", '{"rate": 1}', "rate"),
        ("tables", "9" * 17, "2 tensors"),
        ("step", "-1", "step as"),
    ],
)
def test_a_damaged_optimizer_is_refused(path, key, value, match):
    path.write_bytes((STORED / "optimizer-v1.safetensors").read_bytes())
    rewrite_header(path, lambda header: header["__metadata__"].update({key: value}))
    with pytest.raises(ValueError, match=match):
        optim.load(path)


def test_what_format_1_stored_still_opens():
    pickled = pickle.loads((STORED / "pickles-v1.pickle").read_bytes())
    from_files = (
        Table.load(STORED / "table-v1.safetensors"),
        TableGroup.load(STORED / "group-v1.safetensors"),
        optim.load(STORED / "optimizer-v1.safetensors"),
    )
    for table, group, adam in (pickled, from_files):
        assert (table.dtype, table.to_array().tolist()) == ("int4", [[0, 5, 15]])
        pooled = dispatch.ops.table_batched_embedding_bag(group, [0, 0, 1, 1], [0, 1, 3, 4])
        assert pooled.tolist() == [[0, 5, 15, 8, 80, 0, 0]]
        assert adam.settings() == {
            "lr": 0.5,
            "betas": (0.5, 0.75),
            "eps": 1e-8,
            "weight_decay": 0,
            "lazy": True,
            "decoupled_weight_decay": True,
            "seed": 3,
        }
        assert (adam.step, adam.state[0][0][1].tolist(), adam.state[0][1][1].tolist()) == (
            1,
            [1, 2],
            [1, 4],
        )


def test_the_core_imports_and_opens_files_without_posix(tmp_path):
    """As on Windows, whose Python lacks these names and cannot open the process as a library."""
    Table.from_array(W).save(tmp_path / "table")
    script = """
        import ctypes, mmap, os, numpy, pytest
        del os.register_at_fork, mmap.MAP_SHARED, mmap.PROT_READ, mmap.MADV_DONTNEED
        ctypes.CDLL = None
        import dispatch
        table = dispatch.Table.load("table")
        print(dispatch.ops.embedding_bag(table, [[0, 3]]).tolist())
        with pytest.raises(ValueError, match="needs a POSIX system"):
            dispatch.Table.load("table", mmap="r+")
    """
    env = {"DISPATCH_DISABLE": "avx2,avx512,neon,plain,opencl,cuda"}
    assert support.run_script(script, cwd=tmp_path, env=env).stdout == "[[9.0, 90.0]]\n"
