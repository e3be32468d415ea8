"""What only a GPU can show: the kit, and PyTorch and CuPy on streams of their own."""

import importlib

import numpy as np
import pytest

import dispatch
from dispatch import ops, optim, to_device, to_host
from dispatch.runtime import routes
from support import W, run_dispatch, run_script

# With no pool, every free would wait, and hide a missing wait between streams.
pytestmark = pytest.mark.usefixtures("pooled")


def test_the_kit_passes(cuda):
    assert " 0 failed" in run_dispatch("check", cuda, "--full", "--strict").stdout


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_pass_both_ways_without_a_copy(cuda, torch, dtype):
    weight = torch.nn.Parameter(torch.tensor(W).to("cuda", getattr(torch, dtype)))
    assert to_device(weight, cuda).address == weight.data_ptr()
    pooled = ops.embedding_bag(weight, torch.tensor([[0, 3]], device="cuda"))
    tensor = torch.from_dlpack(pooled)
    assert (tensor.data_ptr(), tensor.tolist()) == (pooled.address, [[9, 90]])


def test_a_parameter_is_updated_in_place(torch):
    weight = torch.nn.Parameter(torch.tensor(W, device="cuda"))
    grad = torch.ones((1, 2), device="cuda")
    ops.table_batched_update(dispatch.TableGroup([weight]), [3, 3], [0, 2], grad, optim.SGD(1))
    assert weight[3].tolist() == [6, 78]


def test_we_run_after_pytorchs_side_stream_and_before_it(cuda, torch):
    ones = to_device(np.ones((4096, 4096), np.float32), cuda)
    with torch.cuda.stream(torch.cuda.Stream()):
        table = torch.zeros((4, 2), device="cuda")
        torch.cuda._sleep(200_000_000)
        table += 5
        assert to_host(ops.embedding_bag(table, [[0, 1]])).tolist() == [[10, 10]]
        assert (torch.from_dlpack(ops.gemm(ones, ones)) == 4096).all()


def test_a_transposed_tensor_is_refused(torch):
    with pytest.raises(ValueError, match="weight .*C-contiguous"):
        ops.embedding_bag(torch.tensor(W, device="cuda").T, [[0]])


def test_cupy_arrays_pass_both_ways_on_a_side_stream(cuda, cupy):
    ones = to_device(np.ones((4096, 4096), np.float32), cuda)
    with cupy.cuda.Stream(non_blocking=True):
        table = cupy.asarray(W) * 2
        assert to_device(table, cuda).address == table.data.ptr
        assert to_host(ops.embedding_bag(table[1:], cupy.array([[0, 2]]))).tolist() == [[20, 200]]
        for convert in (cupy.from_dlpack, cupy.asarray):
            product = ops.gemm(ones, ones)
            array = convert(product)
            assert array.data.ptr == product.address
            assert (array == 4096).all()


def test_results_past_2_to_the_31_elements(cuda, torch):
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("it needs 24 GiB of free GPU memory")
    rows = 2**24 + 2
    table = torch.zeros((rows, 128), dtype=torch.float16, device="cuda")
    table[-1, -1] = 3
    codes = ops.quantize_per_tensor(table, 1, 0)
    assert torch.from_dlpack(ops.dequantize_per_tensor(codes, 1, 0))[-1, -1] == 3
    assert torch.from_dlpack(ops.dequantize_rowwise(ops.quantize_rowwise(table)))[-1, -1] > 2.99
    ops.table_batched_update([table], [rows - 1], [0, 1], np.ones((1, 128), "f"), optim.SGD(1))
    assert table[-1, -2:].tolist() == [-1, 2]


@pytest.fixture
def bags(torch):
    """(ids, table, offsets), after enough calls for the guard."""
    importlib.import_module("dispatch.torch")
    inputs = [torch.tensor(x, device="cuda") for x in ([1, 3, 2], W, [0, 2])]
    for _ in range(40):
        assert summed(*inputs).tolist() == [[10, 100], [4, 40]]
    return inputs


def summed(*inputs):
    return dispatch.torch.embedding_bag(*inputs, mode="sum")


def test_a_call_on_tensors_waits_for_no_stream_and_uses_pytorchs_memory(torch, plugin, bags):
    usage = plugin("memory").usage()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        summed(bags[0], bags[1].mul_(1), bags[2])  # A first launch or allocation may wait.
        torch.cuda._sleep(2_000_000_000)
        bags[1].mul_(2)
        pooled = summed(*bags)
        assert not stream.query()
        assert pooled.tolist() == [[20, 200], [8, 80]]
    assert pooled.untyped_storage().resizable()
    assert plugin("memory").usage() == usage


def test_our_arrays_are_ordered_between_pytorchs_streams(cuda, torch, bags, deferred):
    table = to_device(W, cuda)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        pooled = ops.embedding_bag(table, [[1, 3]])
    with torch.cuda.stream(torch.cuda.Stream()):
        assert to_host(pooled).tolist() == [[10, 100]]


def test_a_graph_survives_a_refusal_and_reports_each_replays_fault(torch, bags):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(dispatch.BackendError, match="cannot be captured"):
            ops.embedding_bag(bags[1], bags[0], bags[2])
        pooled = summed(*bags)
    for bad in (4, 5):
        bags[0][1] = bad
        graph.replay()
        with pytest.raises(IndexError, match=f"indices has {bad} at position 1"):
            dispatch.synchronize()
        assert pooled.tolist() == [[2, 20], [4, 40]]


@pytest.fixture
def on_cublas(library, monkeypatch):
    """Lists the products that cuBLAS has taken without refusing."""
    taken = []
    for name in ("cublas_gemm", "cublas_gemm_int8"):
        multiply = getattr(library, name)
        monkeypatch.setattr(library, name, lambda *call, f=multiply: taken.append(f(*call)))
    routes.forget_choices()
    yield taken
    routes.forget_choices()


@pytest.mark.parametrize("columns", [1024, 1021, 1022])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_cublas_runs_a_product_and_a_graph_replays_it(torch, on_cublas, rng, dtype, columns):
    op, total = ("gemm_int8", torch.int32) if dtype == "int8" else ("gemm", torch.float32)
    a, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in ((511, 1000), (1000, columns)))
    expected = a.astype(np.float64) @ b.astype(np.float64)
    left, right = (torch.tensor(matrix, device="cuda") for matrix in (a, b))
    out = torch.zeros(expected.shape, dtype=total, device="cuda")
    assert dispatch.explain(op, left, right).kernel == f"{op}_cublas"
    on_cublas.clear()
    dispatch.call(op, left, right, out=out)
    assert len(on_cublas) == 1 and (out.cpu().numpy() == expected).all()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dispatch.call(op, left, right, out=out)
    left.neg_()
    graph.replay()
    assert len(on_cublas) == 2 and (out.cpu().numpy() == -expected).all()


def test_pytorch_finds_its_own_cublas_after_ours(cuda, torch):
    copies = """
        print(sorted({line.split()[-1] for line in open("/proc/self/maps") if "libcublas" in line}))
    """
    ours = """
        import numpy as np, dispatch
        square = dispatch.to_device(np.ones((512, 512), np.float32), "cuda")
        assert dispatch.explain("gemm", square, square).kernel == "gemm_cublas"
    """
    theirs = """
        import torch
        square = torch.ones((512, 512), device="cuda")
        assert (torch.nn.functional.linear(square, square, square[0]) == 513).all()
    """
    assert run_script(ours + theirs + copies).stdout == run_script(theirs + copies).stdout


def test_pytorchs_cache_makes_way(cuda, torch):
    torch.cuda.empty_cache()
    values, free = to_device(np.ones(1, np.uint8), cuda), torch.cuda.mem_get_info()[0]
    torch.empty(free * 2 // 3, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_reserved() > free // 2
    ops.jagged_to_padded_dense(values, [0, 1], free // 2)
    assert torch.cuda.memory_reserved() < free // 2


def test_a_rank_gets_the_gpu_that_it_has_made_current(cuda, torch):
    run_script("""
        import torch, dispatch
        torch.cuda.set_device(torch.cuda.device_count() - 1)
        pooled = dispatch.ops.embedding_bag(torch.ones((3, 2), device="cuda"), [[0, 1]])
        assert torch.from_dlpack(pooled).device.index == torch.cuda.device_count() - 1
    """)
