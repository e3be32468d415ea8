"""Calls that do not wait: on the caller's stream, in order, and inside graphs.

Each promise is a function, which must hold, and must fail with a fault planted in the runtime.
"""

import numpy as np
import pytest

import dispatch
from dispatch import ops, optim, to_device, to_host
from dispatch.runtime import registry
from dispatch.runtime.calls import call_beside
from support import W
from support.pretend_pytorch import Counts

pytestmark = pytest.mark.usefixtures("deferred")

BAG = "embedding_bag"
IDS, OFFSETS, POOLED = [1, 3, 2], [0, 2, 3], [[10, 100], [4, 40]]
WARM = 2  # Enough for the guard and the pool.


@pytest.fixture
def torch(pretend_torch):
    return pretend_torch


def backend(name):
    return registry.installed()[name]


def look_up(table, ids, offsets):
    return call_beside(ids, BAG, (table, ids, offsets), {"include_last_offset": True})


def warm_calls_neither_wait_nor_allocate(cuda, torch):
    weight, ids, offsets = map(torch.tensor, (W, IDS, OFFSETS))
    lengths, square, grad = map(torch.tensor, ([2, 1], [[1, 2], [3, 0]], W[:2]))
    group, optimizer = dispatch.TableGroup([weight]), optim.Adam(0.1)
    table = to_device(dispatch.Table.from_array(W, "int8"), cuda)

    def calls():
        look_up(weight, ids, offsets)
        ops.embedding_bag(table, [[0, 1], [2]])
        ops.embedding_bag(table, square, mode="max")
        ops.embedding_bag(table, ids, lengths=lengths)
        ops.table_batched_embedding_bag(group, ids, offsets)
        ops.table_batched_update(group, ids, offsets, grad, optimizer)
        ops.quantize_rowwise(weight)
        ops.jagged_to_padded_dense(weight, torch.tensor([0, 4]), 5, 1.0)

    torch.finish()
    with torch.on(torch.new_stream()):
        calls()
        assert torch.counted(calls) == Counts()
        for _ in range(WARM):
            calls()
        assert torch.counted(calls) == Counts()


def a_result_is_read_on_another_stream_after_it_is_written(cuda, torch):
    table = to_device(W, cuda)
    dispatch.synchronize()
    with torch.on(torch.new_stream()):
        pooled = ops.embedding_bag(table, [[1, 3], [2]])
    with torch.on(torch.new_stream()):
        assert to_host(pooled).tolist() == POOLED


def a_table_is_updated_after_another_stream_has_read_it(cuda, torch):
    group, out = to_device(dispatch.TableGroup([W]), cuda), torch.tensor(0 * W[:2])
    ops.table_batched_embedding_bag(group, IDS, OFFSETS)
    dispatch.synchronize()
    with torch.on(reader := torch.new_stream()):
        ops.table_batched_embedding_bag(group, IDS, OFFSETS, out=out)
    with torch.on(torch.new_stream()):
        ops.table_batched_update(group, IDS, OFFSETS, W[:2], optim.SGD(1))
        assert to_host(group).tables[0].data[1].tolist() == [1, 10]
    with torch.on(reader):
        assert out.tolist() == POOLED


def optimizer_state_is_read_after_another_streams_step(cuda, torch):
    group, optimizer = to_device(dispatch.TableGroup([W]), cuda), optim.Adagrad(1)
    ops.table_batched_update(group, [1], [0, 1], W[:1], optimizer)
    dispatch.synchronize()
    with torch.on(torch.new_stream()):
        ops.table_batched_update(group, [1], [0, 1], W[1:2], optimizer)
    assert to_host(optimizer.state[0][0])[1].tolist() == [1 + 4, 100 + 400]


def freed_memory_is_reused_after_its_last_reader(cuda, torch):
    table, out = to_device(W, cuda), torch.tensor(0 * W[:2])
    ids, offsets, address = torch.tensor(IDS), torch.tensor(OFFSETS[:2]), table.address
    dispatch.synchronize()
    with torch.on(reader := torch.new_stream()):
        ops.embedding_bag(table, ids, offsets, out=out)
    del table
    others = [to_device(-W, cuda) for _ in range(50)]
    torch.finish()
    with torch.on(reader):
        assert address in [other.address for other in others]
        assert out.tolist() == POOLED


def a_fault_is_raised_once_though_its_call_goes_on(cuda, torch):
    group = to_device(dispatch.TableGroup([W, W.astype(np.float16)]), cuda)
    bags = to_device((np.array([7, 8]), np.array([0, 5, 2])), cuda)
    dispatch.synchronize()
    ops.table_batched_embedding_bag(group, *bags, mode="none")
    device, faults = backend(cuda).device, []
    while torch.call("run_next", torch.stream):
        faults.append(device.take_fault())
    assert len(list(filter(None, faults))) == 1


def look_ups_replay_with_new_ids(cuda, torch):
    ids, offsets, lengths = map(torch.tensor, ([0, 0, 0], OFFSETS, [2, 1]))
    group = to_device(dispatch.TableGroup([W]), cuda)
    ops.table_batched_embedding_bag(group, ids, offsets)
    dispatch.synchronize()
    backend(cuda).plugin.memory.release_cached()
    with torch.capture() as graph:
        tensor = look_up(group.tables[0], ids, offsets)
        array = ops.table_batched_embedding_bag(group, ids, lengths=lengths)
    ids.write(IDS)
    torch.replay(graph)
    assert tensor.tolist() == to_host(array).tolist() == POOLED


def a_graph_keeps_our_memory_until_it_is_destroyed(cuda, torch):
    weight, ids, offsets = map(torch.tensor, (W, IDS, OFFSETS[:2]))
    memory = backend(cuda).plugin.memory
    memory.release_cached()
    before = memory.usage()
    with torch.capture() as graph:
        ops.embedding_bag(weight, ids, offsets)
    memory.release_cached()
    assert memory.usage().in_use > before.in_use
    torch.replay(graph)
    torch.call("destroy_graph", graph.handle)
    torch.finish()
    memory.release_cached()
    assert memory.usage() == before


def calls_that_cannot_be_captured_leave_the_capture_whole(cuda, torch):
    weight, ids, offsets, grad = map(torch.tensor, (W, IDS, OFFSETS, W[:2]))
    group, lent = dispatch.TableGroup([weight]), to_device(W, cuda)
    batch, edges = torch.tensor(W.reshape(2, 2, 2)), torch.tensor([0, 4])
    ops.gemm(batch, batch)
    lent.__dlpack__()
    ops.table_batched_embedding_bag(group, ids, offsets)
    immediately = dispatch.using(checks="immediate")(look_up)
    refused = {
        "embedding_bag cannot .* waits for its checks": lambda: immediately(weight, ids, offsets),
        "other than .warn": lambda: ops.embedding_bag(weight, ids, offsets, bounds="warn"),
        "uploads from the host": lambda: ops.embedding_bag(weight, [[1]]),
        "gemm cannot .* uploads": lambda: ops.gemm(batch, batch),
        "this call .* uploads": lambda: ops.permute_pooled_embeddings(weight, [1, 1], [1, 0]),
        "jagged.* uploads": lambda: ops.jagged_to_padded_dense(weight, edges, 5, 1.0),
        "reads an array back": lambda: to_host(weight),
        "another library's streams": lambda: look_up(lent, ids, offsets),
        "counts an optimizer's steps": lambda: ops.table_batched_update(
            group, ids, offsets, grad, optim.SGD(1)
        ),
        "permute_sparse_features cannot .* wait for a check": lambda: ops.permute_sparse_features(
            ids, torch.tensor([[1]] * 4), weight
        ),
        "has to wait": dispatch.synchronize,
    }
    with torch.capture() as graph:
        for reason, call in refused.items():
            with pytest.raises(dispatch.BackendError) as error:
                call()
            assert error.match("cannot be captured in a CUDA graph") and error.match(reason)
        pooled = look_up(weight, ids, offsets)
    torch.replay(graph)
    assert pooled.tolist() == POOLED


# Each promise, and the way that the runtime then misbehaves.
PROMISES = {
    warm_calls_neither_wait_nor_allocate: "wait",
    a_result_is_read_on_another_stream_after_it_is_written: "unordered",
    a_table_is_updated_after_another_stream_has_read_it: "unordered",
    optimizer_state_is_read_after_another_streams_step: "unordered",
    freed_memory_is_reused_after_its_last_reader: "unordered",
    a_fault_is_raised_once_though_its_call_goes_on: "forgetful",
    look_ups_replay_with_new_ids: "strict",
    a_graph_keeps_our_memory_until_it_is_destroyed: "unretained",
    calls_that_cannot_be_captured_leave_the_capture_whole: "blind",
}


@pytest.mark.parametrize("promise", PROMISES)
def test_it_holds(cuda, torch, plugin, promise):
    plugin("memory").release_cached()
    promise(cuda, torch)


@pytest.mark.parametrize("promise", PROMISES)
def test_it_fails_with_a_planted_fault(cuda, torch, plugin, monkeypatch, promise):
    plugin("memory").release_cached()
    with monkeypatch.context() as patch, pytest.raises((AssertionError, dispatch.BackendError)):
        patch.setenv("STAND_IN_PLANTED", PROMISES[promise])
        promise(cuda, torch)


def test_without_a_pool_calls_allocate(cuda, torch, library):
    library.limit_pool(0)
    with pytest.raises(AssertionError, match="(?s)Differing attributes:.*allocations"):
        warm_calls_neither_wait_nor_allocate(cuda, torch)


def test_a_call_runs_between_the_callers_own_work(torch):
    weight, ids, offsets = map(torch.tensor, (0 * W, IDS, OFFSETS))
    torch.finish()
    with torch.on(torch.new_stream()):
        pooled = look_up(weight.write(W), ids, offsets)
        weight.write(-W)
        assert type(pooled) is torch.Tensor and pooled.tolist() == POOLED
    assert torch.finish() == 0


@pytest.mark.parametrize("checks", ["immediate", "deferred"])
def test_nothing_waits_for_another_streams_work(cuda, torch, checks):
    table = to_device(W, cuda)
    with torch.on(busy := torch.new_stream()):
        ours, theirs = ops.embedding_bag(table, [[1]]), torch.tensor(W)
    with torch.on(torch.new_stream()), dispatch.using(checks=checks):
        for _ in range(3):
            pooled = ops.embedding_bag(table, [[1, 3], [2]])
            assert to_host(pooled).tolist() == POOLED
            pooled.__dlpack__(stream=torch.stream)
    with torch.on(busy):
        assert torch.finish() >= 4
        assert (to_host(ours).tolist(), theirs.tolist()) == ([[2, 20]], W.tolist())


def test_synchronize_waits_for_our_calls_on_every_stream_even_a_destroyed_one(cuda, torch):
    table = to_device(W, cuda)
    with torch.on(torch.new_stream()) as stream:
        ops.embedding_bag(table, [[4]])
        torch.call("destroy_stream", stream)
    with pytest.raises(IndexError, match="indices has 4"):
        dispatch.synchronize()
    assert torch.counted(dispatch.synchronize).device_waits == 0


def test_the_first_fault_wins(cuda, pooled):
    table, five, six = to_device((W, np.array([[5]]), np.array([[6]])), cuda)
    results = [ops.embedding_bag(table, ids) for ids in (five, six)]
    with pytest.raises(IndexError, match="indices has 5"):
        to_host(results[1])
    dispatch.synchronize()


def test_every_replay_reports_its_fault(torch):
    weight, ids, offsets = map(torch.tensor, (W, IDS, OFFSETS))
    with torch.capture() as graph:
        look_up(weight, ids, offsets)
    for bad in (4, 5):
        ids.write([0, bad, 0])
        torch.replay(graph)
        with pytest.raises(IndexError, match=f"embedding_bag, indices has {bad} at position 1"):
            dispatch.synchronize()


def test_tensors_defer_unless_the_user_has_set_checks(cuda, torch, fresh_dispatch):
    weight, ids, offsets = map(torch.tensor, (W, [0, 4, 0], OFFSETS))
    look_up(weight, ids, offsets)
    with pytest.raises(IndexError, match="earlier call"):
        dispatch.synchronize()
    with pytest.raises(IndexError, match=r"^indices has 4"), dispatch.using(checks="immediate"):
        look_up(weight, ids, offsets)
    with pytest.raises(IndexError, match=r"^indices has 4"):
        ops.embedding_bag(weight, ids, offsets)


@pytest.mark.parametrize("is_tensor", [False, True])
def test_rows_are_set_between_the_look_ups_of_other_streams(cuda, torch, is_tensor):
    table = dispatch.TableGroup([torch.tensor(W) if is_tensor else to_device(W, cuda)]).tables[0]
    dispatch.synchronize()
    with torch.on(reader := torch.new_stream()):
        before = ops.embedding_bag(table, [[1]])
    table.set_rows([1], [[7, 7]])
    with torch.on(torch.new_stream()):
        assert to_host(ops.embedding_bag(table, [[1]])).tolist() == [[7, 7]]
    with torch.on(reader):
        assert to_host(before).tolist() == [[2, 20]]
