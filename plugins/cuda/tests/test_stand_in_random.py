"""Seeded random calls, valid and not."""

import contextlib
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dispatch
from dispatch.testing import arrangements
from dispatch.testing.kit import ops_of
from support import random_calls
from support.draws import Draws
from support.examples import examples
from support.pretend_pytorch import Torch
from support.random_trials import try_random_call
from support.spoiling import spoiled

OPS = ops_of("cuda_stand_in")


@pytest.mark.parametrize("op", OPS)
def test_it_agrees_with_the_reference(cuda, op):
    @examples(15)
    @given(data=st.data())
    def agrees(data):
        try_random_call(cuda, op, data, is_device=True)

    agrees()


@pytest.fixture
def streams(library, pooled):
    """Only the streams of the pretended PyTorch, since some forms of bags need the real one."""
    torch = Torch(library)
    assert library.follow_pytorch(torch.Tensor)
    yield torch
    library.follow_pytorch(object)


def outcome(cuda, torch, op, arguments, checks):
    """The kind of error, or the bytes of the result. Each stage has a stream of its own."""
    try:
        with torch.on(torch.new_stream()):
            moved = arrangements.arranged(arguments, lambda array: dispatch.to_device(array, cuda))
        with torch.on(torch.new_stream()), dispatch.using(checks=checks):
            result = dispatch.call(op, *moved.args, **moved.kwargs)
        with torch.on(torch.new_stream()):
            results = result if type(result) is tuple else (result,)
            written = moved.args[0].arrays() if result is None else ()
            arrays = dispatch.to_host((*results, *written))
            dispatch.synchronize()
    except (TypeError, ValueError, IndexError, dispatch.BackendError) as error:
        with contextlib.suppress(ValueError, IndexError):  # An inner call may have left one.
            dispatch.synchronize()
        return "bad value" if isinstance(error, ValueError | IndexError) else type(error)
    return [np.asarray(array).tobytes() for array in arrays if array is not None]


@pytest.mark.parametrize("op", OPS)
def test_a_deferred_call_ends_as_an_immediate_one(cuda, streams, any_timing, op):
    @examples(10)
    @given(data=st.data())
    def agrees(data):
        draws = Draws(data.draw, one_variant=True)
        arguments = getattr(random_calls, op)(draws)
        if draws.pick(False, True):
            arguments = spoiled(draws, arguments)
        with warnings.catch_warnings(action="ignore"):
            ends = [outcome(cuda, streams, op, arguments, c) for c in ("immediate", "deferred")]
        assert ends[0] == ends[1]

    agrees()
