"""Data on devices, and the kit's device paths, on pretend accelerators that need no driver."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
from dispatch.runtime import patches, registry
from dispatch.testing import check
from support import W

PLUGIN = """
import numpy as np
from dispatch.plugin import *

DEVICE_KIND = "accelerator"

class Array(DeviceArray):
    device = NAME
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
    def to_host(self):
        return self.values.copy()
    def reshape(self, shape):
        return Array(self.values.reshape(shape))
    def overlaps(self, other):
        return np.shares_memory(self.values, other.values)

class Pretend(Device):
    def __init__(self):
        self.uploaded = []
    def upload(self, array):
        assert array.flags.c_contiguous and array.dtype.isnative
        self.uploaded.append(array.shape)
        return Array(array.copy())
    def synchronize(self):
        pass

def pool(table, indices, offsets, bags, *options):
    rows = table.data.values[indices.values]
    return Array(np.add.reduceat(rows, offsets.values[:bags]))

def running_sums(lengths, out=None):
    sums = np.cumsum(np.r_[0, lengths.values], dtype=np.int64)
    if min(sums.min(), lengths.values.min(initial=0)) < 0:
        raise InvalidInput
    FAULT
    if out is None:
        return Array(sums)
    out.values[:] = sums
    return out

@hookimpl
def dispatch_device(probe):
    return Pretend()

@hookimpl
def dispatch_kernels(probe):
    return [
        Kernel(op=op, name=op, bind=lambda *_, run=run: run, cost=lambda *_: 0, out=out)
        for op, run, out in (
            ("embedding_bag", pool, "never"),
            ("lengths_to_offsets", running_sums, "contiguous"),
        )
    ]
"""


def source(name, fault="pass"):
    return PLUGIN.replace("NAME", repr(name)).replace("FAULT", fault)


@pytest.fixture
def uploaded(add_plugin):
    """Installs the devices "near" and "far", and lists the shapes that go to "near"."""
    for name in ("near", "far"):
        add_plugin(name, source(name))
    return registry.started("near", ()).device.uploaded


def test_a_keyed_table_stays_on_the_host(uploaded):
    table = dispatch.KeyedTable(2, 2)
    for value in (table, dispatch.TableGroup([W, table])):
        with pytest.raises(ValueError, match="a keyed table cannot be moved to a device"):
            dispatch.to_device(value, "near")
    with pytest.raises(ValueError, match="is on near"):
        dispatch.TableGroup([table, dispatch.to_device(W, "near")])
    with pytest.raises(ValueError, match="indices is on near"):
        dispatch.ops.embedding_bag(table, dispatch.to_device(np.array([[1]]), "near"))


def test_a_table_is_uploaded_once_and_indices_with_each_call(uploaded):
    table = dispatch.to_device(dispatch.Table.from_array(W), "near")
    assert dispatch.to_device(table, "near") is table
    for _ in range(2):
        pooled = dispatch.ops.embedding_bag(table, [0, 1, 3], [0, 2])
    assert uploaded == [(4, 2), (3,), (2,), (3,), (2,)]
    assert (table.device, pooled.device) == ("near", "near")
    assert dispatch.to_host(pooled).tolist() == [[3, 30], [8, 80]]


def test_host_data_goes_to_a_device_only_when_asked_and_its_result_comes_back(uploaded):
    assert dispatch.ops.embedding_bag(W, [[1]]).tolist() == [[2, 20]]
    assert uploaded == []
    out = np.zeros((1, 4), np.float32)
    dispatch.call("embedding_bag", W, [[1]], backend="near", out=out[:, ::2])
    assert out.tolist() == [[2, 0, 20, 0]]
    assert (4, 2) in uploaded


def test_values_come_back_as_they_went(uploaded):
    split = dispatch.Table.from_codes(np.ones((4, 3), np.uint8), W)
    group = dispatch.TableGroup([split, W, split], [2, 0], [None, [3, -1], None])
    value = (W[::-1].astype(">f4"), group, dispatch.pack(W), (None, 0.5, [1, 2]))
    resident = dispatch.to_device(value, "near")
    assert uploaded.count((4, 3)) == 1
    assert {item.device for item in resident[:3]} == {"near"}
    array, group, packed, rest = dispatch.to_host(dispatch.to_device(resident, "far"))
    assert_array_equal(array, W[::-1])
    assert group.tables[0].data is group.tables[2].data
    assert_array_equal(group.tables[0].to_array(), split.to_array())
    assert (group.feature_table_map, group.index_remapping[1].tolist()) == ((2, 0), [3, -1])
    assert_array_equal(packed.to_array(), W)
    assert rest[:2] == (None, 0.5) and rest[2].tolist() == [1, 2]


@pytest.mark.parametrize(("source", "target"), [("cpu", "near"), ("near", "cpu")])
def test_a_copy_that_meets_a_write_has_whole_rows(uploaded, monkeypatch, source, target):
    table = dispatch.to_device(dispatch.Table.from_codes(np.ones((4, 3), np.uint8), W + 0), source)
    plugin = sys.modules["plugin_near"]
    owner, method = (plugin.Pretend, "upload") if source == "cpu" else (plugin.Array, "to_host")
    copy_of = getattr(owner, method)

    def copy_and_then_write(*arguments):
        monkeypatch.setattr(owner, method, copy_of)
        copied = copy_of(*arguments)
        with patches.writing(table.arrays()):
            for array in table.arrays():
                getattr(array, "values", array)[0] = 2
        return copied

    monkeypatch.setattr(owner, method, copy_and_then_write)
    copied = dispatch.to_host(dispatch.to_device(table, target))
    assert [array[0].tolist() for array in copied.arrays()] == [[2, 2, 2], [2, 2]]


def test_host_data_is_not_copied_to_the_host():
    table = dispatch.Table.from_array(W)
    assert dispatch.to_host(W) is W and dispatch.to_device(table, "cpu") is table


def test_mixing_devices_is_an_error(uploaded):
    near, ids = dispatch.to_device((W, np.array([[0]])), "near")
    far, far_ids = dispatch.to_device((W, np.array([[0]])), "far")
    bag = dispatch.ops.embedding_bag
    for call, match in (
        (lambda: bag(near, far_ids), "indices is on far, but the call runs on near"),
        (lambda: bag(W, ids), "indices is on near, but the call runs on cpu"),
        (lambda: bag(near, ids, out=W[:1].copy()), "out is on cpu, but the result is on near"),
        (lambda: bag(W, [[0]] * 4, out=near), "out is on near, but the result is on cpu"),
        (lambda: dispatch.ops.gemm(near, far), "a is on near, but b is on far"),
        (lambda: dispatch.TableGroup([near, W]), r"tables\[1\] is on cpu"),
    ):
        with pytest.raises(ValueError, match=match):
            call()


def test_nothing_is_copied_back_silently(uploaded):
    resident = dispatch.to_device(W, "near")
    with pytest.raises(dispatch.BackendError, match="no kernel for quantize_rowwise.*to_host"):
        dispatch.ops.quantize_rowwise(resident)
    with pytest.raises(dispatch.BackendError, match="the data is on near"):
        dispatch.call("embedding_bag", resident, [[0]], backend="numpy")
    for export in (np.asarray, pickle.dumps):
        with pytest.raises(TypeError, match="to_host"):
            export(resident)


def test_a_device_without_a_kernel_does_not_ask_for_the_data(uploaded):
    step = ([W.copy()], [0], [0, 1], W[:1], dispatch.optim.SGD(1))
    with pytest.raises(dispatch.BackendError, match="it has no kernel for table_batched_update$"):
        dispatch.ops.table_batched_update(*step, backend="near")


def test_what_cannot_move(uploaded, cpu_backend):
    with pytest.raises(dispatch.BackendError, match="not installed; did you mean 'near'"):
        dispatch.to_device(W, "naer")
    with pytest.raises(dispatch.BackendError, match="works on host memory"):
        dispatch.to_device(W, cpu_backend)
    with pytest.raises(TypeError, match="holds Python objects"):
        dispatch.to_device({"table": W}, "near")


def test_a_device_without_timers_uses_the_hosts_clock(uploaded, monkeypatch):
    device = registry.installed()["near"].device
    with monkeypatch.context() as patch:
        patch.setattr("time.perf_counter", iter([2.0, 2.5]).__next__)
        start, end = device.mark(), device.mark()
    assert device.elapsed_us(start, end) == 500_000


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("pass", None),
        ("lengths.values[:] = 0", "on the device: the call changed its input `lengths`"),
        ("if out is not None: return out", "out on the device: the result has -1"),
        ("if out is None: return sums", "on the device: the result is on cpu, not on near"),
    ],
)
def test_the_kit_finds_faults_that_show_only_on_a_device(add_plugin, fault, finding):
    add_plugin("near", source("near", fault))
    (report,) = check("near", ["lengths_to_offsets"], strict=True)
    messages = [message for _, message in report.failures]
    assert any(finding in message for message in messages) if finding else messages == []


def test_a_brief_check_runs_each_small_case_once(uploaded):
    (report,) = check("near", ["lengths_to_offsets"], brief=True, full=True)
    assert report.ok and 0 < len(uploaded) <= report.passed
    assert max(uploaded) == (1000,)
