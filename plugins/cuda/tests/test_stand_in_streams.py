"""Stream order. The stand-in runs work as late as it may, so a missing wait gives stale values."""

import ctypes
import types

import numpy as np
import pytest

import dispatch
from dispatch import to_device, to_host
from support.pretend_pytorch import Torch

pytestmark = pytest.mark.usefixtures("pooled")

THEIRS = 0x700
ONES = np.ones(8, np.int8)


@pytest.fixture
def theirs(library):
    """What another library does on its own stream."""
    runtime = ctypes.CDLL(library.__file__)

    def call(name, *numbers):
        assert getattr(runtime, name)(*map(ctypes.c_void_p, (THEIRS, *numbers))) == 0

    def start_reading(address, like):
        copy = np.zeros(like.shape, like.dtype)
        call("download_on", copy.ctypes.data, address, copy.nbytes)
        return lambda: call("wait_for") or copy

    def fill(array, byte):
        call("fill_on", array.address, byte, array.nbytes)

    return types.SimpleNamespace(start_reading=start_reading, fill=fill)


def lent(array, **changes):
    interface = {"shape": array.shape, "typestr": array.dtype.str, "data": (array.address, False)}
    return types.SimpleNamespace(array=array, __cuda_array_interface__=interface | changes)


def pending(cuda):
    """Threes, from a kernel that is still queued, over zeros."""
    codes, out = to_device((ONES, np.zeros(8, np.float32)), cuda)
    dispatch.synchronize()
    return dispatch.ops.dequantize_per_tensor(codes, 3, 0, out=out)


def test_an_unordered_read_is_stale(cuda, theirs):
    result = pending(cuda)
    assert (theirs.start_reading(result.address, result)() == 0).all()


def test_a_blocking_stream_takes_turns_with_the_default_one(cuda, library):
    other, result = Torch(library), pending(cuda)
    with other.on(other.new_stream()) as stream:
        other.call("make_blocking", stream)
        copy = np.zeros(8, np.float32)
        other.call("download_on", stream, copy.ctypes.data, result.address, copy.nbytes)
        other.call("fill_on", stream, result.address, 0, copy.nbytes)
    assert (to_host(result) == 0).all() and (copy == 3).all()


@pytest.mark.parametrize("is_blocking", [False, True])
def test_another_librarys_capture_is_not_spoiled(cuda, library, is_blocking):
    other, array = Torch(library), to_device(ONES, cuda)
    dispatch.synchronize()
    with other.capture() as graph:
        if is_blocking:
            other.call("make_blocking", other.stream)
        for share in (
            lambda: to_host(lent(array, stream=other.stream)),
            lambda: array.__dlpack__(stream=other.stream),
        ):
            with pytest.raises(dispatch.BackendError, match="being captured|is capturing"):
                share()
    assert graph.handle


def test_waiting_for_the_default_stream_spoils_no_capture(cuda, pretend_torch):
    """An interface that names no stream may mean that one, which a blocking capture forbids."""
    torch, array = pretend_torch, to_device(ONES, cuda)
    dispatch.synchronize()
    with torch.capture() as graph:
        torch.call("make_blocking", torch.stream)
        with torch.on(torch.new_stream()), pytest.raises(dispatch.BackendError, match="captured"):
            to_host(lent(array))
    assert graph.handle


def test_eager_work_runs_before_anything_waits(cuda, theirs, monkeypatch):
    monkeypatch.setenv("STAND_IN_EAGER", "1")
    result = pending(cuda)
    assert (theirs.start_reading(result.address, result)() == 3).all()


@pytest.mark.parametrize(
    "export", [lambda a: a.__dlpack__(stream=THEIRS), lambda a: a.__cuda_array_interface__]
)
def test_a_consumer_runs_after_our_kernel(cuda, theirs, export):
    result = pending(cuda)
    export(result)
    assert (theirs.start_reading(result.address, result)() == 3).all()


def test_we_run_after_the_stream_in_an_interface(cuda, theirs):
    array = to_device(ONES, cuda)
    theirs.fill(array, 7)
    assert (to_host(lent(array, stream=THEIRS)) == 7).all()


def test_a_dlpack_producer_is_told_our_stream(cuda, library, theirs):
    array = to_device(ONES, cuda)
    theirs.fill(array, 7)

    def export(stream, max_version):
        assert stream == 1
        library.follow_stream(THEIRS)
        return array.__dlpack__(stream=-1, max_version=max_version)

    producer = types.SimpleNamespace(__dlpack__=export, __dlpack_device__=array.__dlpack_device__)
    assert (to_host(producer) == 7).all()


def test_lent_memory_is_not_reused_under_its_reader(cuda, theirs):
    array = to_device(ONES, cuda)
    address, capsule = array.address, array.__dlpack__(stream=THEIRS)
    finish_reading = theirs.start_reading(address, array)
    del array, capsule
    assert to_device(9 * ONES, cuda).address != address
    assert (finish_reading() == 1).all()


def test_lent_memory_comes_back_after_its_reader(cuda, plugin, theirs):
    array = to_device(ONES, cuda)
    capsule = array.__dlpack__(stream=THEIRS)
    finish_reading = theirs.start_reading(array.address, array)
    del array, capsule
    plugin("memory").release_cached()
    assert plugin("memory").usage().cached == 0
    assert (finish_reading() == 1).all()


FLOATS = np.arange(1, 5, dtype=np.float32).reshape(2, 2)
CODES = FLOATS.astype(np.int8)


@pytest.mark.parametrize(
    "call",
    [
        ("gemm", FLOATS, FLOATS),
        ("gemm_int8", CODES, CODES),
        ("dequantize_rowwise", np.arange(20, dtype=np.uint8).reshape(2, 10) + 50),
        ("quantize_rowwise", FLOATS),
        ("quantize_per_tensor", FLOATS, 0.5, 0),
        ("dequantize_per_tensor", CODES, 0.5, 0),
        ("quantize_per_channel", FLOATS, [1, 2], None, 0),
        ("dense_to_jagged", FLOATS, [0, 1, 3]),
        ("permute_pooled_embeddings", FLOATS, [1, 1], [1, 0]),
        ("embedding_bag", FLOATS, [[0, 1]]),
    ],
    ids=lambda call: call[0],
)
def test_a_call_is_done_with_foreign_memory_when_it_returns(cuda, theirs, call):
    op, first, *rest = call
    expected = dispatch.call(*call)
    out = to_device(np.zeros_like(expected), cuda)
    dispatch.call(op, to_device(first, cuda), *rest, out=lent(out))
    assert (theirs.start_reading(out.address, out)() == expected).all()

    source = to_device(first, cuda)
    result = dispatch.call(op, lent(source), *rest)
    theirs.fill(source, 0)
    theirs.start_reading(source.address, source)()
    assert (to_host(result) == expected).all()
