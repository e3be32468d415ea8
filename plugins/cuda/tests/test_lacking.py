"""What has no kernel on a GPU is refused by name, and changes nothing."""

import numpy as np
import pytest

import dispatch
from dispatch import ops, optim, to_host
from support import W

STEP = ([1], [0, 1], W[:1])
CALLS = {
    "no kernel for top_k.*to_host": lambda x: ops.top_k(x, W[:1], 2),
    "no kernel for linear": lambda x: ops.linear(x, x),
    "method": lambda x: ops.quantize_rowwise(x, 4, method="fit"),
    "lazy": lambda x: ops.table_batched_update(x, *STEP, optim.Adam(0.1, lazy=False)),
    "coupled_decay": lambda x: ops.table_batched_update(
        x, *STEP, optim.Adam(0.1, weight_decay=0.1, decoupled_weight_decay=False)
    ),
    "float64": lambda x: ops.embedding_bag(dispatch.to_device(np.float64(W), x.device), [[0]]),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_is_refused_by_name(cuda, name):
    table = dispatch.to_device(W, cuda)
    with pytest.raises(dispatch.BackendError, match=name):
        CALLS[name](table)
    assert (to_host(table) == W).all()


def test_a_table_is_fitted_on_the_host_and_stays_on_the_device(cuda, rng):
    values = rng.standard_normal((9, 24), np.float32)
    with dispatch.using(backend=None):
        table = dispatch.Table.from_array(dispatch.to_device(values, cuda), "int4")
        assert table.device == cuda
        assert (to_host(table).data == dispatch.Table.from_array(values, "int4").data).all()
