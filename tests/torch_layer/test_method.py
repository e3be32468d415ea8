"""`convert` and `export` quantize by the method that they are given."""

import numpy as np
import pytest
import torch

import dispatch.torch
from dispatch import Table

pytestmark = pytest.mark.host


@pytest.mark.parametrize(("method", "used"), [(None, "fit"), ("minmax", "minmax")])
def test_a_models_table_holds_what_from_array_makes(method, used):
    model, ids = torch.nn.Embedding(50, 64), torch.arange(50)
    wanted = Table.from_array(model.weight.detach(), "int2", method=used).to_array()
    program = dispatch.torch.export(model, (ids,), dtype="int2", method=method)
    np.testing.assert_array_equal(program(ids), wanted)
    dispatch.torch.convert(model, dtype="int2", method=method)
    np.testing.assert_array_equal(model(ids), wanted)
