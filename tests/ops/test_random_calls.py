"""Every op on every backend against the reference, on random calls, valid and not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import support
from dispatch.runtime import registry
from dispatch.testing.kit import ops_of
from support import random_calls
from support.examples import examples
from support.random_trials import try_random_call

OPS = sorted(registry.core_ops)


def test_every_op_has_random_calls():
    assert len(OPS) >= 19 and all(hasattr(random_calls, op) for op in OPS)


@pytest.mark.parametrize("op", OPS)
@examples(30)
@given(data=st.data())
def test_the_cpu_plugin_agrees_with_the_reference(cpu_backend, op, data):
    try_random_call(cpu_backend, op, data)


@pytest.mark.parametrize("op", OPS)
@examples(8)
@given(data=st.data())
def test_the_reference_is_within_its_bound_in_any_layout(op, data):
    try_random_call("numpy", op, data)


def test_opencl_agrees_with_the_reference():
    @examples(10)
    @given(data=st.data())
    def agrees(op, data):
        try_random_call("opencl", op, data, is_device=True)

    for op in ops_of(support.usable("opencl")):
        agrees(op)
