"""PyTorch's tensors as arguments."""

import sys
import types

import numpy as np
import pytest

import dispatch
import support
from dispatch import ops
from support import W


@pytest.fixture
def torch():
    return support.optional_module("torch")


def update(tables):
    ops.table_batched_update(tables, [0], [0, 1], [[1, 1]], dispatch.optim.SGD(1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "wrapped", [lambda w: w, lambda w: [w], lambda w: dispatch.TableGroup([w]), lambda w: w[None]]
)
def test_autograd_sees_an_update(backend, torch, dtype, wrapped):
    dtype = getattr(torch, dtype)
    weight = torch.nn.Parameter(torch.tensor([[1, 2], [3, 4]], dtype=dtype))
    tables = wrapped(weight)
    loss = (weight @ torch.ones(2, dtype=dtype, requires_grad=True)).sum()
    update(tables)
    assert weight.tolist() == [[0, 1], [3, 4]]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autograd_sees_every_write_to_out_and_no_read(backend, torch):
    table, out, ids = torch.from_numpy(W.copy()), torch.zeros(1, 2), torch.tensor([[1, 3]])
    for calls in range(1, 40):
        ops.embedding_bag(table, ids, out=out)
        assert (out._version, table._version, ids._version) == (calls, 0, 0)


def test_an_update_leaves_a_remappings_version_alone(backend, torch):
    remapping = torch.tensor([1, 0])
    update(dispatch.TableGroup([W.copy()], index_remapping=[remapping]))
    assert remapping._version == 0


def test_a_lazily_negated_tensor(backend, torch):
    negated = torch.complex(torch.zeros(4, 2), torch.from_numpy(W)).conj().imag
    assert negated.is_neg()
    with dispatch.using(backend="auto"):
        assert ops.embedding_bag(negated, [[1, 3]]).tolist() == [[-10, -100]]
    with pytest.raises(ValueError, match="out .* negated"):
        ops.embedding_bag(W, [[0]] * 4, out=negated)


def test_subclasses(torch):
    class Labelled(torch.Tensor):
        pass

    class Virtual(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *args, **kwargs):
            raise NotImplementedError

    labelled = torch.from_numpy(W).as_subclass(Labelled)
    assert ops.embedding_bag(labelled, [[1, 3]]).tolist() == [[10, 100]]
    virtual = torch.Tensor._make_wrapper_subclass(Virtual, (4, 12), dtype=torch.uint8)
    with pytest.raises(TypeError, match="data .* subclass Virtual"):
        dispatch.Table.from_packed(virtual, 8)


def test_torchrecs_narrow_tensors_load(torch):
    narrow = support.optional_module("torchrec.tensor_types")
    codes = np.float32([[0, 1, 2, 3] * 2])
    for kind, bits in ((narrow.UInt4Tensor, 4), (narrow.UInt2Tensor, 2)):
        values = codes * (2**bits - 1) / 3
        rows = kind(torch.from_numpy(ops.quantize_rowwise(values, bits)))
        assert dispatch.Table.from_packed(rows, bits).to_array().tolist() == values.tolist()


def test_compiled_functions_break_their_graph(torch):
    support.run_script("""
        import torch
        import dispatch
        from dispatch.ops import embedding_bag

        def pooled(weight, ids):
            table = dispatch.Table.from_array(weight * 2, "float16")
            sums = embedding_bag(weight * 2, ids) + embedding_bag(table, ids)
            return torch.from_numpy(sums) + 1

        compiled = torch.compile(pooled, backend="eager")
        for row in [0, 1] * 20:
            result = compiled(torch.tensor([[1.0], [2.0]]), torch.tensor([[row, 1]]))
            assert result.item() == 13 + 4 * row
    """)


@pytest.mark.parametrize("module", ["torch", "torch._dynamo", "logging", "threadpoolctl"])
def test_calls_work_while_another_thread_imports_a_library(
    cpu_backend, fresh_dispatch, monkeypatch, module
):
    monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
    assert ops.embedding_bag(W, [[1, 3]], out=np.zeros((1, 2), np.float32)).tolist() == [[10, 100]]
    assert ops.gemm([[1, 2]], [[3], [4]]).tolist() == [[11]]


def test_a_tensor_can_be_resized_after_a_call(torch):
    table, ids = torch.ones(4, 2), torch.tensor([[1, 3]])
    assert ops.embedding_bag(table, ids).tolist() == [[2, 2]]
    assert ids.resize_(100).numel() == 100
    for freed in (table, table[1:]):
        table.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="storage was freed"):
            ops.embedding_bag(freed, [[0]])
        table.untyped_storage().resize_(32)
