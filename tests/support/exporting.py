"""Comparing a program with its model, apart from the comparison that `export` makes itself."""

import numpy as np
import torch
from torch import nn


class Function(nn.Module):
    """`function(self, *inputs)` as a model. Keywords become its modules and parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part, False) if torch.is_tensor(part) else part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def assert_same(found, expected, tolerance=2e-5, where="the result"):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for key in expected:
            assert_same(found[key], expected[key], tolerance, key)
    elif isinstance(expected, tuple | list):
        assert isinstance(found, list if isinstance(expected, list) else tuple), where
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance, where)
    elif torch.is_tensor(expected):
        assert type(found) is np.ndarray, where
        assert (f"torch.{found.dtype}", found.shape) == (str(expected.dtype), expected.shape), where
        if expected.is_floating_point():
            wanted = expected.detach().double().numpy()
            np.testing.assert_allclose(
                found.astype(float), wanted, tolerance, tolerance, err_msg=where
            )
        else:
            np.testing.assert_array_equal(found, expected.numpy(), err_msg=where)
    else:
        assert found == expected, where


def assert_agree(program, model, *inputs, tolerance=2e-5):
    found = program(*(x.numpy() if torch.is_tensor(x) else x for x in inputs))
    expected = model.eval()(*(x.clone() if torch.is_tensor(x) else x for x in inputs))
    assert_same(found, expected, tolerance)


def kinds_in(program):
    return [step.kind for step in program.routines[-1].steps]
