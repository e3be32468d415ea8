"""A plan keeps every option that it was made with, and drops no array in silence."""

import numpy as np
import pytest

import dispatch
from support import W

A, B = np.full((1, 4), 130, np.uint8), np.ones((4, 1), np.int8)
REPEATS = range(3)  # The later calls pass the guard.


@pytest.mark.parametrize("zero_point", [128, np.uint8(128), np.array(128)], ids=repr)
def test_an_option_is_bound_however_it_is_boxed(backend, zero_point):
    by_name = dispatch.plan("gemm_int8", A, B, a_zero_point=zero_point)
    by_position = dispatch.plan("gemm_int8", A, B, zero_point)
    for _ in REPEATS:
        assert by_name(A, B).item() == by_position(A, B).item() == 8
    assert by_name(A, B, 129).item() == by_position(A, B, a_zero_point=129).item() == 4


def test_a_boxed_option_is_bound_by_its_value(backend):
    row = np.array(1)
    planned = dispatch.plan("embedding_bag", W, [[1, 3]], padding_idx=row)
    row[...] = 3
    assert planned(W, [[1, 3]]).tolist() == [[8, 80]]


@pytest.mark.parametrize(
    ("op", "args", "name", "array", "without"),
    [
        ("gemm", (W[:1], W[:2]), "bias", W[0], [[21, 210]]),
        ("gemm", (W[:1], W[:2]), "bias", [1, 10], [[21, 210]]),
        ("embedding_bag", (W, np.array([[1, 3]])), "per_sample_weights", W[:1], [[10, 100]]),
        ("embedding_bag", (W, np.array([[1, 3]])), "positional_weights", W[0], [[10, 100]]),
    ],
)
def test_leaving_out_an_array_is_an_error(backend, op, args, name, array, without):
    planned = dispatch.plan(op, *args, **{name: array})
    for _ in REPEATS:
        assert planned(*args, **{name: None}).tolist() == without
    with pytest.raises(TypeError, match=f"made with {name}.*or None"):
        planned(*args)


def test_any_parameters_of_a_plugins_op(add_plugin):
    add_plugin(
        "odd",
        """
        from dispatch.plugin import OpSpec, Signature, hookimpl

        def prepare(x, factor=1, /, **terms):
            return Signature("odd"), (x, factor, sum(terms.values()))

        @hookimpl
        def dispatch_ops():
            return [OpSpec(name="odd", prepare=prepare, reference=lambda s, x, f, t: x * f + t)]
        """,
    )
    planned = dispatch.plan("odd", W[0], 2, shift=5)
    assert planned(W[0]).tolist() == [7, 25]
    assert planned(W[0], 3, shift=0, other=1).tolist() == [4, 31]
