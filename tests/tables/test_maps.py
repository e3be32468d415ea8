"""Writes to a mapped file reach it or fail, and reading needs no map."""

import errno
import mmap
import os
import sys

import numpy as np
import pytest

from dispatch import Table, TableGroup, ops, optim
from dispatch.tables import mapping
from support import W

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's calls")
STEP = (np.array([3]), np.array([0, 1]), np.ones((1, 2), np.float32))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.safetensors"


def test_saving_a_map_to_its_own_file_keeps_it_there(path, tmp_path):
    (tmp_path / "link").symlink_to(path)
    for saved, first_table in ((Table.from_array(W), None), (TableGroup([W, W]), "0.weight")):
        saved.save(path)
        mapped = type(saved).load(path, mmap="r+")
        for row, name in enumerate((path, tmp_path / "link")):
            mapped.save(name)
            getattr(mapped, "tables", [mapped])[0].set_rows([row], [[5, 6]])
            mapped.flush()
        assert Table.load(path, first_table)[:3].tolist() == [[5, 6], [5, 6], [4, 40]]


def test_a_part_of_a_map_still_replaces_its_file(path):
    TableGroup([W, -W]).save(path)
    TableGroup.load(path, mmap="r+").tables[1].save(path)
    assert (Table.load(path).to_array() == -W).all()
    Table.load(path, mmap="r+").map_arrays(lambda data: data[:1]).save(path)
    assert len(Table.load(path)) == 1


@pytest.mark.parametrize(
    "lose", [os.unlink, Table.from_array(-W).save, lambda path: path.rename(f"{path}.old")]
)
def test_no_write_goes_to_a_file_that_is_gone(backend, path, lose):
    Table.from_array(W).save(path)
    table, sgd = Table.load(path, mmap="r+"), optim.SGD(1)
    group = TableGroup([table])
    for _ in range(20):  # Repeated calls skip checks, but not this one.
        ops.table_batched_update(group, *STEP, sgd)
    values = table.to_array()
    lose(path)
    for write in (
        table.flush,
        group.flush,
        lambda: table.set_rows([0], W[1:2]),
        lambda: ops.table_batched_update(group, *STEP, sgd),
        lambda: ops.table_batched_update(table.data, *STEP, sgd),
    ):
        with pytest.raises(OSError, match="table.safetensors was replaced, moved or deleted"):
            write()
    table.save(path)
    assert (Table.load(path).to_array() == values).all()


@pytest.fixture
def sparse(tmp_path):
    np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", np.float32, (4096, 64))
    if (tmp_path / "sparse.npy").stat().st_blocks > 100:
        pytest.skip("this file system has no sparse files")
    return tmp_path / "sparse.npy"


@linux_only
def test_a_writable_map_has_no_holes(sparse):
    Table.load(sparse)
    assert sparse.stat().st_blocks < 100
    table = Table.load(sparse, mmap="r+")
    assert 512 * sparse.stat().st_blocks >= sparse.stat().st_size
    assert not table.to_array().any()


@linux_only
@pytest.mark.parametrize("found_by", ["fstatvfs", "posix_fallocate"])
def test_a_full_disk_is_an_error_when_the_map_is_made(sparse, monkeypatch, found_by):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    def one_block_left(descriptor):
        return os.statvfs_result((4096, 4096, 1000, 1, 1, 0, 0, 0, 0, 255))

    monkeypatch.setattr(os, found_by, one_block_left if found_by == "fstatvfs" else full)
    with pytest.raises(OSError, match="No space left.*sparse.npy"):
        Table.load(sparse, mmap="r+")
    assert sparse.stat().st_blocks < 100


@pytest.mark.parametrize("refused", [[mmap.MAP_SHARED], [mmap.MAP_SHARED, mmap.MAP_PRIVATE]])
def test_reading_needs_no_shared_map(path, tmp_path, monkeypatch, refused):
    def call_libc(function, *arguments, real=mapping.call_libc):
        if function == "mmap" and arguments[3] in refused:
            raise OSError(errno.ENODEV, "No such device")
        return real(function, *arguments)

    monkeypatch.setattr(mapping, "call_libc", call_libc)
    Table.from_array(W).save(path)
    np.save(tmp_path / "w.npy", W)
    optim.SGD(3).save(tmp_path / "sgd")
    assert optim.load(tmp_path / "sgd").lr == 3
    for file in (path, tmp_path / "w.npy"):
        for keeps_map in (True, False):
            table = Table.load(file, mmap=keeps_map)
            assert (mapping.mapped_alone(table.data) == W).all()
            assert table.data.flags.writeable != keeps_map
        with pytest.raises(OSError, match=f"no shared maps.*{file.name}"):
            Table.load(file, mmap="r+")
