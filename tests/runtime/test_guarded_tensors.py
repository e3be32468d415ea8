"""Tensors pass the guard as arrays do, unless their memory does not hold their values."""

import numpy as np
import pytest

import dispatch
import support
from dispatch.arrays import tensor_access
from dispatch.runtime.calls import call_for_tensors
from support import W


@pytest.fixture
def torch():
    return support.optional_module("torch")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_tensors_and_parameters(long_calls, torch, dtype, index):
    weight = torch.nn.Parameter(torch.from_numpy(W).to(getattr(torch, dtype)))
    starts = torch.tensor([0, 1], dtype=getattr(torch, index))
    for ids, sums in (([0, 1, 2], [1, 6]), ([3, 3, 0], [8, 9])):
        ids = torch.tensor([9, *ids], dtype=starts.dtype)[1:]
        result = dispatch.call("embedding_bag", weight, ids, starts)
        assert type(result) is np.ndarray and result[:, 0].tolist() == sums
    assert call_for_tensors("embedding_bag", (weight, ids, starts), {}).equal(torch.tensor(result))
    assert len(long_calls) == 1
    with pytest.raises(IndexError, match="has 4 at position 0"):
        dispatch.call("embedding_bag", weight, ids + 1, starts)


def test_a_tensor_as_out(long_calls, torch):
    weight, ids, out = torch.from_numpy(W.copy()), torch.tensor([[1, 3]]), torch.zeros(1, 2)
    for calls in (1, 2, 3):
        assert dispatch.call("embedding_bag", weight, ids, out=out).tolist() == [[10, 100]]
        assert out.tolist() == [[10, 100]] and out._version == calls
        out.data.zero_()
    assert len(long_calls) == 1
    with pytest.raises(ValueError, match="shares memory"):
        dispatch.call("embedding_bag", weight, ids, out=weight[:1])


def test_tensors_that_only_look_like_the_sample(long_calls, torch):
    class Virtual(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *args, **kwargs):
            raise NotImplementedError

    weight, ids = torch.from_numpy(W.copy()), torch.tensor([[1, 3]])

    def pooled(weight):
        return dispatch.call("embedding_bag", weight, ids).tolist()

    assert pooled(weight) == pooled(weight) == [[10, 100]] and len(long_calls) == 1
    assert pooled(torch._neg_view(weight)) == [[-10, -100]]
    assert pooled(weight.share_memory_()) == [[10, 100]]
    assert pooled(torch.arange(16.0).view(4, 4)[:, 2:]) == [[20, 22]]
    for unreadable in (weight.to("meta"), weight.to_sparse(), weight.as_subclass(Virtual)):
        with pytest.raises((TypeError, ValueError), match="weight"):
            pooled(unreadable)


def test_this_pytorchs_storages_are_measured_without_a_call(torch):
    assert tensor_access.tensor_access().storage_words


@pytest.mark.parametrize("asks", [False, True])
@pytest.mark.parametrize("kept", [0, 4, 32, 52])
def test_a_shrunk_storage_is_refused(long_calls, torch, monkeypatch, asks, kept):
    if asks:
        access = tensor_access.tensor_access()._replace(storage_words=None)
        monkeypatch.setattr(tensor_access, "_access", lambda *types: access)
    weight, ids = torch.ones(4, 4)[2:, :2], torch.tensor([[1, 0]])
    for size in (64, 64, 56):  # Its last value ends at byte 56.
        weight.untyped_storage().resize_(size)
        assert dispatch.call("embedding_bag", weight, ids).tolist() == [[2, 2]]
    assert len(long_calls) == 1
    weight.untyped_storage().resize_(kept)
    with pytest.raises(ValueError, match="weight .* freed or shrunk"):
        dispatch.call("embedding_bag", weight, ids)


def test_pytorchs_types_as_options(long_calls, torch):
    call = (torch.from_numpy(W), torch.tensor([[1, 3]]))
    for dtype in (torch.bfloat16, torch.float16) * 2:
        result = call_for_tensors("embedding_bag", call, {"out_dtype": dtype})
        assert result.dtype is dtype and result.tolist() == [[10, 100]]
    assert len(long_calls) == 2
