"""Memory, timers, threads and errors, on a GPU or on the stand-in."""

import concurrent.futures
import gc

import numpy as np
import pytest

import dispatch
from dispatch import ops, to_device, to_host
from support import W, run_script


@pytest.fixture
def memory(plugin, library):
    """The pool, empty and with a limit of 1 MiB."""
    gc.collect()
    plugin("memory").release_cached()
    library.limit_pool(1 << 20)
    return plugin("memory")


def test_a_freed_block_is_used_again(cuda, memory):
    before = memory.usage().in_use
    array = to_device(np.ones(1000, np.float32), cuda)
    address = array.address
    assert memory.usage() == (before + 4096, 0)
    del array
    assert memory.usage() == (before, 4096)
    assert to_device(np.ones(990, np.float32), cuda).address == address
    memory.release_cached()
    assert memory.usage() == (before, 0)


def test_the_pool_keeps_no_more_than_its_limit(cuda, memory):
    before = memory.usage().in_use
    arrays = [to_device(np.ones(size, np.uint8), cuda) for size in (2 << 20, *[300_000] * 5)]
    del arrays
    assert memory.usage().in_use == before
    assert 900_000 <= memory.usage().cached <= 1 << 20


def test_queued_kernels_survive_the_reuse_of_their_operands(cuda, memory):
    table = to_device(W, cuda)
    products = [ops.gemm(np.full((1, 4), factor, np.float32), table) for factor in range(9)]
    assert [to_host(p).tolist() for p in products] == [[[15 * f, 150 * f]] for f in range(9)]


def test_a_group_is_freed_with_its_last_reference(cuda, memory):
    before = memory.usage().in_use
    group = to_device(dispatch.TableGroup([W, W]), cuda)
    assert to_host(ops.table_batched_embedding_bag(group, [1, 3], [0, 1, 2])).tolist() == [
        [2, 20, 8, 80]
    ]
    del group
    assert memory.usage().in_use == before


@pytest.mark.parametrize("width", [2**40, 2**61 - 1, 2**62 - 1])
def test_out_of_memory_is_clear_and_the_next_call_works(cuda, width):
    values = to_device(np.ones(3, np.float32), cuda)
    with pytest.raises(MemoryError, match=r"out of memory: \d+ MiB are needed|more than any GPU"):
        ops.jagged_to_padded_dense(values, [0, 3], width)
    assert to_host(ops.jagged_to_padded_dense(values, [0, 3], 4)).tolist() == [[1, 1, 1, 0]]


def test_marks_time_the_work_between_them(cuda, device):
    matrix = to_device(np.ones((256, 256), np.float32), cuda)
    start = device.mark()
    ops.gemm(matrix, matrix)
    middle, end = device.mark(), device.mark()
    assert device.elapsed_us(start, middle) > device.elapsed_us(middle, end) >= 0


def test_one_threads_bad_index_does_not_fail_anothers_call(cuda):
    table = to_device(W, cuda)

    def look_up(index):
        try:
            return to_host(ops.embedding_bag(table, [[index] * 50], backend=cuda))[0, 0]
        except IndexError:
            return None

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(look_up, [0, 4, 3, -1] * 25)) == [50, None, 400, None] * 25


def test_a_forked_child_gets_an_error_and_the_parent_goes_on(cuda):
    run_script(f"""
        import os, numpy as np, dispatch
        table = dispatch.to_device(np.ones((3, 2), np.float32), {cuda!r})
        if not os.fork():
            try:
                dispatch.ops.embedding_bag(table, [[0]])
            except dispatch.BackendError as error:
                del table
                os._exit("spawn" not in str(error))
            os._exit(2)
        assert os.wait()[1] == 0
        assert dispatch.to_host(table).sum() == 6
    """)


@pytest.mark.parametrize(
    "config", [{"strategy": "reshaped"}, {"m0": 3}, {"m0": 4, "n0": 8}, {"h0": 2}, {"mc": 64}]
)
def test_a_gemm_configuration_that_cannot_run_is_refused(cuda, plugin, config):
    kernel = plugin("kernels.gemm").kernels(132)[0]
    signature = dispatch.explain("gemm", W.T, W).signature
    with pytest.raises(dispatch.BackendError, match="'native'.* 8 x 8 x 8"):
        kernel.bind(signature, dispatch.plugin.Launch(1, config))


def test_a_partial_gemm_configuration_is_filled_in(cuda, plugin):
    kernel, square = plugin("kernels.gemm").kernels(132)[0], to_device(W[:2], cuda)
    launch = dispatch.plugin.Launch(1, {"strategy": "native", "m0": 4, "transpose_rhs": False})
    run = kernel.bind(dispatch.explain("gemm", square, square).signature, launch)
    assert to_host(run(square, square, None)).tolist() == [[21, 210], [42, 420]]
